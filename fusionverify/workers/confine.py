"""What a freshly forked child does to stay out of its parent's way, and to leave nothing behind."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import resource
import secrets
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import IO

from fusionverify.ir.limits import RECURSION_LIMIT
from fusionverify.ir.scratch import SWEEPER

_PR_SET_PDEATHSIG = 1


def confine(parent: int, crash_log: IO[bytes], memory: int | None, guarded: bool) -> None:
    # Collecting what the parent allocated would copy its pages and run its finalisers here.
    gc.freeze()
    # Tracing makes many small tuples and few cycles, so the default would look for garbage far too often.
    gc.set_threshold(20_000, 10, 10)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _silence()
    faulthandler.enable(crash_log, all_threads=False)
    _die_with(parent)
    if guarded:
        _guard_children()
    if memory is not None:
        _limit_growth(memory)


def _silence() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    sys.stdout = sys.stderr = os.fdopen(null, "w", errors="replace")


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:

        def watch() -> None:
            while os.getppid() == parent:
                time.sleep(1)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def _guard_children() -> None:
    """Nothing can be done at our own SIGKILL, so a second process waits for it and then kills our group."""
    os.setpgid(0, 0)
    guarded, mark = os.getpid(), f"FUSIONVERIFY_WORKER_{secrets.token_hex(8)}"
    os.environ[mark] = "1"
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if os.fork():
            return
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGHUP)
        while os.getppid() == guarded:
            signal.sigwait([signal.SIGHUP]) if sys.platform == "linux" else time.sleep(0.2)
        _kill_marked(mark)
    finally:
        os.killpg(0, signal.SIGKILL)


def _kill_marked(mark: str) -> None:
    """A program that was started in a session of its own is in no group of ours, but has our environment."""
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in environment.read_bytes():
                os.kill(int(environment.parent.name), signal.SIGKILL)


def kill_descendants(pid: int) -> None:
    """Also those that have left its process group. A sweeper is left to do its work."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if SWEEPER not in process.cmdline():
                    process.kill()


def _limit_growth(memory: int) -> None:
    with contextlib.suppress(OSError, ValueError):  # Without /proc, or under a lower cap, leave it.
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + memory, resource.getrlimit(resource.RLIMIT_DATA)[1]))
