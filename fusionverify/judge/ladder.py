"""The rungs, and the one loop that takes a pair down them to its verdict. docs/architecture.md shows both.

Size decides which rungs are worth trying, and never which obligations apply: whichever rung finds the values equal,
`climb` and `Ladder` ask for every obligation that its method does not itself show.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace as replace_fields
from types import UnionType
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.printing import show_share
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.leads import Lead
from fusionverify.judge.native.ieee import special_difference
from fusionverify.judge.native.machines import MachineBackend
from fusionverify.judge.native.runs import Runs
from fusionverify.judge.obligations.memory import check_concurrency, check_memory
from fusionverify.judge.problem import Answer, Answers, Problem, Undecided
from fusionverify.judge.regions import as_one_region
from fusionverify.judge.run_comparison import RunComparison
from fusionverify.judge.rungs import cases, extents, fingerprint, forms, graphs, indexed, search, smaller
from fusionverify.judge.verdict import Equal, Obligation, Verdict, contradicted, otherwise, proved
from fusionverify.workers.progress import post


class Rung(NamedTuple):
    """It is for programs of this `form`. With `needs_trace`, it works on elements that were unrolled."""

    name: str
    answers: Answers
    is_worth: Callable[[Problem], bool] = lambda problem: True
    form: type | UnionType = Program
    needs_trace: bool = False


def _is_large(problem: Problem) -> bool:
    return not (problem.pair.is_small or problem.pair.gap)


def _at_some_elements(problem: Problem) -> Iterator[Answer]:
    """A few elements of a large loop program go down the scalar rungs. They can refute the pair, and not prove it."""
    pair, effort = problem.pair, problem.effort
    check_memory(pair, effort)
    pair.reach(smaller.corners(pair))
    with suppress(OutOfTime):
        part = replace_fields(problem, effort=effort.share(0.5), is_sample=True)
        for answer in climb(part, _ON_SCALARS if pair.roots else ()):
            if isinstance(answer, Equal) or (isinstance(answer, Undecided) and answer.is_tested):
                how = "proved" if isinstance(answer, Equal) else "tested"
                yield Undecided(f"{len(pair.roots)} elements are {how}", is_tested=True)
                return
            yield answer


_ON_SCALARS = (
    Rung("parts", forms.by_parts, needs_trace=True),
    Rung("forms", forms.by_forms, needs_trace=True),
    Rung("trials", search.by_trials, needs_trace=True),
    Rung("cases", cases.by_cases, needs_trace=True),
    Rung("fingerprint", fingerprint.by_fingerprint, fingerprint.is_worth_after_forms),
    Rung("solver", search.by_solver, needs_trace=True),
    Rung("precision", search.by_narrowed_trials, needs_trace=True),
    Rung("leftovers", search.leftovers, needs_trace=True),
)
RUNGS = (
    Rung("terms", indexed.by_terms_of_graphs, indexed.is_dear_region, Graph),
    Rung("screen", graphs.by_screening, graphs.is_worth_screening, Graph),
    Rung("regions", graphs.by_regions, graphs.is_worth_cutting, Graph),
    Rung("induction", extents.by_induction, _is_large, Loops),
    Rung("terms", indexed.by_terms, _is_large, Loops),
    Rung("small extents", smaller.at_small_extents, lambda p: _is_large(p) and p.effort.patient, Loops),
    Rung("fingerprint", fingerprint.by_fingerprint, fingerprint.is_worth_before_forms),
    Rung("screen", graphs.by_screening, graphs.is_dear_to_expand, Graph),
    Rung("one element", smaller.at_one_element, graphs.is_large_and_undecided, Graph),
    Rung("some elements", _at_some_elements, _is_large, Loops),
    *_ON_SCALARS,
)
_PROVING_SHARE = 0.5
_LAST_BIT = 2.0**-52
_ON_VALUES = frozenset({Obligation.DEFINED, Obligation.EXACT})


def climb(problem: Problem, rungs: Sequence[Rung]) -> Iterator[Answer]:
    """The answers in turn. An `Equal` comes only if *after* is also as defined and as exact as *before*."""
    pair = problem.pair
    for rung in rungs:
        applies = isinstance(pair.before, rung.form) and (
            pair.is_small or problem.is_sample or not rung.needs_trace
        )
        is_tried = applies and rung.is_worth(problem)
        if is_tried and problem.effort.cut is None:
            post(stage=f'trying the rung "{rung.name}"')
        for answer in rung.answers(problem) if is_tried else ():
            if isinstance(answer, Equal) and problem.accumulates:
                yield Undecided("equal over the reals, but after adds up in 16 bits", is_tested=True)
                return
            if not isinstance(answer, Equal) or answer.shows >= _ON_VALUES:
                yield answer
                continue
            is_defined = Obligation.DEFINED in answer.shows or not problem.definedness.doubtful
            if is_defined and not problem.is_narrowed:
                yield replace(answer, shows=answer.shows | _ON_VALUES, epsilon=problem.expansion.epsilon)


class Ladder:
    """One pair of concrete sizes. `verdict` is first reached without a backend, and again by `confirm` and `explain`.

    Each time it is concluded anew from all that is known, so no verdict is edited into another.
    `unread` is what has no model, besides what the programs list themselves.
    """

    def __init__(self, problem: Problem, unread: Sequence[str] = ()) -> None:
        self.pair, self._problem, self._effort = problem.pair, problem, problem.effort
        check_concurrency(self.pair)
        self._unread = [*unread, *self.pair.before.unread, *self.pair.after.unread]
        self._answers, self._undecided = self._in_time(), list[Undecided]()
        self._answer = next(self._answers, None)
        self._runs = Runs(self.pair, problem.backend, self._effort)
        self._comparison: RunComparison | None = None
        # A pair exists only if the interface is kept.
        self._met, self._is_confirmed = {Obligation.INTERFACE}, False
        self.verdict = self._judged(Runs(self.pair, None, self._effort))

    def _in_time(self) -> Iterator[Answer]:
        """Polynomials can grow without bound even in a small pair. The real runs must not wait for that."""
        effort = self._effort
        if not (effort.patient and self.pair.is_small):
            yield from climb(self._problem, RUNGS)
            return
        self._problem.effort = effort.share(_PROVING_SHARE)
        try:
            yield from climb(self._problem, RUNGS)
        except OutOfTime:
            effort.remaining()
            yield Undecided("no proof was found in time")

    def confirm(self) -> None:
        if not self._is_confirmed:
            post(stage="comparing real runs")
            runs, self._is_confirmed = self._runs, True
            self.verdict = replace(self._judged(runs), backend_fault=runs.fault).noting(*runs.notes)

    def _judged(self, runs: Runs) -> Verdict:
        if (witnessed := self._descend(runs)) is not None:
            return witnessed
        equal = self._answer if isinstance(self._answer, Equal) else None
        # A wrong value is the plainer evidence, so this comes second. No run is safe before it.
        if equal is None or Obligation.MEMORY not in equal.shows:
            check_memory(self.pair, self._effort)
        self._met = {Obligation.INTERFACE, Obligation.MEMORY}
        if (shown := self._compare_runs(runs, equal)) is not None:
            return shown
        if runs.fault:
            return contradicted(runs.fault)
        doubt = self._comparison and self._comparison.diagnosis.doubt
        if equal and doubt:
            return Verdict("unknown", doubt.reason, doubt.because)
        self._met.add(Obligation.ACCURATE)
        verdict = self.concluded(equal) if equal else self._without_proof()
        if verdict.passed and self._effort.strict_ieee:
            verdict = otherwise(special_difference(self.pair, runs, exhaustive=True), verdict)
        if self._comparison and (unstable := self._comparison.instability) is not None and verdict.passed:
            noted = verdict.noting(f"{unstable.detail} (a finding under --strict-stability)")
            verdict = replace(noted, witness=unstable.witness)
        return self.controlled(verdict) if verdict.verdict == "tested" else verdict

    def controlled(self, verdict: Verdict) -> Verdict:
        """A `tested` verdict with its sensitivity, or `unknown` if a wrong result would have passed too."""
        if not (self._is_confirmed and self._comparison):
            return verdict
        control = self._comparison.control
        if weakness := control.weakness:
            why = weakness if self._comparison.count else self._runs.obstacle or "no run could be made"
            return replace(
                verdict, verdict="unknown", reason=Reason.INSENSITIVE, detail=f"{why}; {verdict.detail}"
            )
        size = (
            f"an error of {show_share(control.sensitivity)}"
            if control.sensitivity > _LAST_BIT
            else "any error"
        )
        return replace(
            verdict, detail=f"{verdict.detail}; {size} would have shown", sensitivity=control.sensitivity
        )

    def _descend(self, runs: Runs) -> Verdict | None:
        """Go on to the first `Equal`, or the first witness that these runs confirm."""
        while (answer := self._answer) is not None and not isinstance(answer, Equal):
            if isinstance(answer, Verdict):
                return answer
            if isinstance(answer, Undecided):
                self._undecided.append(answer)
            elif (shown := answer.confirmed(runs)) is not None:
                return shown
            self._answer = next(self._answers, None)
        return None

    def _compare_runs(self, runs: Runs, equal: Equal | None) -> Verdict | None:
        """Where there is no compiler and no other evidence, NumPy runs the pair."""
        pair, regions = self.pair, self._problem.regions
        needs_runs = equal is None and not pair.complete and not pair.gap
        if needs_runs and not runs.backend and (self._is_confirmed or self._problem.backend is None):
            runs.backend = MachineBackend(pair.before, pair.after)
        if not (runs.backend or self._is_confirmed):
            return None
        is_proved = equal is not None and not (self._unread or pair.unread)
        self._comparison = RunComparison(self._problem, runs, is_proved)
        if (found := self._comparison.compare(self._is_confirmed)) is None:
            return None
        # The allowance for folded constants is a worst case, which the runs may well undercut.
        if equal and is_proved and not equal.epsilon and found.reason == Reason.VALUES and not pair.complete:
            return contradicted(f"the pair is proved, and yet {found.detail}")
        return regions.blamed(found) if regions and not equal else found

    def concluded(self, equal: Equal) -> Verdict:
        """The verdict if a rung has found the values equal. `equal` may also be about the pair at all its sizes."""
        unread = list(dict.fromkeys([*self._unread, *self.pair.unread]))
        met = {*self._met, *equal.shows, Obligation.VALUES, *[Obligation.READ] * (not unread)}
        detail = f"equal but for what is not modelled: {'; '.join(unread[:3])}"
        return otherwise(proved(equal, met), Verdict("tested", None, detail, regions=equal.regions))

    def _without_proof(self) -> Verdict:
        """No rung has found the values equal, and no run has shown a difference."""
        pair, regions, runs = self.pair, self._problem.regions, self._comparison
        tried = [each.because for each in self._undecided]
        obstacle = f"{pair.gap} is not modelled" if pair.gap else "too large to unroll"
        if regions and (differing := regions.unshown(runs.count if runs else 0)) is not None:
            verdict = differing
        elif doubt := next((each for each in self._undecided if each.reason), runs and runs.diagnosis.doubt):
            verdict = Verdict("unknown", doubt.reason, doubt.because)
        elif pair.complete:
            verdict = Verdict(
                "tested", None, "; ".join(tried + ([runs.summary] if runs and runs.count else []))
            )
        elif runs and runs.count:
            verdict = Verdict("tested", None, "; ".join([*tried, obstacle, runs.summary]))
        elif runs and runs.runs.backend:
            why = runs.runs.obstacle or "before gives NaN or infinity on every input that was tried"
            verdict = Verdict("unknown", Reason.NEVER_DEFINED, f"{why}; give --shape or --inputs")
        elif any(each.is_tested for each in self._undecided):
            verdict = Verdict("tested", None, "; ".join([*tried, obstacle]))
        else:
            detail = "; ".join(filter(None, [*tried, obstacle, runs.runs.obstacle if runs else None]))
            verdict = Verdict("unknown", Reason.NOT_MODELLED if pair.gap else Reason.TOO_LARGE, detail)
        return replace(verdict, regions=regions.listed if regions else ())

    def explain(self, may_widen: bool) -> None:
        """Make a witness simple. Of a pass, say how far it reaches, and what only a strict check would fail."""
        pair, verdict = self.pair, self.verdict
        if isinstance(self._answer, Lead) and verdict.witness:
            verdict = self._answer.explained(verdict, self._runs)
        if verdict.passed and pair.is_small and not verdict.modulo and may_widen:
            for equal in extents.by_induction(self._problem):
                if (wider := self.concluded(equal)).verdict == "proved":
                    verdict = replace(wider, witness=verdict.witness).noting(*verdict.notes)
        if isinstance(pair.before, Graph) and isinstance(pair.after, Graph) and not verdict.regions:
            verdict = as_one_region(verdict, pair.before, pair.after)
        self.verdict = verdict
        if verdict.passed and not self._effort.strict_ieee and pair.complete:
            special = special_difference(pair, self._runs, exhaustive=False)
            if special is not None and special.failed:
                note = f"at NaN, infinity or a signed zero, {special.detail} (a finding under --strict-ieee)"
                self.verdict = verdict.noting(note)
