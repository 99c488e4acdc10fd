"""A long-lived forked child that answers requests, and that starts again after it dies."""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from select import POLLIN, poll
from typing import IO, Any, Generic, NamedTuple, Self, TypeVar

from threadpoolctl import ThreadpoolController

from fusionverify.ir.errors import located
from fusionverify.workers.confine import confine, kill_descendants

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_OMP_PAUSE_SOFT = 1
_children_seconds = [0.0]
_forking = threading.Lock()
AFTER_FORK: list[Callable[[], object]] = []
"""What a forked child does first, for a library whose threads do not survive the fork."""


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


class _Confinement(NamedTuple):
    memory: int | None
    guarded: bool
    idle: float | None


class Worker(Generic[Request, Reply]):
    """Runs `handler` in a child forked at the first request, so it may be any closure.

    What the handler raises is raised again here. What it prints is discarded. With `fresh`, the child is a new
    interpreter instead, which gets the handler as a pickle. With `guarded`, no process that the handler starts
    outlives the child. A child that gets no request for `idle` seconds ends, and starts again at the next.
    """

    def __init__(
        self,
        handler: Callable[[Request], Reply],
        memory: int | None = None,
        guarded: bool = False,
        fresh: bool = False,
        idle: float | None = None,
    ) -> None:
        self._handler, self._terms, self._fresh = handler, _Confinement(memory, guarded, idle), fresh
        self._child: tuple[int, Connection, IO[bytes]] | None = None
        self._owner, self._busy = 0, False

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
    def pid(self) -> int | None:
        return self._child[0] if self._child and self._owner == os.getpid() else None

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
        self._busy = True

    def wait(self, timeout: float | None) -> bool:
        """Whether `receive` would return at once."""
        ready = poll()
        ready.register(self.connection, POLLIN)
        try:
            return bool(ready.poll(None if timeout is None else max(timeout, 0) * 1000))
        except BaseException:
            self.close()
            raise

    def receive(self, timeout: float | None = None) -> Reply:
        try:
            if not self.wait(timeout):
                raise WorkerTimedOut(f"no answer within {timeout:.3g} s")
            succeeded, value, seconds = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._post_mortem() from None
        except BaseException:
            self.close()
            raise
        self._busy = False
        _children_seconds[0] += seconds
        if not succeeded:
            raise value
        reply: Reply = value
        return reply

    def close(self) -> None:
        if self.pid:
            self._post_mortem()

    def kill(self) -> None:
        """Unlike `close`, this may be called while another thread waits for the answer."""
        if pid := self.pid:
            if self._busy:
                kill_descendants(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _post_mortem(self) -> WorkerDied:
        assert self._child is not None
        self.kill()
        (pid, connection, log), self._child = self._child, None
        connection.close()
        code, self._busy = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), False
        with log:
            log.seek(0)
            stack = log.read(4000).decode(errors="replace")
        return WorkerDied(
            f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with {code}", stack
        )

    def _start(self) -> tuple[int, Connection, IO[bytes]]:
        log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the child
        parent, pickled = os.getpid(), pickle.dumps((self._handler, self._terms)) if self._fresh else b""
        _stop_openmp_threads()
        # If another thread forked in between, its child would hold our child's end open, and hide its death.
        with _forking, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            ours, theirs = Pipe()
            pid = os.fork()
            if pid:
                theirs.close()
        if pid == 0:
            try:
                ours.close()
                if self._fresh:
                    _become_fresh(parent, theirs, log)
                for prepare in AFTER_FORK:
                    prepare()
                _serve(self._handler, self._terms, parent, theirs, log)
            finally:
                os._exit(1)
        if self._fresh:
            ours.send_bytes(pickled)
        return pid, ours, log


def _stop_openmp_threads() -> None:
    """A child would wait for ever for the pool that PyTorch or NumPy had started here. It starts again when needed."""
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        if pause := getattr(runtime.dynlib, "omp_pause_resource_all", None):  # New in OpenMP 5.0.
            pause(_OMP_PAUSE_SOFT)


def _become_fresh(parent: int, connection: Connection, log: IO[bytes]) -> None:
    descriptors = (connection.fileno(), log.fileno())
    for each in descriptors:
        os.set_inheritable(each, True)
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _begin; _begin({parent}, *{descriptors})"
    os.execv(sys.executable, [sys.executable, "-c", code])


def _begin(parent: int, connection: int, log: int) -> None:
    theirs = Connection(connection)
    handler, terms = pickle.loads(theirs.recv_bytes())
    _serve(handler, terms, parent, theirs, os.fdopen(log, "wb"))


def _serve(
    handler: Callable[[Any], Any], terms: _Confinement, parent: int, connection: Connection, log: IO[bytes]
) -> None:
    confine(parent, log, terms.memory, terms.guarded)
    reported = cpu_seconds()
    while terms.idle is None or connection.poll(terms.idle):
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
    """The error itself if it is ours or the system's; a compiler's may hold the compiler's objects."""
    if type(error).__module__.startswith("fusionverify") or (isinstance(error, OSError) and error.errno):
        return error
    portable = (MemoryError if isinstance(error, MemoryError) else RuntimeError)(located(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable
