"""Calling the user's code in a child process, where it may raise, crash, hang or run out of memory."""

import mmap
import os
import re
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from fusionverify.ir.errors import Declined, one_line
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Limits
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

Request = TypeVar("Request")
Reply = TypeVar("Reply")
MEMORY = 4 * 2**30
_TURN = 0.1
_INSTALLED = re.compile(r'File "[^"]*/(?:site|dist)-packages/')
_OURS = str(Path(__file__).parent.parent) + os.sep


def failure_of(error: BaseException, who: str, limits: Limits, is_refusal: bool = False) -> Verdict:
    """The verdict on an exception of the user's code."""
    skipped = type(error).__name__ in ("Skipped", "UnsatisfiedAssumption")  # From pytest and Hypothesis.
    if isinstance(error, Declined) or skipped or is_refusal:
        return Verdict("declined", "refused", one_line(error))
    if limits.in_process and (not isinstance(error, Exception) or type(error).__name__ == "BdbQuit"):
        raise error
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        frame for frame in frames if Path(frame.filename).is_file() and not frame.filename.startswith(_OURS)
    ]
    text = _INSTALLED.sub('File "', "".join(traceback.format_list(theirs[-4:])).rstrip())
    reason = "memory" if isinstance(error, MemoryError) else "exception"
    return Verdict("crashed", reason, f"{who} raised {one_line(error)}", notes=(text,) if text else ())


class Sandbox(Generic[Request, Reply]):
    """A death or a hang of `handler` comes back as a verdict."""

    def __init__(self, handler: Callable[[Request], Reply], limits: Limits) -> None:
        self._handler, self._limits = handler, limits
        self._worker = Worker(self._answers, MEMORY)
        self._position = mmap.mmap(-1, 1)  # Shared with the child: which of its requests it is working on.

    def restart(self) -> None:
        self._worker.close()

    def ask(self, request: Request, deadline: float, who: str = "the rewrite") -> Reply | Verdict:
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
        left, self._position[0] = deadline - time.monotonic(), 0
        try:
            return dict(enumerate(self._worker(requests, min(self._limits.rewrite + _TURN, left))))
        except WorkerTimedOut:
            if left < self._limits.rewrite + _TURN:
                raise OutOfTime from None
            verdict = Verdict("crashed", "hang", f"{who} did not return within {self._limits.rewrite:.3g} s")
        except WorkerDied as death:
            verdict = Verdict("crashed", "died", f"{who} {death}", notes=_users_frames(death.stack))
        return {self._position[0]: verdict}

    def _answers(self, requests: Sequence[Request]) -> list[Any]:
        """As many as one turn has time for."""
        answers, end = list[Reply](), time.monotonic() + _TURN
        for request in requests:
            self._position[0] = len(answers)
            answers.append(self._handler(request))
            if time.monotonic() > end:
                break
        return answers


def _users_frames(stack: str) -> tuple[str, ...]:
    """The lines of a fault handler's dump that lie inside the rewrite."""
    frames = []
    for line in stack.splitlines():
        if _OURS in line:
            break
        if line.lstrip().startswith("File "):
            frames.append(_INSTALLED.sub('File "', line))
    return ("\n".join(reversed(frames[:6])),) if frames else ()
