"""The judge: are two programs equal? Each setting of their open sizes is one pair on the ladder."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import Backend, BackendFailure
from fusionverify.ir.dtypes import FLOATS, numpy_type
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import (
    Port,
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
from fusionverify.judge.open_sizes import aimed, label, least, runnable, settings
from fusionverify.judge.pair import BadBefore, Pair, blaming_before
from fusionverify.judge.problem import Problem
from fusionverify.judge.rungs.indexed import AllSizes, SizeStudy
from fusionverify.judge.threads import serial, serial_pair
from fusionverify.judge.verdict import Equal, Obligation, Verdict

_LARGE_SETTINGS, _MOST_SUSPECTS, _MOST_ELEMENTS, _STUDY_SHARE = 2, 24, 2**17, 0.4
_EXCUSES = (Reason.NEVER_DEFINED, Reason.INSENSITIVE)
_NO_OVERFLOW = "the proof is for sizes under 2³¹, at which no index of 32 bits or more overflows"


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
        # The sizes that failed, and whether lesser ones are worth trying.
        self._failure: tuple[Mapping[str, int], bool] | None = None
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

    @property
    def failing_inputs(self) -> Sequence[Port]:
        with suppress(Malformed, Unsupported):
            return outline(specialise(self._before, self._failure[0])).inputs if self._failure else ()
        return ()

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
                alone = serial(specialise(self._before, {**tie.sizes, **self._effort.sizes}), self._effort)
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
            old, new = serial_pair(old, new, self._effort)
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
    def _all_sizes(self) -> AllSizes:
        if self._open:
            with suppress(Malformed, Unsupported, OutOfTime):
                effort, usual = self._effort.share(_STUDY_SHARE), next(settings(self._open, False))
                sides = [serial(each, effort) for each in (self._before, self._after)]
                if not any(each.opaque or each.unread for each in sides):
                    return SizeStudy(sides[0], sides[1], usual, effort).run(is_hasty=not effort.patient)
        return AllSizes(is_complete=False)

    @cached_property
    def _settings(self) -> list[Mapping[str, int]]:
        """The example's sizes, those on which a proof for all rests, and the usual ones."""
        effort, study = self._effort, self._all_sizes
        first, *usual = runnable(self._before, list(settings(self._open, effort.patient)), effort.sizes)
        given = [{**first, **effort.example_sizes}] if effort.example_sizes else []
        known = study.points if study.is_complete else [first]
        return [{**each, **effort.sizes} for each in (*given, *known, *usual)]

    @cached_property
    def _further_settings(self) -> list[Mapping[str, int]]:
        effort, first = self._effort, self._settings[0]
        sides = [
            specialise(each, dict.fromkeys(symbolic_sizes(each), 1) | dict(first))
            for each in (self._before, self._after)
        ]
        suspects = (each for each in self._all_sizes.suspects if effort.patient or all(each.values()))
        cheap = [each for each in suspects if math.prod(filter(None, each.values())) <= _MOST_ELEMENTS]
        found = [
            *cheap[:_MOST_SUSPECTS],
            *runnable(self._before, list(aimed(self._open, sides, effort.patient)), {}),
        ]
        return [{**each, **effort.sizes} for each in sorted(found, key=lambda each: max(each.values()))]

    def _verdict_at(self, sizes: Mapping[str, int], step: Callable[[Ladder], None]) -> Verdict | BadBefore:
        """A `BadBefore`, or a verdict with a reason of `_EXCUSES`, says that these sizes count for nothing."""
        if (at := label(sizes)) not in self._ladders:
            self._ladders[at] = self._ladder(sizes)
        found = self._ladders[at]
        verdict = self._stepped(found, step) if isinstance(found, Ladder) else found
        is_invalid = isinstance(verdict, Verdict) and verdict.verdict == "invalid"
        if self._open and is_invalid and (why := self._failure_of_before(sizes)):
            return Verdict("unknown", Reason.NEVER_DEFINED, f"before does not run: {why}")
        return verdict

    def _at_each_size(self, step: Callable[[Ladder], None]) -> Verdict:
        results: dict[str, Verdict] = {}
        excuses: list[BadBefore | Verdict] = []
        large: list[int] = []
        further = (each for _ in self._open[:1] for each in self._further_settings)
        for count, sizes in enumerate(itertools.chain(self._settings, further)):
            at, largest = label(sizes), max(sizes.values(), default=0)
            is_further = count >= len(self._settings)
            # Runs are dear, so only a few small settings are tried, and then only larger ones.
            is_dear = len(large) >= _LARGE_SETTINGS and all(sizes.values())
            if at in results or (is_dear and not (largest >= 64 and largest >= 2 * max(large) - 2)):
                continue
            is_late = results and self._effort.remaining() < 4 * (time.monotonic() - self._started)
            if is_late and (large or is_further) and at not in self._ladders:
                continue
            verdict = self._verdict_at(sizes, step)
            if isinstance(verdict, BadBefore) or (self._open and verdict.reason in _EXCUSES):
                excuses.append(verdict)
            elif verdict.failed or not self._open:
                self._failure = sizes, bool(results) or _is_small(self._ladders[at])
                return verdict.noting(f"at {at}") if at else verdict
            elif verdict.passed or not is_further or verdict.reason == Reason.NOT_SHOWN:
                results[at], found = verdict, self._ladders[at]
                large += [largest] * (not _is_small(found))
                if (wider := self._for_all_sizes(results)) is not None:
                    return wider
        if not results:
            if verdicts := [each for each in excuses if isinstance(each, Verdict)]:
                return verdicts[0]
            raise next(each for each in excuses if isinstance(each, BadBefore))
        verdict = _over_all_sizes(results)
        return self._controlled(verdict, results) if verdict.passed else verdict

    def _for_all_sizes(self, results: Mapping[str, Verdict]) -> Verdict | None:
        study = self._all_sizes
        labels = [label({**each, **self._effort.sizes}) for each in study.points]
        if not (
            study.is_complete and all(at in results and results[at].verdict == "proved" for at in labels)
        ):
            return None
        first, ladder = results[labels[0]], self._ladders[labels[0]]
        epsilon = max(results[at].epsilon or 0.0 for at in labels)
        if not isinstance(ladder, Ladder) or (study.has_rounded and not epsilon) or not all(results.values()):
            return None
        method = f"{', and '.join(study.methods)}; at {labels[0]}, {first.detail}"
        equal = Equal(method, frozenset(Obligation), epsilon, regions=first.regions, is_for_all_sizes=True)
        excused = f"before runs only where {'; or where '.join(study.assumed)}"
        return replace(ladder.concluded(equal), witness=first.witness).noting(
            *first.notes, *[excused] * bool(study.assumed), _NO_OVERFLOW
        )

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

    def _explain(self) -> Verdict:
        verdict = self._at_each_size(lambda ladder: None)
        with suppress(OutOfTime):  # A verdict is worth having unexplained.
            if verdict.failed and self._failure and self._failure[1] and self._effort.patient:
                self._settings.insert(0, least(self._failure[0], self._open, self._fails))
                self._at_each_size(lambda ladder: None)
            own = (
                [self._ladders[label(self._failure[0])]]
                if verdict.failed and self._failure
                else self._ladders.values()
            )
            for ladder in [each for each in own if isinstance(each, Ladder)][:1]:
                ladder.explain(may_widen=not self._open)
            verdict = self._at_each_size(lambda ladder: None)
        return verdict

    def _fails(self, sizes: Mapping[str, int]) -> bool:
        if self._effort.remaining() < time.monotonic() - self._started:
            return False
        with suppress(Unsupported):
            verdict = self._verdict_at(sizes, Ladder.confirm)
            return isinstance(verdict, Verdict) and verdict.failed
        return False


def _is_small(found: object) -> bool:
    return not isinstance(found, Ladder) or found.pair.is_small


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
