"""The judge: are two programs equal? Each setting of their open sizes is one pair on the ladder."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from fusionverify.ir.backend import Backend, BackendFailure
from fusionverify.ir.dtypes import FLOATS, numpy_type
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import (
    Program,
    check_program,
    matching_sizes,
    outline,
    specialise,
    symbolic_sizes,
)
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.ladder import Ladder
from fusionverify.judge.obligations.interface import new_ties, within_ranges
from fusionverify.judge.open_sizes import label, runnable, settings
from fusionverify.judge.pair import BadBefore, Pair, blaming_before
from fusionverify.judge.problem import Problem
from fusionverify.judge.rungs.extents import equal_at_all_extents
from fusionverify.judge.verdict import Equal, Verdict

_LARGE_SETTINGS = 2


def judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    """All three steps. Raises `BadBefore` if `before` is itself malformed."""
    inquiry = Inquiry(before, after, backend, effort)
    inquiry.decide()
    inquiry.confirm()
    return inquiry.explain()


def decide_part(before: Program, after: Program, effort: Effort) -> Verdict:
    """For a region or a smaller copy of a pair, whose defects may come from the cutting."""
    inquiry = Inquiry(before, after, None, effort)
    try:
        verdict = inquiry.decide()
    except BadBefore as defect:
        return Verdict("unknown", Reason.NOT_MODELLED, str(defect))
    return (
        verdict
        if verdict.verdict != "invalid" or verdict.witness
        else Verdict("unknown", Reason.NOT_MODELLED, verdict.detail)
    )


class Inquiry:
    """Call `decide`, then `confirm`, then `explain`, and stop where the answer is good enough.

    Each gives the verdict so far. Raises `BadBefore` if *before* is itself malformed.
    `unread` is what differs around the two programs, and has no model.
    """

    def __init__(
        self,
        before: Program,
        after: Program,
        backend: Backend | None,
        effort: Effort,
        unread: Sequence[str] = (),
    ) -> None:
        self._unread = unread
        self._before, self._after, self._backend, self._effort = before, after, backend, effort
        self._open = [name for name in symbolic_sizes(before) if name not in effort.sizes]
        self._ladders: dict[str, Ladder | Verdict | BadBefore] = {}
        self._final: Verdict | None = None
        self._notes = [note for side in (before, after) for note in getattr(side, "notes", ())]
        self._started = time.monotonic()

    def decide(self) -> Verdict:
        """Without running anything natively, but to learn the types of what has no model."""
        return self._guarded(self._decide)

    def confirm(self) -> Verdict:
        """Replay a witness on the backend, or run a pair that passed."""
        return self._guarded(lambda: self._at_each_size(Ladder.confirm))

    def explain(self) -> Verdict:
        """Shrink a witness and give its formulas, or say how far a proof reaches."""
        return self._guarded(self._explain)

    def _guarded(self, step: Callable[[], Verdict]) -> Verdict:
        try:
            with np.errstate(all="ignore"):
                verdict = step() if self._final is None else self._final
        except Malformed as defect:
            verdict = self._final = Verdict("invalid", defect.reason, defect.detail)
        except Unsupported as gap:
            verdict = self._final = Verdict("unknown", Reason.NOT_MODELLED, f"{gap} is not modelled")
        except OutOfTime:
            verdict = self._final = Verdict("unknown", Reason.TIMEOUT, "the time limit ran out")
        return verdict.noting(*self._notes)

    def _decide(self) -> Verdict:
        if self._open:
            self._check_ties()
        if self._open and isinstance(self._before, Loops):
            with suppress(Unsupported):
                with blaming_before():
                    check_program(self._before)
                check_program(self._after)
        return self._at_each_size(lambda ladder: None)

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
                raise Malformed(Reason.INTERFACE, tie.detail)

    def _ladder(self, sizes: Mapping[str, int]) -> Ladder | Verdict | BadBefore:
        try:
            old = specialise(self._before, sizes)
            new = specialise(self._after, matching_sizes(self._after, old, sizes))
            if isinstance(old, Graph) and isinstance(new, Graph):
                old, new = within_ranges(old, new)
                self._notes += old.notes
            return Ladder(
                Problem(Pair(old, new, sizes), self._backend, self._effort, decide_part), self._unread
            )
        except BadBefore as defect:  # It may need some relation between its sizes.
            return defect
        except Malformed as defect:
            return Verdict("invalid", defect.reason, defect.detail)

    @cached_property
    def _settings(self) -> list[Mapping[str, int]]:
        effort = self._effort
        samples = list(settings(self._open, (self._before, self._after), effort.patient))
        given = [{**samples[0], **effort.example_sizes}] if effort.example_sizes else []
        return [*({**each, **effort.sizes} for each in given), *runnable(self._before, samples, effort.sizes)]

    def _at_each_size(self, step: Callable[[Ladder], None]) -> Verdict:
        results: dict[str, Verdict] = {}
        excuses: list[BadBefore | Verdict] = []
        large: list[int] = []
        for sizes in self._settings:
            at, largest = label(sizes), max(sizes.values(), default=0)
            # Runs are dear, so only a few small settings are tried, and then only larger ones.
            if at in results or (
                len(large) >= _LARGE_SETTINGS and not (largest >= 64 and largest >= 2 * max(large))
            ):
                continue
            if (
                large
                and at not in self._ladders
                and self._effort.remaining() < 4 * (time.monotonic() - self._started)
            ):
                break
            if at not in self._ladders:
                self._ladders[at] = self._ladder(sizes)
            if isinstance(found := self._ladders[at], BadBefore):
                excuses.append(found)
                continue
            verdict = found if isinstance(found, Verdict) else self._stepped(found, step)
            if self._open and verdict.reason in (Reason.NEVER_DEFINED, Reason.INSENSITIVE):
                excuses.append(verdict)
            elif self._open and verdict.verdict == "invalid" and (why := self._failure_of_before(sizes)):
                excuses.append(Verdict("unknown", Reason.NEVER_DEFINED, f"before does not run: {why}"))
            elif verdict.failed or not self._open:
                return verdict.noting(f"at {at}") if at else verdict
            else:
                results[at] = verdict
                large += [largest] * (isinstance(found, Ladder) and not found.pair.is_small)
                if len(results) == 2 and verdict.passed and isinstance(found, Ladder):
                    equal = self._for_all_extents
                    if equal and (wider := found.concluded(equal)).verdict == "proved":
                        return wider.noting(*verdict.notes)
        if not results:
            if verdicts := [each for each in excuses if isinstance(each, Verdict)]:
                return verdicts[0]
            raise next(each for each in excuses if isinstance(each, BadBefore))
        verdict = _over_all_sizes(results)
        return self._controlled(verdict, results) if verdict.passed else verdict

    def _failure_of_before(self, sizes: Mapping[str, int]) -> str | None:
        """Why *before* cannot run at these sizes, as where it reads past the end of an axis."""
        if self._backend is None or not isinstance(alone := specialise(self._before, sizes), Graph):
            return None
        why = ""
        # An integer is as likely an index as a divisor.
        for integer in (0, 1):
            try:
                ports = outline(alone).inputs
                self._backend(
                    "before",
                    [np.full(p.shape, integer or p.dtype in FLOATS, numpy_type(p.dtype)) for p in ports],
                )
            except BackendFailure as failure:
                why = str(failure) * (failure.stage == "run")
            except (Malformed, Unsupported):
                return None
            else:
                return None
        return why

    def _controlled(self, verdict: Verdict, results: Mapping[str, Verdict]) -> Verdict:
        """With the control of the first size at which it holds. A quick search spares proofs at each size that work."""
        if self._effort.patient or any(each.verdict == "tested" for each in results.values()):
            tested_first = sorted(results, key=lambda at: results[at].verdict != "tested")
            for ladder in map(self._ladders.__getitem__, tested_first):
                if isinstance(ladder, Ladder) and (found := ladder.controlled(verdict)).passed:
                    return found
        return verdict

    def _stepped(self, ladder: Ladder, step: Callable[[Ladder], None]) -> Verdict:
        try:
            step(ladder)
        except Malformed as defect:
            ladder.verdict = Verdict("invalid", defect.reason, defect.detail)
        return ladder.verdict

    @cached_property
    def _for_all_extents(self) -> Equal | None:
        return equal_at_all_extents(self._before, self._after, self._effort)

    def _explain(self) -> Verdict:
        verdict = self._at_each_size(lambda ladder: None)
        ladders = [each for each in self._ladders.values() if isinstance(each, Ladder)]
        with suppress(OutOfTime):  # A verdict is worth having unexplained.
            for ladder in [each for each in ladders if each.verdict.failed or not verdict.failed][:1]:
                ladder.explain(may_widen=not self._open)
            verdict = self._at_each_size(lambda ladder: None)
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
