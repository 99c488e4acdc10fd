"""A long-lived forked child that answers requests, and that starts again after it dies."""

import contextlib
import os
import pickle
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from select import POLLIN, poll
from typing import IO, Any, Generic, Self, TypeVar

from fusionverify.workers.confine import confine

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_children_seconds = [0.0]


def cpu_seconds() -> float:
    """A clock of the CPU time of this process and of the answers that its workers gave."""
    return time.process_time() + _children_seconds[0]


class WorkerDied(Exception):
    """The child ended before it answered. `stack` is where its Python code was, if known."""

    def __init__(self, cause: str, stack: str = "") -> None:
        super().__init__(cause, stack)
        self.cause, self.stack = cause, stack

    def __str__(self) -> str:
        return self.cause


class WorkerTimedOut(WorkerDied):
    pass


class Worker(Generic[Request, Reply]):
    """Runs `handler` in a child forked at the first request, so it may be any closure.

    What the handler raises is raised again here. What it prints is discarded.
    """

    def __init__(self, handler: Callable[[Request], Reply], memory: int | None = None) -> None:
        self._handler = handler
        self._memory = memory
        self._child: tuple[int, Connection, IO[bytes]] | None = None
        self._owner = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self.close()

    def __call__(self, request: Request, timeout: float | None = None) -> Reply:
        self.send(request)
        return self.receive(timeout)

    @property
    def connection(self) -> Connection:
        if self._child is None or self._owner != os.getpid():
            self._child, self._owner = self._start(), os.getpid()
        return self._child[1]

    def send(self, request: Request) -> None:
        data = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
        try:
            self.connection.send_bytes(data)
        except OSError:  # It died while idle, which is no fault of this request.
            self.close()
            self.connection.send_bytes(data)

    def receive(self, timeout: float | None = None) -> Reply:
        ready = poll()
        ready.register(self.connection, POLLIN)
        try:
            if not ready.poll(None if timeout is None else max(timeout, 0) * 1000):
                raise WorkerTimedOut(f"no answer within {timeout:.3g} s")
            succeeded, value, seconds = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._post_mortem() from None
        except BaseException:
            self.close()
            raise
        _children_seconds[0] += seconds
        if not succeeded:
            raise value
        reply: Reply = value
        return reply

    def close(self) -> None:
        if self._child is not None and self._owner == os.getpid():
            self._post_mortem()

    def _post_mortem(self) -> WorkerDied:
        assert self._child is not None
        (pid, connection, log), self._child = self._child, None
        connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with log:
            log.seek(0)
            stack = log.read(4000).decode(errors="replace")
        return WorkerDied(
            f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with {code}", stack
        )

    def _start(self) -> tuple[int, Connection, IO[bytes]]:
        ours, theirs = Pipe()
        log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the child
        parent = os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            try:
                ours.close()
                confine(parent, log, self._memory)
                _serve(self._handler, theirs)
            finally:
                os._exit(1)
        theirs.close()
        return pid, ours, log


def _serve(handler: Callable[[Any], Any], connection: Connection) -> None:
    reported = cpu_seconds()
    while True:
        request = pickle.loads(connection.recv_bytes())
        try:
            reply = handler(request)
            now = cpu_seconds()
            answer = pickle.dumps((True, reply, now - reported), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            now = cpu_seconds()
            answer = pickle.dumps((False, _portable(error), now - reported))
        reported = now
        connection.send_bytes(answer)


def _portable(error: Exception) -> Exception:
    """The error itself if it is ours or Python's; a compiler's may hold the compiler's objects."""
    if type(error).__module__.startswith("fusionverify"):
        return error
    text = "".join(traceback.format_exception(error))
    return MemoryError(text) if isinstance(error, MemoryError) else RuntimeError(text)
