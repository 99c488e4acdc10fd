"""Distinct bugs in onnxruntime's optimiser in five CPU-minutes, beside NNSmith for the same time.

NNSmith needs an environment of its own, with the onnx and onnxruntime of constraints.txt:
pip install nnsmith torch==2.13.0 onnx==VERSION onnxruntime==VERSION
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.measure import cpu_seconds, table
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import resolve_one
from fusionverify.api.reporting import write_reports
from fusionverify.campaign.batch import Job, kind_of_failure
from fusionverify.campaign.cutting import with_small_examples
from fusionverify.campaign.executors import Pool
from fusionverify.campaign.fuzzing import Fuzzing
from fusionverify.campaign.source import EDITS
from fusionverify.campaign.trials import check_target, reduce_failure
from fusionverify.findings.bugs import Bug, grouped
from fusionverify.findings.finding import Finding, evidence
from fusionverify.findings.recorder import Recorder
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError
from fusionverify.report.folder import claimed
from fusionverify.trial.isolated import isolated
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.trial.supplied import Supplied

_TARGET, _CHECK_SECONDS = "onnx.onnxruntime", 20.0
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_OURS_TOO, _ITS_ALONE = (
    "a fault of the optimiser",
    "differs with optimisation, though our check finds no fault",
)


class Side(NamedTuple):
    findings: list[Finding]
    summary: str


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_nnsmith(python: Path, out: Path, seconds: float, seed: int) -> None:
    out.mkdir(parents=True)
    script = Path(__file__).with_name("nnsmith_loop.py")
    command = (python, "-I", script, out, str(seconds), str(seed))
    with (out / "output.log").open("w") as log:
        done = subprocess.run(command, stdout=log, stderr=log, env=os.environ | _ONE_THREAD, check=False)
    if done.returncode:
        sys.exit(f"NNSmith failed:\n{(out / 'output.log').read_text()[-2000:]}")


def _replayed(model: Path, inputs: Mapping[str, Array]) -> str:
    """What is behind a report, from sessions without and with optimisation, at NNSmith's level and tolerance."""
    import onnxruntime

    def results(level: str) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads, options.log_severity_level = 1, 4

        def work(_: float) -> Any:
            try:
                return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(
                    None, inputs
                )
            except Exception as error:
                return str(error)

        return isolated(work, _CHECK_SECONDS, model.name)

    if not isinstance(plain := results("ORT_DISABLE_ALL"), list):
        is_missing = isinstance(plain, str) and "NOT_IMPLEMENTED" in plain
        return "a missing kernel" if is_missing else "fails without optimisation too"
    optimised = results("ORT_ENABLE_ALL")
    agree = isinstance(optimised, list) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-2, atol=1e-3, equal_nan=True)
        for a, b in zip(optimised, plain, strict=True)
    )
    return "the same result without optimisation" if agree else _ITS_ALONE


def _examined(report: Path, target: Target) -> tuple[str, Finding | None]:
    """The model is checked on our inputs, and also on NNSmith's if optimisation matters on those."""
    model, inputs = report / "model.onnx", pickle.loads((report / "oracle.pkl").read_bytes())["input"]
    kind = _replayed(model, inputs)
    for supplied in (Supplied(), Supplied(inputs=inputs))[: 2 if kind == _ITS_ALONE else 1]:
        limits = Limits(check=_CHECK_SECONDS, supplied=supplied)
        try:
            outcome = check_target(model, target, limits)
        except UsageError as error:
            _say(f"{report.name} cannot be checked: {error}")
            continue
        if outcome.verdict.failed:
            small, passes = reduce_failure(outcome, target, limits)
            return _OURS_TOO, _finding(report, target, small, passes)
    return kind, None


def _finding(report: Path, target: Target, outcome: Outcome, passes: tuple[str, ...]) -> Finding:
    return evidence(target, outcome.before, outcome, {report.name: True}, "checked", passes).finding


def theirs(out: Path) -> Side:
    target, kinds, findings = resolve_one(_TARGET, None), Counter[str](), []
    for report in sorted((out / "reports").iterdir()):
        kind, finding = _examined(report, target)
        kinds[kind] += 1
        findings += [finding] if finding else []
        _say(f"{report.name}: {kind}" + (f" {finding.passes}: {finding.detail}" if finding else ""))
    totals = json.loads((out / "totals.json").read_text())
    return Side(
        findings,
        f"{totals['models']} models in {totals['seconds']:.0f} CPU-s, "
        f"{totals['drawn'] - totals['models']} more that it could not make or export, {kinds.total()} reports"
        + "".join(f"\n  {count} × {kind}" for kind, count in kinds.most_common()),
    )


class _Rationed(Pool):
    """One lane, which takes no batch once the CPU clock has reached `end`."""

    def __init__(self, job: Job, end: float) -> None:
        super().__init__(job, 1)
        self._end = end

    @property
    def has_room(self) -> bool:
        return super().has_room and cpu_seconds() < self._end


def ours(out: Path, seconds: float, seed: int) -> Side:
    """From the examples and their edits alone, since some of the generator's traits were written after known bugs.

    What the last batch finds after the time is up is written to `out`, but does not count.
    """
    started, in_time = cpu_seconds(), dict[str, Finding]()
    with claimed(out):
        target = with_small_examples(resolve_one(_TARGET, None), Limits())
        job = Job((target,), seed, seconds=100 * seconds, only=(EDITS,))
        fuzzing = Fuzzing(job, Recorder(out))

        def on_progress() -> None:
            if fuzzing.findings != in_time and cpu_seconds() - started <= seconds:
                in_time.update(fuzzing.findings)
            fuzzing.checkpoint()

        run = fuzzing.run(_Rationed(job, started + seconds), on_progress)
        spent = cpu_seconds() - started
        fuzzing.checkpoint(always=True)
        write_reports(run, out)
    (tally,) = run.targets
    return Side(
        list(in_time.values()),
        f"{tally.cases} cases, of which {tally.repeats} repeats, in {spent:.0f} CPU-s, "
        f"{len(in_time)} findings in time and {len(fuzzing.findings) - len(in_time)} later",
    )


def without_guards(findings: Iterable[Finding]) -> list[Bug]:
    """One bug for each pass and error, or pass and kind of failure. Both sides are counted by this rule."""
    kept = {
        each.id if each.verdict == "crashed" else (each.passes[-1:], kind_of_failure(each)): each
        for each in findings
    }
    return grouped(replace(each, guards=(), category="checked", cause=()) for each in kept.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nnsmith", description=__doc__)
    parser.add_argument("--python", type=Path, required=True, help="the interpreter that has NNSmith")
    parser.add_argument("--seconds", type=float, default=300, help="CPU time for each side: 300 by default")
    parser.add_argument("--seed", type=int, default=1, help="1 by default")
    parser.add_argument("--out", type=Path, help="keep our run in this folder")
    parser.add_argument(
        "--their-out", type=Path, help="keep NNSmith's run here, or read the one that is here"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.their_out or Path(scratch, "nnsmith")
        if not folder.exists():
            run_nnsmith(given.python, folder, given.seconds, given.seed)
        elif not (folder / "totals.json").exists():
            parser.error(f"{folder} exists, and holds no finished run of NNSmith")
        own = ours(given.out or Path(scratch, "ours"), given.seconds, given.seed)
        other = theirs(folder)
    own_bugs, other_bugs = without_guards(own.findings), without_guards(other.findings)
    for name, side, bugs in (("fusionverify", own, own_bugs), ("NNSmith", other, other_bugs)):
        _say(f"{name}: {side.summary}" + "".join(f"\n  {bug.harm}: {bug.title}" for bug in bugs))
    rows = [("fusionverify", len(own_bugs)), ("NNSmith", len(other_bugs))]
    print(table((f"in {given.seconds:g} CPU-seconds on onnxruntime", "distinct bugs"), rows))


if __name__ == "__main__":
    main()
