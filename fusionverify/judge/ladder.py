"""The judge: are two programs equal? docs/verdicts.md describes the rungs."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import Backend
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, check_program, matching_sizes, specialise, symbolic_sizes
from fusionverify.judge.at_size import AtSize
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.interface import new_ties, within_ranges
from fusionverify.judge.open_sizes import label, settings
from fusionverify.judge.pair import BadBefore, Pair, blaming_before
from fusionverify.judge.prove.extents import prove_for_all_extents
from fusionverify.judge.prove.forms import FOLDING_COST
from fusionverify.judge.refute.ieee import special_difference
from fusionverify.judge.refute.stability import instability
from fusionverify.judge.runs import Runs
from fusionverify.judge.unrolled import Unrolled
from fusionverify.judge.verdict import Verdict, otherwise, unproved

_LARGE_SETTINGS, _WORTH_A_FINGERPRINT = 2, 3000


def judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    """All three steps. Raises `BadBefore` if `before` is itself malformed."""
    inquiry = Inquiry(before, after, backend, effort)
    inquiry.decide()
    inquiry.confirm()
    return inquiry.explain()


class _Hearing:
    """The pair at one setting of its sizes."""

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort) -> None:
        self.pair, self._effort, self._runs = pair, effort, Runs(pair, backend, effort)
        large = AtSize(pair, backend, effort, _decide_part)
        is_unrolled = pair.is_small and not (_is_worth_a_fingerprint(pair) and _quietly(large.proves))
        self._rungs = Unrolled(pair, effort) if is_unrolled else large
        self.verdict = self._strictly(self._rungs.decide(), Runs(pair, None, effort))
        self._confirmed = False

    def _strictly(self, verdict: Verdict, runs: Runs) -> Verdict:
        if verdict.passed and self._effort.strict_ieee:
            verdict = otherwise(special_difference(self.pair, runs, exhaustive=True), verdict)
        if verdict.passed and self._effort.strict_stability:
            verdict = otherwise(instability(self.pair, runs, self._effort), verdict)
        return verdict

    def confirm(self) -> None:
        if not self._confirmed:
            runs, self._confirmed = self._runs, True
            verdict = self._strictly(self._rungs.confirm(runs), runs)
            if runs.fault and not verdict.failed:
                verdict = Verdict(
                    "unknown", "backend-disagrees", f"a bug in the backend or in fusionverify: {runs.fault}"
                )
            self.verdict = replace(verdict, backend_fault=runs.fault).noting(*runs.notes)

    def explain(self) -> None:
        verdict = self.verdict = self._rungs.explain(self.verdict, self._runs)
        if verdict.passed and not self._effort.strict_ieee and self.pair.complete:
            special = special_difference(self.pair, self._runs, exhaustive=False)
            if special is not None and special.failed:
                self.verdict = verdict.noting(
                    f"at NaN, infinity or a signed zero, {special.detail} (a finding under --strict-ieee)"
                )
        if (
            verdict.passed
            and not self._effort.strict_stability
            and (unstable := instability(self.pair, self._runs, self._effort)) is not None
        ):
            noted = self.verdict.noting(f"{unstable.detail} (a finding under --strict-stability)")
            self.verdict = replace(noted, witness=unstable.witness)


def _is_worth_a_fingerprint(pair: Pair) -> bool:
    is_folded = isinstance(pair.before, Graph) and isinstance(pair.after, Graph) and pair.may_be_folded
    return pair.work * (FOLDING_COST if is_folded else 1) > _WORTH_A_FINGERPRINT


def _quietly(proves: Callable[[], bool]) -> bool:
    """Unrolling says better what is wrong with a pair."""
    with suppress(Malformed, Unsupported):
        return proves()
    return False


def _decide_part(before: Program, after: Program, effort: Effort) -> Verdict:
    inquiry = Inquiry(before, after, None, effort)
    try:
        verdict = inquiry.decide()
    except BadBefore as defect:
        return Verdict("unknown", "not-modelled", str(defect))
    return (
        verdict
        if verdict.verdict != "invalid" or verdict.witness
        else Verdict("unknown", "not-modelled", verdict.detail)
    )


class Inquiry:
    """Call `decide`, then `confirm`, then `explain`, and stop where the answer is good enough.

    Each gives the verdict so far. Raises `BadBefore` if *before* is itself malformed.
    """

    def __init__(self, before: Program, after: Program, backend: Backend | None, effort: Effort) -> None:
        self._before, self._after, self._backend, self._effort = before, after, backend, effort
        self._open = [name for name in symbolic_sizes(before) if name not in effort.sizes]
        self._hearings: dict[str, _Hearing | Verdict | BadBefore] = {}
        self._for_all_extents: Verdict | None = None
        self._final: Verdict | None = None
        self._assumed: list[str] = []
        self._started = time.monotonic()

    def decide(self) -> Verdict:
        """Without running anything natively, but to learn the types of what has no model."""
        return self._guarded(self._decide)

    def confirm(self) -> Verdict:
        """Replay a witness on the backend, or run a pair that passed."""
        return self._guarded(lambda: self._at_each_size(_Hearing.confirm))

    def explain(self) -> Verdict:
        """Shrink a witness and give its formulas, or say how far a proof reaches."""
        return self._guarded(self._explain)

    def _guarded(self, step: Callable[[], Verdict]) -> Verdict:
        before, after = self._before, self._after
        try:
            with np.errstate(all="ignore"):
                verdict = step() if self._final is None else self._final
        except Malformed as defect:
            verdict = self._final = Verdict("invalid", defect.reason, defect.detail)
        except Unsupported as gap:
            verdict = self._final = Verdict("unknown", "not-modelled", f"{gap} is not modelled")
        except OutOfTime:
            verdict = self._final = Verdict("unknown", "timeout", "the time limit ran out")
        if verdict.verdict == "proved" and (unread := before.unread + after.unread):
            verdict = unproved(verdict, unread)
        return verdict.noting(
            *(note for side in (before, after) if isinstance(side, Graph) for note in side.notes),
            *self._assumed,
        )

    def _decide(self) -> Verdict:
        if self._open:
            self._check_ties()
        if self._open and isinstance(self._before, Loops):
            with suppress(Unsupported):
                with blaming_before():
                    check_program(self._before)
                check_program(self._after)
        return self._at_each_size(lambda hearing: None)

    def _check_ties(self) -> None:
        """*After* may spell out what *before* needed anyway, so a tie counts only if *before* does without it."""
        for tie in new_ties(self._before, self._after, self._open):
            try:
                alone = specialise(self._before, {**tie.sizes, **self._effort.sizes})
                pair = Pair(alone, alone, tie.sizes)
                if pair.is_small:
                    pair.trace_all()
            except (Malformed, Unsupported, BadBefore):
                continue
            if not pair.gap or tie.is_fixed:
                raise Malformed("interface", tie.detail)

    def _hearing(self, sizes: Mapping[str, int]) -> "_Hearing | Verdict | BadBefore":
        try:
            old = specialise(self._before, sizes)
            new = specialise(self._after, matching_sizes(self._after, old, sizes))
            if isinstance(old, Graph) and isinstance(new, Graph):
                old, new, self._assumed = within_ranges(old, new)
            return _Hearing(Pair(old, new, sizes), self._backend, self._effort)
        except BadBefore as defect:  # It may need some relation between its sizes.
            return defect
        except Malformed as defect:
            return Verdict("invalid", defect.reason, defect.detail)

    def _settings(self) -> Iterator[Mapping[str, int]]:
        for sample in settings(self._open, (self._before, self._after), self._effort.patient):
            yield {**sample, **self._effort.sizes}

    def _at_each_size(self, step: Callable[[_Hearing], None]) -> Verdict:
        results: dict[str, Verdict] = {}
        excuses: list[BadBefore | Verdict] = []
        large: list[int] = []
        for sizes in self._settings():
            at, largest = label(sizes), max(sizes.values(), default=0)
            # Runs are dear, so only a few small settings are tried, and then only larger ones.
            if at in results or (
                len(large) >= _LARGE_SETTINGS and not (largest >= 64 and largest >= 2 * max(large))
            ):
                continue
            if (
                large
                and at not in self._hearings
                and self._effort.remaining() < 4 * (time.monotonic() - self._started)
            ):
                break
            if at not in self._hearings:
                self._hearings[at] = self._hearing(sizes)
            if isinstance(found := self._hearings[at], BadBefore):
                excuses.append(found)
                continue
            verdict = found if isinstance(found, Verdict) else self._stepped(found, step)
            if self._open and verdict.reason == "never-defined":
                excuses.append(verdict)
            elif verdict.failed or not self._open:
                return verdict.noting(f"at {at}") if at else verdict
            else:
                results[at] = verdict
                large += [largest] * (isinstance(found, _Hearing) and not found.pair.is_small)
                if len(results) == 2 and verdict.passed and (proof := self._generalised()) is not None:
                    return proof.noting(*verdict.notes)
        if not results:
            if verdicts := [each for each in excuses if isinstance(each, Verdict)]:
                return verdicts[0]
            raise next(each for each in excuses if isinstance(each, BadBefore))
        return _over_all_sizes(results)

    def _stepped(self, hearing: _Hearing, step: Callable[[_Hearing], None]) -> Verdict:
        try:
            step(hearing)
        except Malformed as defect:
            hearing.verdict = Verdict("invalid", defect.reason, defect.detail)
        return hearing.verdict

    def _generalised(self) -> Verdict | None:
        if self._for_all_extents is None:
            self._for_all_extents = prove_for_all_extents(self._before, self._after, self._effort)
        return self._for_all_extents

    def _explain(self) -> Verdict:
        verdict = self._at_each_size(lambda hearing: None)
        heard = [each for each in self._hearings.values() if isinstance(each, _Hearing)]
        failing = [each for each in heard if each.verdict.failed]
        with suppress(OutOfTime):  # A verdict is worth having unexplained.
            for hearing in (failing if verdict.failed else heard)[:1]:
                hearing.explain()
            verdict = self._at_each_size(lambda hearing: None)
            is_plain = verdict.passed and verdict.scope != "all-extents" and not verdict.modulo
            if is_plain and not self._open and heard[0].pair.is_small and not heard[0].pair.unread:
                proof = prove_for_all_extents(heard[0].pair.before, heard[0].pair.after, self._effort)
                return verdict if proof is None else proof.noting(*verdict.notes)
        return verdict


def _over_all_sizes(results: Mapping[str, Verdict]) -> Verdict:
    for at, verdict in results.items():
        if not verdict.passed:
            return verdict.noting(f"at {at}")
    first, last = next(iter(results.values())), list(results.values())[-1]
    if any(each.regions and each.verdict != "proved" for each in results.values()):
        detail = "; ".join(f"at {at}, {each.detail}" for at, each in results.items())
    else:
        how = "proved" if all(each.verdict == "proved" for each in results.values()) else "no difference"
        detail = f"{how} at {'; '.join(results)}"
    return Verdict(
        "tested", None, detail, witness=first.witness, regions=last.regions or first.regions
    ).noting(*first.notes, *last.notes)
