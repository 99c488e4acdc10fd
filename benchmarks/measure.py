"""Clocks and tables that the benchmarks share."""

import ctypes
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

_PR_SET_CHILD_SUBREAPER = 36
COMMAND = (sys.executable, "-m", "fusionverify")


class Row(NamedTuple):
    """`met` is None for a figure that has no target."""

    measure: str
    figure: str
    target: str = ""
    met: bool | None = None


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cpu_seconds() -> float:
    """Of this process and all that it has started since the first call, alive or ended."""
    # Otherwise the children of a killed child would leave the tree, and take their time with them.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    total, me = 0.0, psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Finished(NamedTuple):
    code: int
    out: str
    seconds: float
    peak_bytes: int


def run(*args: object, watch_memory: bool = False) -> Finished:
    """Run the command line. The peak is that of the summed proportional set sizes of all its processes."""
    started, peak = time.monotonic(), 0
    with psutil.Popen(
        [*COMMAND, *map(str, args)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        while True:
            with suppress(subprocess.TimeoutExpired):
                out = child.communicate(timeout=0.05 if watch_memory else None)[0]
                return Finished(child.returncode, out.decode(), time.monotonic() - started, peak)
            with suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(p.memory_full_info().pss for p in (child, *child.children(recursive=True)))
                )
