"""Checking one pair, or one program against a target, within a time limit."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from fusionverify.adapters.form import (
    SUFFIXES,
    Obstacle,
    Subject,
    adapter,
    capture,
    completed,
    form_of_file,
    form_of_object,
)
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.campaign.comparing import Given, compare_as_given
from fusionverify.campaign.examine import Limits, Outcome
from fusionverify.campaign.examiners import examiner_for
from fusionverify.campaign.targets import rewrite_of
from fusionverify.checks.effort import Effort, OutOfTime
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import UsageError
from fusionverify.ir.limits import check_limits, too_deep
from fusionverify.ir.steps import Scheduled
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

# The judge watches the clock itself, and is killed this much later if it has not stopped.
_OVERRUN = 0.5


def split_entry(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`file.py:name` names one object of a file."""
    path, _, entry = os.fspath(source).rpartition(":")
    if path.endswith(".py") and not Path(source).exists():
        return Path(path), entry
    return Path(source), None


def pair_in(folder: Path) -> tuple[Path, Path]:
    found = []
    for side in ("before", "after"):
        files = sorted(p for p in folder.iterdir() if p.stem.lower() == side and p.suffix.lower() in SUFFIXES)
        if len(files) != 1:
            listed = f"several: {', '.join(p.name for p in files)}" if files else "none"
            raise UsageError(
                f"{folder}: expected one {side}.* file ({', '.join(SUFFIXES)}), and found {listed}"
            )
        found += files
    return found[0], found[1]


def form_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        return form_of_object(source)
    path = split_entry(source)[0]
    if not path.is_file():
        raise UsageError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    return form_of_file(path)


def load(source: object, whole: bool = True) -> Subject:
    """A path, a compiler's object or one of our programs."""
    form = form_of(source)
    tool = adapter(form)
    native = tool.read(*split_entry(source)) if isinstance(source, str | os.PathLike) else tool.adopt(source)
    lifted = capture(form, native, whole=False)
    if not isinstance(lifted.program, Obstacle):
        check_limits(lifted.program, _name(source, "the program"))
    elif lifted.program.reason == "limit":
        raise too_deep(_name(source, "the program"))
    return completed(lifted, native) if whole else lifted


def _name(source: object, otherwise: str = "before") -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def _isolated(work: Callable[[float], Outcome], seconds: float, name: str) -> Outcome:
    def run(_: None) -> Outcome:
        try:
            return work(time.monotonic() + seconds)
        except BadBefore as defect:
            raise UsageError(f"{name} is itself malformed: {defect}") from None
        except RecursionError:
            raise too_deep(name) from None

    try:
        with Worker(run) as worker:
            return worker(None, seconds + _OVERRUN)
    except (WorkerTimedOut, OutOfTime):
        return Outcome(Verdict("unknown", "timeout", f"the time limit of {seconds:g} s ran out"))
    except MemoryError:
        return Outcome(Verdict("unknown", "memory", "the check ran out of memory"))
    except WorkerDied as death:
        return Outcome(Verdict("unknown", "died", f"the process that reads and judges the programs {death}"))


def check_pair(
    before: object, after: object, limits: Limits, given: Given | None = None, keep: bool = False
) -> Outcome:
    """With `keep`, the outcome of a failing pair holds both sides."""
    for source in (before, after):
        adapter(form_of(source))

    def work(deadline: float) -> Outcome:
        old, new = load(before), load(after)
        verdict = compare_as_given(
            old,
            new,
            NativeRunner(),
            Effort(True, limits.strict_ieee, deadline, by_position=limits.by_position),
            given or Given(),
        )
        return Outcome(verdict, old, new) if keep and verdict.failed else Outcome(verdict)

    return _isolated(work, limits.check, _name(before))


def check_target(before: object, target: Target, limits: Limits) -> Outcome:
    form = target.form if isinstance(before, Scheduled) else form_of(before)
    rewrite_of(target)

    def work(deadline: float) -> Outcome:
        if isinstance(before, Scheduled):
            return examiner_for(target, limits, NativeRunner()).examine(before, True, deadline)
        subject = load(before)
        case = (
            subject if adapter(form) is adapter(target.form) and not target.is_analyzer else subject.program
        )
        if isinstance(case, Obstacle):
            return Outcome(Verdict(*case), subject)
        return examiner_for(target, limits, NativeRunner()).examine(case, True, deadline)

    return _isolated(work, limits.check, _name(before))
