"""One check in a process of its own, within a time limit."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

from msgspec.structs import replace

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.protocol import ONLY_CALLABLES_VARY, Pairing
from fusionverify.adapters.registry import compiler, translator
from fusionverify.adapters.sources import likely_forms, name_of, read, subject_of
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.limits import too_deep
from fusionverify.ir.reasons import Reason
from fusionverify.judge.diagnosis import RELIES_ON_ROUNDING
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.comparison import Comparison
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.trial.supplied import Supplied
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut
from fusionverify.workers.progress import ProgressBoard, post

T = TypeVar("T")
Tick = Callable[[int], None]
_TICK = 10
# The judge watches the clock itself, and is killed this much later if it has not stopped.
_OVERRUN = 0.5
# The first check of a compiled function includes its first compilation, which takes far longer than a later one.
_USUAL = 8.0
# This share of the time is left for judging a variation that looks wrong.
_RESERVE = 0.2


def isolated(
    work: Callable[[float], T], seconds: float, name: str, forks: bool = True, tick: Tick | None = None
) -> T | Outcome:
    """`work` gets its deadline. `name` is that of *before*. Unless it `forks`, nothing but `work` watches the clock."""

    def run(_: None) -> T:
        try:
            return work(time.monotonic() + seconds)
        except BadBefore as defect:
            raise UsageError(f"{name} is itself malformed: {defect}") from None
        except RecursionError:
            raise too_deep(name) from None

    try:
        if not forks:
            return run(None)
        with Worker(run, guarded=True) as worker:
            worker.send(None)
            end, waits = time.monotonic() + seconds + _OVERRUN, itertools.count(_TICK, _TICK)
            while tick and end - time.monotonic() > _TICK and not worker.wait(_TICK):
                tick(next(waits))
            return worker.receive(max(end - time.monotonic(), 0))
    except (WorkerTimedOut, OutOfTime) as late:
        why = f": {late}" if isinstance(late, OutOfTime) and late.args else ""
        return Outcome(Verdict("unknown", Reason.TIMEOUT, f"the time limit of {seconds:g} s ran out{why}"))
    except MemoryError:
        return Outcome(Verdict("unknown", Reason.MEMORY, "the check ran out of memory"))
    except WorkerDied as death:
        return Outcome(
            Verdict("unknown", Reason.DIED, f"the process that reads and judges the programs {death}")
        )


def check_pair(
    before: object,
    after: object,
    limits: Limits,
    keep: bool = False,
    briefly: bool = False,
    show: Callable[[str], None] | None = None,
) -> Outcome:
    """With `keep`, the outcome of a failing pair holds both sides. With `briefly`, a proof is not run natively.

    `show` is told now and then how far a long check has got.
    """
    tools = [compiler(form) for source in (before, after) for form in likely_forms(source)]

    def work(deadline: float) -> Outcome:
        with closing(NativeRunner()) as native:
            return compared(native, deadline)

    def compared(native: NativeRunner, deadline: float) -> Outcome:
        (old_form, old), (new_form, new) = (read(source, is_live=True) for source in (before, after))
        tool = translator(old_form)
        if limits.vary and tool is not translator(new_form):
            raise UsageError(ONLY_CALLABLES_VARY)
        pairings: Iterator[Pairing | str] = iter([Pairing(old, new)])
        if tool is translator(new_form):
            pairings = tool.pairings(old, new, limits.vary, deadline - _RESERVE * limits.check)

        def judged(pairing: Pairing, end: float) -> Outcome:
            sides = subject_of(old_form, pairing.before, before), subject_of(new_form, pairing.after, after)
            post(stage=f"judging the call {pairing.label}" if pairing.label else "comparing the interfaces")
            supplied = Supplied() if pairing.label and not pairing.is_required else limits.supplied
            comparison = Comparison(*sides, native, limits.effort(not briefly, end), supplied)
            verdict = comparison.decide()
            if not (briefly and verdict.verdict == "proved"):
                verdict = comparison.confirm()
                verdict = verdict if briefly and not verdict.failed else comparison.explain()
            if verdict.failed:
                real = [
                    translator(side.form).on_its_backend(x) for side, x in zip(sides, pairing, strict=False)
                ]
                verdict = comparison.on_their_backends(verdict, real)
                verdict = replace(verdict, detail=f"{pairing.label}, " * bool(pairing.label) + verdict.detail)
            return Outcome(verdict, *sides) if keep and verdict.failed else Outcome(verdict)

        started = time.monotonic()
        try:
            first = next(pairings)
            assert isinstance(first, Pairing)
            outcome = judged(first, deadline)
        except Unsupported as gap:
            return Outcome(Verdict("unknown", Reason.NOT_MODELLED, f"{gap} is not modelled"))
        if outcome.verdict.failed:
            return outcome
        return _with_variations(outcome, pairings, judged, min(time.monotonic() - started, _USUAL), deadline)

    board, forks = ProgressBoard(), all(each.survives_fork() for each in tools)
    tick = (lambda seconds: show(f"after {seconds} s, {_so_far(board.read())}")) if show else None
    with board:
        outcome = isolated(work, limits.check, name_of(before), forks, tick)
    if (verdict := outcome.verdict).reason == Reason.TIMEOUT and not verdict.regions:
        news = board.read()
        if regions := tuple(news.get("regions", ())):
            detail = f"{verdict.detail}; {_so_far(news)}"
            return outcome._replace(verdict=replace(verdict, detail=detail, regions=regions))
    return outcome


def _so_far(news: Mapping[str, Any]) -> str:
    tally = Counter(each.verdict for each in news.get("regions", ()))
    regions = f"; of the regions so far, {', '.join(f'{n} {name}' for name, n in tally.items())}"
    return str(news.get("stage", "reading the programs")) + regions * bool(tally)


def _with_variations(
    outcome: Outcome,
    pairings: Iterator[Pairing | str],
    judged: Callable[[Pairing, float], Outcome],
    cost: float,
    deadline: float,
) -> Outcome:
    """The first variation that fails, or else the weakest that is required, with notes. `cost` is about that of one."""
    passed, undecided, remarks, late = list[str](), list[str](), list[str](), False
    while True:
        try:
            pairing = next(pairings, None)
        except Malformed as defect:
            return Outcome(Verdict("invalid", defect.reason, defect.detail))
        if pairing is None:
            break
        if isinstance(pairing, str):
            remarks.append(pairing)
            continue
        is_due = pairing.is_required or pairing.is_suspect or pairing.is_general
        if late := time.monotonic() + 2 * cost > deadline and not is_due:
            break
        try:
            found = judged(pairing, deadline - (_OVERRUN if is_due else cost))
        except OutOfTime:
            found = Outcome(Verdict("unknown", Reason.TIMEOUT, "the time ran out"))
        except BadBefore:
            found, is_due = Outcome(Verdict("unknown")), False
        verdict = found.verdict
        if verdict.failed and not (pairing.is_step and verdict.verdict == "invalid"):
            return found
        if pairing.is_general and verdict.passed and outcome.verdict.passed:
            outcome = found
            continue
        # Where the result of before is itself lost in rounding, nothing wrong has been seen.
        is_lost = verdict.reason == Reason.INSENSITIVE or verdict.detail == RELIES_ON_ROUNDING
        if is_lost and pairing.is_suspect and not pairing.is_required:
            undecided.append(pairing.label)
        elif is_due and not verdict.passed:
            return Outcome(replace(verdict, detail=f"{pairing.label}, {verdict.detail}"))
        if pairing.is_required and (outcome.verdict.verdict, verdict.verdict) == ("proved", "tested"):
            outcome = Outcome(replace(verdict, detail=f"{pairing.label}, {verdict.detail}"))
        if not pairing.is_suspect:
            (passed if verdict.passed else undecided).append(pairing.label)
    notes = [f"it also passes {'; '.join(passed)}"] * bool(passed)
    notes += [f"it is undecided {'; '.join(undecided)}"] * bool(undecided)
    notes += ["no time was left for any further calls"] * late
    return outcome._replace(verdict=outcome.verdict.noting(*notes, *remarks))
