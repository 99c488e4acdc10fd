"""Calling a target on a program, in a child process that may crash, hang or run out of memory."""

import mmap
import os
import re
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from fusionverify.adapters.form import Subject, adapter, capture
from fusionverify.adapters.target import Target
from fusionverify.campaign.targets import rewrite_of
from fusionverify.checks.effort import OutOfTime
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import Declined, Unsupported, one_line
from fusionverify.ir.interface import Interface
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Step
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

MEMORY = 4 * 2**30
_TURN = 0.1
_INSTALLED = re.compile(r'File "[^"]*/(?:site|dist)-packages/')
_OURS = str(Path(__file__).parent.parent) + os.sep


class Request(NamedTuple):
    """`source` is a program to emit, or a native program that is frozen. `whole` is as for `capture`."""

    source: Program | Subject
    whole: bool
    rewrite: bool = True
    step: Step | None = None
    without: tuple[str, ...] = ()


class Answer(NamedTuple):
    """The interface that the rewrite was given, and its result."""

    interface: Interface
    subject: Subject


class Rewriter:
    def __init__(self, target: Target, timeout: float, in_process: bool = False) -> None:
        self._form, self._timeout, self._in_process = target.form, timeout, in_process
        self._tool, self._function = adapter(target.form), rewrite_of(target)
        self._worker = Worker(self._answers, MEMORY)
        self._ready: dict[int, tuple[Program, Answer | Verdict]] = {}
        self._position = mmap.mmap(-1, 1)  # Shared with the child: which of its requests it is working on.

    def restart(self) -> None:
        self._worker.close()

    def prepare(self, programs: Sequence[Program], deadline: float) -> None:
        """Rewrite the next few programs in one go. Taking turns with the child costs as much as a quick rewrite."""
        self._ready.clear()
        if self._in_process or not programs:
            return
        left, self._position[0] = deadline - time.monotonic(), 0
        try:
            requests = [Request(program, False) for program in programs]
            done = list(zip(programs, self._worker(requests, min(self._timeout + _TURN, left)), strict=False))
        except WorkerDied as death:
            done = [(programs[self._position[0]], self._crash(death, left - _TURN))]
        self._ready = {id(program): (program, answer) for program, answer in done}

    def before(self, program: Program) -> Subject:
        """The program as the compiler gets it, lifted back so that a fault of our emitter is not blamed on it."""
        subject = self._ask(Request(program, whole=True, rewrite=False), 60)
        if isinstance(subject, Verdict):
            raise Unsupported(subject.detail)
        return subject.subject

    def after(
        self,
        source: Program | Subject,
        whole: bool,
        deadline: float,
        step: Step | None = None,
        without: tuple[str, ...] = (),
    ) -> Answer | Verdict:
        """The result, or a verdict if there is none to judge."""
        if id(source) in self._ready and not (whole or step or without):
            return self._ready.pop(id(source))[1]
        left = deadline - time.monotonic()
        try:
            return self._ask(Request(source, whole, step=step, without=without), min(self._timeout, left))
        except WorkerDied as death:
            return self._crash(death, left)

    def _crash(self, death: WorkerDied, left: float) -> Verdict:
        if not isinstance(death, WorkerTimedOut):
            return Verdict("crashed", "died", f"the rewrite {death}", notes=_users_frames(death.stack))
        if left < self._timeout:
            raise OutOfTime from None
        return Verdict("crashed", "hang", f"the rewrite did not return within {self._timeout:.3g} s")

    def _ask(self, request: Request, timeout: float) -> Answer | Verdict:
        return self._answer(request) if self._in_process else self._worker([request], timeout)[0]

    def _answers(self, requests: Sequence[Request]) -> list[Answer | Verdict]:
        """As many as one turn has time for."""
        answers, end = list[Answer | Verdict](), time.monotonic() + _TURN
        for request in requests:
            self._position[0] = len(answers)
            answers.append(self._answer(request))
            if time.monotonic() > end:
                break
        return answers

    def _answer(self, request: Request) -> Answer | Verdict:
        tool, source = self._tool, request.source
        try:
            original = tool.thaw(source.frozen) if isinstance(source, Subject) else tool.emit(source)
        except Exception as error:
            return Verdict(
                "unknown", "not-emitted", f"the program cannot be written as {self._form}: {one_line(error)}"
            )
        if not request.rewrite and not isinstance(source, Subject):
            return Answer(tool.interface(original), capture(self._form, original))
        given = tool.copy(original)
        steps = [msgspec.to_builtins(request.step)] if request.step else []
        try:
            result = self._function(
                given, *steps, **({"without": request.without} if request.without else {})
            )
        except BaseException as error:
            return self._explain(error)
        native = tool.adopt(given if result is None else result)
        if native is None:
            return Verdict(
                "invalid", "interface", f"the rewrite returned a {type(result).__name__}, not a program"
            )
        if tool.same(original, native):
            return Verdict("declined", "unchanged")
        after = capture(self._form, native, request.whole)
        if not request.whole and (objection := tool.objection(native)) and not tool.objection(original):
            after = replace(after, objection=objection)
        return Answer(tool.interface(original), after)

    def _explain(self, error: Any) -> Verdict:
        skipped = type(error).__name__ in ("Skipped", "UnsatisfiedAssumption")  # From pytest and Hypothesis.
        if isinstance(error, Declined) or skipped or self._tool.declines(error):
            return Verdict("declined", "refused", one_line(error))
        if self._in_process and (not isinstance(error, Exception) or type(error).__name__ == "BdbQuit"):
            raise error
        theirs = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_file() and not frame.filename.startswith(_OURS)
        ]
        frames = _INSTALLED.sub('File "', "".join(traceback.format_list(theirs[-4:])).rstrip())
        reason = "memory" if isinstance(error, MemoryError) else "exception"
        return Verdict(
            "crashed", reason, f"the rewrite raised {one_line(error)}", notes=(frames,) if frames else ()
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
