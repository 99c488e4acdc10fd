import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, run_script, varying, without_fusionverify

from benchmarks.cases import CAUSE_OF_KIND

TVM = "tvm.fuse_reduction_epilogue"
PASSES = """
import ctypes, os, sys, time
import fusionverify as fv

def on_relu(action):
    def rewrite(program):
        if "max(" in str(program):
            action()
        return fv.fuse_reduction_epilogue(program)
    return rewrite

segfault = on_relu(lambda: ctypes.string_at(0))
hang = on_relu(lambda: time.sleep(600))
glutton = on_relu(lambda: bytearray(2**36))
quits = on_relu(lambda: sys.exit(0))
noisy = on_relu(lambda: (print("noise"), os.write(1, b"noise")))

def idle(program):
    return program

def always_wrong(program):
    raise KeyError("oops")

def in_place(mod):
    import tvm
    schedule = tvm.s_tir.Schedule(mod)
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    mod["main"] = schedule.mod["main"]

untraited = fv.strategies.reduction_epilogues(only=["relu", "batched"]).map(lambda program: program)
"""


@pytest.fixture
def passes(tmp_path):
    (tmp_path / "passes.py").write_text(PASSES)


def findings(result):
    return {"+".join(found["cause"]): found for found in result.json["targets"][0]["findings"]}


def test_every_kind_of_fault_in_tvm_is_found_and_reproduces(cli, tmp_path):
    result = cli("fuzz", TVM, *varying(*CAUSE_OF_KIND.values()), "--examples", 30, "--json")
    found = findings(result)
    assert result.code == 1
    assert set(CAUSE_OF_KIND.values()) <= found.keys()
    assert len(found) <= 12
    folder = Path(found["second-addend"]["path"])
    names = {"before.py", "after.py", "witness.npz", "finding.json", "report.md", "repro.py"}
    assert {path.name for path in folder.iterdir()} == names
    assert np.load(folder / "witness.npz")["X"].sum() == 1
    assert cli("check", folder).code == cli("replay", folder).code == 1
    assert cli("replay", folder, "--target", "reference.fuse_reduction_epilogue").code == 0
    assert "documented upstream" in Path(found["relu"]["path"], "report.md").read_text()
    for cause, shown in [
        ("second-addend", "expected 1.0, actual"),
        ("partial-output", "outside the shape"),
        ("second-consumer", "never written"),
    ]:
        run = run_script(Path(found[cause]["path"], "repro.py"), env=without_fusionverify(tmp_path))
        assert (run.returncode, shown in run.stderr) == (1, True), run.stdout + run.stderr


def test_repro_passes_once_the_rewrite_is_fixed(cli, tmp_path, passes):
    found = findings(
        cli(
            "fuzz",
            "passes.py:in_place",
            "--form",
            "tir",
            "--trait",
            "partial-output",
            "--examples",
            4,
            "--json",
        )
    )
    (tmp_path / "passes.py").write_text("from fusionverify import fuse_reduction_epilogue as in_place")
    assert run_script(Path(found["partial-output"]["path"], "repro.py")).returncode == 0


def test_our_own_fusion_has_no_findings(cli):
    result = cli("fuzz", "reference.fuse_reduction_epilogue", "--examples", 600, "--json")
    (target,) = result.json["targets"]
    assert (result.code, target["cases"], target["findings"], target["undecided"]) == (0, 600, [], {})
    assert target["verdicts"]["proved"] >= 300


def test_a_seed_gives_the_same_run_on_any_number_of_cores(cli):
    traits = varying("scale", "integer-type", "unit-extent", "batched")
    runs = [
        cli("fuzz", TVM, *traits, "--examples", 140, "--seed", 5, "--jobs", jobs, "--json") for jobs in (1, 2)
    ]
    a, b = (run.json["targets"][0] for run in runs)
    assert a["swept"]
    assert (a["verdicts"], a["traits"], a["findings"]) == (b["verdicts"], b["traits"], b["findings"])
    assert list(findings(runs[0])) == ["scale+integer-type"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("segfault", "SIGSEGV"),
        ("hang", "did not return"),
        ("glutton", "MemoryError"),
        ("quits", "SystemExit"),
    ],
)
def test_a_misbehaving_target_is_a_finding_and_the_run_goes_on(cli, passes, name, reason):
    limits = ("--examples", 8, "--timeout", "0.3s" if name == "hang" else "10s")
    result = cli(
        "fuzz",
        f"passes.py:{name}",
        "--form",
        "loops",
        "--trait",
        "relu",
        "--trait",
        "sizes",
        *limits,
        "--json",
    )
    ((cause, found),) = findings(result).items()
    assert (cause, found["verdict"], result.json["targets"][0]["cases"]) == ("relu", "crashed", 8)
    assert reason in found["detail"]


def test_what_a_target_prints_stays_out_of_the_json(tmp_path, passes):
    arguments = ["fuzz", "passes.py:noisy", "--form", "loops", "--trait", "relu", "--examples", "2", "--json"]
    run = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(run.stdout)["targets"][0]["verdicts"] == {"proved": 2}


def test_a_target_that_never_fires_has_shown_nothing(cli, passes):
    result = cli("fuzz", "passes.py:idle", "--form", "tir", "--examples", 5)
    assert (result.code, "never fired" in result.out) == (3, True)


def test_a_failing_base_is_reported_once(cli, passes):
    result = cli(
        "fuzz", "passes.py:always_wrong", "--form", "tir", "--examples", 500, "--json", "--exit-zero"
    )
    assert (result.code, list(findings(result)), result.json["targets"][0]["cases"]) == (0, [""], 1)


def test_a_strategy_without_traits_is_shrunk_by_hypothesis(cli, passes):
    result = cli("fuzz", TVM, "--strategy", "passes.py:untraited", "--examples", 30, "--seed", 1, "--json")
    before = Path(findings(result)["values"]["path"], "before.py").read_text()
    assert "T.max" in before
    assert "vb" not in before


def test_ctrl_c_loses_no_finding(tmp_path):
    process = subprocess.Popen(
        [*COMMAND, "fuzz", TVM, "--time", "5m", "--json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        # A suite that runs as a shell's background job would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (written := list(tmp_path.glob("reports/latest/findings/tvm*"))):
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    run = json.loads(process.communicate()[0])
    assert (process.returncode, run["interrupted"]) == (130, True)
    assert written[0] in {tmp_path / found["path"] for found in run["targets"][0]["findings"]}
