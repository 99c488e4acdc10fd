"""How many removed guards `--from` finds from one example, and how soon. docs/benchmarks.md has the method."""

import argparse
import fnmatch
import statistics
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

from benchmarks.guards import PASSES
from benchmarks.guards.grouping import grouping
from benchmarks.measure import table
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Job
from fusionverify.campaign.executors import Inline
from fusionverify.campaign.fuzzing import Fuzzing
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.text import headline, show_cause
from fusionverify.strategies import near


def _rewrite(name: str, removed: frozenset[str], program: Any) -> Any:
    return PASSES[name].rewrite(program, removed)


def search(
    name: str, removed: frozenset[str], seconds: float, to_the_end: bool = False
) -> tuple[Recorder, float]:
    """On one core, until the first finding."""
    started, recorder, one = time.monotonic(), Recorder(None), PASSES[name]
    job = Job(
        (Target(name, one.form, partial(_rewrite, name, removed), near(one.example())),), 1, seconds=seconds
    )

    def stop_at_a_finding() -> None:
        if recorder.findings and not to_the_end:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        Fuzzing(job, recorder, started=started).run(Inline(job), stop_at_a_finding)
    return recorder, time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guards", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'onnx.*/*' or '*/complete'")
    parser.add_argument("--seconds", type=float, default=60, help="the limit for a removed guard")
    parser.add_argument("--complete-seconds", type=float, default=10, help="the time for a complete pass")
    parser.add_argument(
        "--bugs", action="store_true", help="count the bugs that removed guards are grouped into"
    )
    args = parser.parse_args()
    if args.bugs:
        chosen = [name for name in PASSES if any(fnmatch.fnmatch(f"{name}/", p) for p in args.patterns)]
        for title, is_held_out in (("Tuned on", False), ("Held out", True)):
            print(f"{title}:\n{grouping(name for name in chosen if ('held_out' in name) == is_held_out)}\n")
        return 0
    times, missed, complete, alarms = list[float](), 0, 0, 0
    for name, one in PASSES.items():
        for guard in (*one.guards, "complete"):
            if not any(fnmatch.fnmatch(f"{name}/{guard}", pattern) for pattern in args.patterns):
                continue
            is_complete = guard == "complete"
            recorder, took = search(
                name,
                frozenset({guard} - {"complete"}),
                args.complete_seconds if is_complete else args.seconds,
            )
            found = [f"{show_cause(each)}: {headline(each)[:100]}" for each in recorder.findings.values()]
            print(f"- {name}/{guard}, {took:.1f} s: {found[0] if found else 'no finding'}", flush=True)
            complete, alarms = complete + is_complete, alarms + (is_complete and bool(found))
            times += [took] * (bool(found) and not is_complete)
            missed += not found and not is_complete
    median = f"{statistics.median(times):.1f} s" if times else "-"
    headers = ("guards removed", "found", "median", "complete passes", "with a finding")
    print(table(headers, [(len(times) + missed, len(times), median, complete, alarms)]))
    return int(bool(alarms))


if __name__ == "__main__":
    sys.exit(main())
