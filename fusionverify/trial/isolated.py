"""One check in a process of its own, within a time limit."""

import time
from collections.abc import Callable
from typing import TypeVar

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.sources import form_of, load, name_of
from fusionverify.ir.errors import UsageError
from fusionverify.ir.limits import too_deep
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.comparison import Comparison
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

T = TypeVar("T")
# The judge watches the clock itself, and is killed this much later if it has not stopped.
_OVERRUN = 0.5


def isolated(work: Callable[[float], T], seconds: float, name: str) -> T | Outcome:
    """`work` gets its deadline. `name` is that of *before*."""

    def run(_: None) -> T:
        try:
            return work(time.monotonic() + seconds)
        except BadBefore as defect:
            raise UsageError(f"{name} is itself malformed: {defect}") from None
        except RecursionError:
            raise too_deep(name) from None

    try:
        with Worker(run, guarded=True) as worker:
            return worker(None, seconds + _OVERRUN)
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
    before: object, after: object, limits: Limits, keep: bool = False, briefly: bool = False
) -> Outcome:
    """With `keep`, the outcome of a failing pair holds both sides. With `briefly`, a proof is not run natively."""
    for source in (before, after):
        compiler(form_of(source))

    def work(deadline: float) -> Outcome:
        old, new = load(before), load(after)
        effort = limits.effort(not briefly, deadline)
        comparison = Comparison(old, new, NativeRunner(), effort, limits.supplied)
        verdict = comparison.decide()
        if not (briefly and verdict.verdict == "proved"):
            verdict = comparison.confirm()
            verdict = verdict if briefly and not verdict.failed else comparison.explain()
        return Outcome(verdict, old, new) if keep and verdict.failed else Outcome(verdict)

    return isolated(work, limits.check, name_of(before))
