"""The rungs for a pair that is small enough to unroll: canonical forms, the solver, and the search."""

from collections.abc import Iterator

from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import TRAP, Pair
from fusionverify.judge.prove.enumeration import equal_in_every_case
from fusionverify.judge.prove.fingerprint import prove_by_fingerprint
from fusionverify.judge.prove.forms import Prover
from fusionverify.judge.refute.formulas import formulas
from fusionverify.judge.refute.search import Lead, Search
from fusionverify.judge.refute.whole_inputs import whole_inputs
from fusionverify.judge.refute.whole_runs import screened
from fusionverify.judge.regions import as_one_region
from fusionverify.judge.runs import Runs
from fusionverify.judge.verdict import Verdict, otherwise, proved, unproved
from fusionverify.semantics.domain import Element


class Scalars:
    """Judges the elements of a pair that have been traced. A lead that one run refuses is followed by the next."""

    def __init__(self, pair: Pair, effort: Effort) -> None:
        self._pair, self._effort = pair, effort
        self._prover, self._search = Prover(pair, effort), Search(pair, effort)
        self._steps, self._unconfirmed = self._climb(), False
        self._current = next(self._steps)

    @property
    def has_gap(self) -> bool:
        """Whether some coefficient is further off than folding explains."""
        return self._prover.gap > 0

    def settle(self, runs: Runs) -> Verdict:
        while isinstance(self._current, Lead):
            if (verdict := runs.confirm(self._current.candidate())) is not None:
                return self._with_reason(verdict)
            self._unconfirmed, self._current = True, next(self._steps)
        return self._current

    def _with_reason(self, verdict: Verdict) -> Verdict:
        return (
            replace(verdict, reason="precision")
            if verdict.reason == "values" and self._prover.flushed
            else verdict
        )

    def explain(self, verdict: Verdict, runs: Runs) -> Verdict:
        if (
            not isinstance(self._current, Lead)
            or verdict.reason in ("lowering", "ieee")
            or not verdict.witness
        ):
            return verdict
        candidate = self._current.simplified().candidate()
        if (simpler := runs.confirm(candidate)) is not None:
            verdict = replace(
                self._with_reason(simpler), notes=verdict.notes, backend_fault=verdict.backend_fault
            )
        if verdict.difference and candidate.element[0] != TRAP:
            return replace(
                verdict,
                difference=replace(verdict.difference, formulas=formulas(self._pair, candidate.element)),
            )
        return verdict

    def _by_cases(self, doubtful: list[Element]) -> Verdict | None:
        pair, cases = self._pair, set[object]()
        if pair.terms.dtypes <= FLOATS.keys() or not pair.roots.keys() >= set(doubtful):
            return None
        for roots in map(pair.both, self._prover.changed):
            self._effort.remaining()
            if (pattern := pair.terms.pattern(roots)) not in cases and not equal_in_every_case(
                pair.terms, *roots
            ):
                return None
            cases.add(pattern)
        return proved("the two agree on every value of the small integers that they share")

    def _climb(self) -> Iterator[Lead | Verdict]:
        """Cheapest first: canonical forms, small integers, aimed values, cases, fingerprints, the solver, then precision."""
        prover, search, method = self._prover, self._search, "the canonical forms are equal"
        if prover.proves_by_parts():
            yield proved(method, prover.epsilon)
        unequal = prover.unequal()
        first = next(unequal, None)
        search.slack = prover.folding_rounds
        yield from search.by_trials([first], quick=True) if first else ()
        doubtful = [*([first] if first else []), *unequal]
        less_defined = prover.less_defined()
        doubtful, by_solver = list(dict.fromkeys(doubtful + less_defined)), False
        search.slack, search.past_nan = prover.folding_rounds, prover.tests_nan
        if doubtful:
            yield from search.by_trials(doubtful)
            if self._pair.complete and (
                proof := self._by_cases(doubtful) or prove_by_fingerprint(self._pair, self._effort)
            ):
                yield proof
            answer = search.by_solver(doubtful)
            yield from answer.leads
            # To the solver every input is defined, and a test of NaN is not.
            is_decisive = not (less_defined and self._effort.cut) and not prover.tests_nan
            # It also finds anything equal to a *before* that is never defined.
            if answer.proved and is_decisive and search.usable:
                doubtful, method, by_solver = [], "Z3 found the forms equal", True
        if narrowed := prover.narrowed(by_solver or bool(doubtful)):
            yield from search.by_trials(list(narrowed), narrowed=frozenset().union(*narrowed.values()))
        if not doubtful and not narrowed:
            yield proved(method, prover.epsilon)
        if self._unconfirmed or any(
            prover.surely_differs(each) for each in doubtful if each in self._pair.roots
        ):
            size = f" by up to {prover.gap:.2g} in a coefficient" if prover.gap else ""
            yield Verdict(
                "unknown", "not-shown", f"the results differ over the reals{size}, and no run shows it"
            )
        if not search.usable:
            yield Verdict(
                "unknown", "never-defined", "before has no bounded result on any input that was tried"
            )
        obstacle = "the canonical forms differ" if doubtful else "a value may pass through a narrower type"
        yield Verdict(
            "tested", None, f"{obstacle}; no difference on {search.usable} small, aimed and random inputs"
        )


class Unrolled:
    def __init__(self, pair: Pair, effort: Effort) -> None:
        pair.trace_all()
        self._pair, self._effort, self._scalars = pair, effort, Scalars(pair, effort)

    def decide(self) -> Verdict:
        return self._settle(Runs(self._pair, None, self._effort))

    def _settle(self, runs: Runs) -> Verdict:
        pair, verdict = self._pair, self._scalars.settle(runs)
        if verdict.reason == "not-shown" and self._scalars.has_gap:
            verdict = otherwise(self._grossly_different(runs), verdict)
        if (
            pair.uncovered and not verdict.failed
        ):  # A wrong value is the plainer evidence, so this comes second.
            raise Malformed("regions", pair.uncovered[0])
        return unproved(verdict, pair.unread) if verdict.verdict == "proved" and pair.unread else verdict

    def _grossly_different(self, runs: Runs) -> Verdict | None:
        """A derived bound says nothing after many layers, but rounding can still be measured."""
        pair, effort = self._pair, self._effort
        if not (isinstance(pair.before, Graph) and isinstance(pair.after, Graph)):
            return None
        return screened(
            pair, runs.backend, effort, whole_inputs(pair.inputs, (pair.before, pair.after), effort.inputs)
        )

    def confirm(self, runs: Runs) -> Verdict:
        verdict = self._settle(runs)
        return (
            verdict
            if verdict.failed or not runs.backend
            else otherwise(runs.cross_check(is_proved=verdict.verdict == "proved"), verdict)
        )

    def explain(self, verdict: Verdict, runs: Runs) -> Verdict:
        verdict, before, after = self._scalars.explain(verdict, runs), self._pair.before, self._pair.after
        return (
            as_one_region(verdict, before, after)
            if isinstance(before, Graph) and isinstance(after, Graph)
            else verdict
        )
