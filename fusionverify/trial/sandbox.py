"""Calling the user's code in a child process, where it may raise, crash, hang or run out of memory."""

import math
import mmap
import os
import re
import time
import traceback
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from fusionverify.adapters.target import Target, location_of
from fusionverify.ir.errors import Declined, UsageError, one_line
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Limits
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut
from fusionverify.workers.activity import activity

Request = TypeVar("Request")
Reply = TypeVar("Reply")
MEMORY = 4 * 2**30
CONFIRMING, FIRST_CALL = 4, 30.0
_TURN, _ASLEEP, _STARTING = 0.1, 1.5, 300.0
_INSTALLED = re.compile(r'File "[^"]*/(?:site|dist)-packages/')
_OURS = str(Path(__file__).parent.parent) + os.sep


def failure_of(error: BaseException, who: str, limits: Limits, is_refusal: bool = False) -> Verdict:
    """The verdict on an exception of the user's code."""
    skipped = type(error).__name__ in ("Skipped", "UnsatisfiedAssumption")  # From pytest and Hypothesis.
    if isinstance(error, Declined) or skipped or is_refusal:
        return Verdict("declined", Reason.REFUSED, one_line(error))
    if limits.in_process and (not isinstance(error, Exception) or type(error).__name__ == "BdbQuit"):
        raise error
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        frame for frame in frames if Path(frame.filename).is_file() and not frame.filename.startswith(_OURS)
    ]
    text = _INSTALLED.sub('File "', "".join(traceback.format_list(theirs[-4:])).rstrip())
    reason = Reason.MEMORY if isinstance(error, MemoryError) else Reason.EXCEPTION
    return Verdict("crashed", reason, f"{who} raised {one_line(error)}", notes=(text,) if text else ())


class _TimeSlice(Generic[Request, Reply]):
    """The child's side: as many answers as one turn has time for."""

    def __init__(
        self, make: Callable[[Target, Limits], Callable[[Request], Reply]], target: Target, limits: Limits
    ) -> None:
        self._make, self._target, self._limits = make, target, limits
        self.position: mmap.mmap | bytearray = bytearray(1)

    @cached_property
    def handler(self) -> Callable[[Request], Reply]:
        return self._make(self._target, self._limits)

    def __call__(self, requests: Sequence[Request]) -> list[Reply]:
        handler, answers, end = self.handler, list[Reply](), time.monotonic() + _TURN
        for request in requests:
            self.position[0] = len(answers)
            answers.append(handler(request))
            if time.monotonic() > end:
                break
        return answers


class _ForkDeadlock(Exception):
    pass


class Sandbox(Generic[Request, Reply]):
    """A death or a hang of the handler comes back as a verdict.

    A call is a hang only once it has taken several times its limit, unless the sandbox is `hurried`. Time spent
    waiting for a core does not count, and the first call of a process gets more, for imports and caches.
    `calls` are the requests that the current process has answered.
    """

    def __init__(
        self, make: Callable[[Target, Limits], Callable[[Request], Reply]], target: Target, limits: Limits
    ) -> None:
        self._make, self._target, self._limits = make, target, limits
        self._turn, self._is_forked, self.hurried = _TimeSlice(make, target, limits), True, False
        self._turn.position = mmap.mmap(-1, 1)  # Shared with the child: which request it is working on.
        self._handler = self._turn.handler
        self._worker = Worker(self._turn, MEMORY, guarded=True)
        self._warm: int | None = None
        self.calls: list[Request] = []
        self._first_call: float | None = None

    def restart(self) -> None:
        self._worker.close()
        self.calls = []

    def ask(self, request: Request, deadline: float, who: str = "the rewrite") -> Reply | Verdict:
        """With an empty `who`, the work is ours, and only the deadline limits it."""
        return (
            self._handler(request)
            if self._limits.in_process
            else self.ask_several([request], deadline, who)[0]
        )

    def ask_several(
        self, requests: Sequence[Request], deadline: float, who: str = "the rewrite"
    ) -> dict[int, Reply | Verdict]:
        """Answers to some of them, by position. Taking turns with the child costs as much as a quick rewrite."""
        if self._limits.in_process or not requests:
            return {}
        worker, self._turn.position[0] = self._worker, 0
        try:
            if not self._is_forked and not worker.pid:
                worker([], min(deadline - time.monotonic(), _STARTING))
            worker.send(requests if self._is_forked else requests[:1])
            started, is_first = time.monotonic(), worker.pid != self._warm
            self.calls = [] if is_first else self.calls
            if self._wait(limit := self._patience(is_first) if who else math.inf, deadline):
                answers = worker.receive()
                if who and is_first:
                    self._warm, self._first_call = (
                        worker.pid,
                        max(self._first_call or 0, time.monotonic() - started),
                    )
                self.calls += requests[: len(answers)] if who else ()
                return dict(enumerate(answers))
            verdict = Verdict("crashed", Reason.HANG, f"{who} did not return within {limit:.3g} s")
        except _ForkDeadlock:
            self._leave_the_fork(who)
            return self.ask_several(requests, deadline, who)
        except WorkerTimedOut:
            raise OutOfTime from None
        except WorkerDied as death:
            verdict = Verdict(
                "crashed",
                Reason.DIED,
                f"{who or 'printing the result'} {death}",
                notes=_users_frames(death.stack),
            )
        worker.close()
        self.calls += requests[: self._turn.position[0]]
        return {self._turn.position[0]: verdict}

    def _patience(self, is_first: bool) -> float:
        limit = self._limits.rewrite * (1 if self.hurried else CONFIRMING)
        if is_first and self._first_call is None:
            return max(limit, FIRST_CALL)
        return limit + is_first * 2 * (self._first_call or 0)

    def _wait(self, limit: float, deadline: float) -> bool:
        """Whether the child answers within the limit. Raises `_ForkDeadlock` if the fork may be what holds it up."""
        worker, started = self._worker, time.monotonic()
        if worker.wait(min(2 * _TURN, deadline - started)):
            return True
        first = last = activity(worker.pid)
        still_since, is_asleep = started, False
        while (now := time.monotonic()) - started - (last.queued - first.queued) < limit + _TURN:
            if now > deadline:
                worker.close()
                raise OutOfTime(f"a call had not returned after {now - started:.0f} s, when the time ran out")
            if worker.wait(min(_TURN, deadline - now)):
                return True
            previous, last = last, activity(worker.pid)
            still_since = still_since if last.on_lock and last.ran == previous.ran else now
            is_asleep = self._is_forked and now - still_since > min(_ASLEEP, limit / 2)
            if is_asleep and _by_name(self._target):
                break
        if is_asleep:
            raise _ForkDeadlock
        return False

    def _leave_the_fork(self, who: str) -> None:
        """Threads do not survive a fork, so a pool that was started on import never answers."""
        self._worker.close()
        if (target := _by_name(self._target)) is None:
            raise UsageError(
                f"{who} waits on a lock for ever in its forked process. The likely cause is the fork, which threads "
                "do not survive: start them on the first call, or use --fusionverify-in-process"
            )
        turn = _TimeSlice(self._make, target, self._limits)
        self._worker, self._is_forked = Worker(turn, MEMORY, guarded=True, fresh=True), False


def _by_name(target: Target) -> Target | None:
    """The target as a new interpreter can import it."""
    rewrite, fusion = location_of(target.rewrite), location_of(target.fusion)
    return (
        Target(target.name, target.form, rewrite, fusion=fusion)
        if rewrite and bool(fusion) == target.is_analyzer
        else None
    )


def _users_frames(stack: str) -> tuple[str, ...]:
    """The lines of a fault handler's dump that lie inside the rewrite."""
    frames = []
    for line in stack.splitlines():
        if _OURS in line:
            break
        if line.lstrip().startswith("File "):
            frames.append(_INSTALLED.sub('File "', line))
    return ("\n".join(reversed(frames[:6])),) if frames else ()
