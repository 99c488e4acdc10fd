"""Wall-clock times of the command line: to the first findings, on two workers, and to start."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cases import CAUSE_OF_KIND
from benchmarks.measure import COMMAND, Row, run
from benchmarks.pairs import INDEX
from fusionverify.findings.finding import finding_id, folder_name

_TARGET = "tvm.fuse_reduction_epilogue"
_PATIENCE = 60
_CASES = 20_000


def _to_every_kind(seed: int) -> float:
    """From the start of the process until the last of the finding folders is on disk."""
    names = {
        folder_name(finding_id(_TARGET, [CAUSE_OF_KIND[each["kind"]]])) for each in INDEX if "kind" in each
    }
    with tempfile.TemporaryDirectory() as out:
        args = ("fuzz", _TARGET, "--seed", str(seed), "--jobs", "2", "--time", f"{_PATIENCE}s", "--out", out)
        started = time.monotonic()
        with subprocess.Popen(
            [*COMMAND, *args], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as child:
            while child.poll() is None:
                if all(Path(out, "findings", name).is_dir() for name in names):
                    child.kill()
                    return time.monotonic() - started
                time.sleep(0.05)
    return float("inf")


def _cases_per_second(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        done = run("fuzz", _TARGET, "--seed", 1, "--jobs", jobs, "--examples", _CASES, "--out", out, "--json")
    return float(json.loads(done.out)["targets"][0]["cases"] / done.seconds)


def rows() -> Iterator[Row]:
    seconds = statistics.median(map(_to_every_kind, range(1, 6)))
    yield Row(
        "Time to find every kind of fault among the pairs, median of five seeds",
        f"{seconds:.1f} s",
        "20 s",
        seconds <= 20,
    )
    one, two = map(_cases_per_second, (1, 2))
    yield Row(
        "Cases per second on two workers, beside one",
        f"{two:.0f} and {one:.0f}: {two / one:.2f}×",
        "1.8×",
        two >= 1.8 * one,
    )
    seconds = statistics.median(run("--help").seconds for _ in range(9))
    yield Row("`fusionverify --help`, median of nine", f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)
