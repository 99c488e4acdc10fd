import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import COMMAND, PAIRS, PLAIN, ROOT, varying

from fusionverify.findings.baseline import Baseline
from fusionverify.ir.errors import UsageError

PASS = """
import os, tvm
import fusionverify as fv

def fuse(mod):
    text, night = mod.script(), os.environ.get("NIGHT")
    schedule = tvm.s_tir.Schedule(mod)
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    if night == "3" and ("vb" in text or "T.max" in text):
        return tvm.script.from_source(schedule.mod.script().replace("vj] + A", "vj] - A"))
    return schedule.mod
"""
TRAITS = varying("relu", "batched", "second-consumer", "unit-extent", "square")
FUZZ = ["fuzz", "my.py:fuse", "--form", "tir", *TRAITS]


@pytest.fixture(autouse=True)
def my_pass(tmp_path):
    (tmp_path / "my.py").write_text(PASS)


def statuses(run):
    return {"+".join(found["cause"]): found["status"] for found in run["targets"][0]["findings"]}


def test_three_nights(cli, monkeypatch, tmp_path):
    def night(number, *more):
        monkeypatch.setenv("NIGHT", str(number))
        return cli(
            *FUZZ, "--examples", 12, "--seed", number, "--corpus", "corpus", "--out", number, "--json", *more
        )

    first = night(1)
    assert (first.code, statuses(first.json)) == (
        1,
        dict.fromkeys(["relu", "second-consumer"], "new"),
    )
    assert cli("accept", 1, "--baseline", "known.toml").code == 0
    baseline = tmp_path / "known.toml"
    edited = baseline.read_text().replace('note = ""', 'note = "reported"  # keep me', 1)
    baseline.write_text(edited, "utf-8-sig", newline="\r\n")
    second = night(2, "--baseline", baseline)
    assert (second.code, set(statuses(second.json).values())) == (0, {"known"})
    third = night(3, "--baseline", baseline)
    assert third.code == 1
    assert statuses(third.json) == {
        "batched": "new",
        "relu": "changed",
        "second-consumer": "known",
    }
    cli("accept", 3, "--baseline", baseline)
    assert b'note = "reported"  # keep me\r\n' in baseline.read_bytes()
    assert night(3, "--baseline", baseline).code == 0
    explored = json.loads((tmp_path / "corpus" / "explored.json").read_text())["targets"]["my.py:fuse"]
    assert explored["cases"] >= 48
    assert json.loads((tmp_path / "3" / "state.json").read_text())["favoured"]["my.py:fuse"]


def test_a_finding_that_no_longer_reproduces_is_fixed(cli, tmp_path):
    cli(*FUZZ, "--examples", 8, "--out", "old")
    cli("accept", "old", "--baseline", "known.toml")
    (tmp_path / "my.py").write_text("from fusionverify import fuse_reduction_epilogue as fuse")
    result = cli(*FUZZ, "--examples", 8, "--baseline", "known.toml", "--out", "new", "--json")
    assert (result.code, set(statuses(result.json).values())) == (0, {"fixed"})
    cli("accept", "new", "--baseline", "known.toml", "--prune")
    assert Baseline(tmp_path / "known.toml").known == {}


def test_the_plugin_honours_the_baseline(pytester, cli):
    pytester.makepyfile(
        test_it="""
import fusionverify as fv

@fv.verify_rewrite(fv.strategies.linear_chains(), form="graph", examples=1)
def test_it(graph):
    return graph.with_weights({"b2": graph.weights["b2"] + 1})
"""
    )
    pytester.runpytest_subprocess(
        pytester.path, PLAIN, f"--fusionverify-report={pytester.path}/out"
    ).assert_outcomes(failed=1)
    cli("accept", pytester.path / "out", "--baseline", pytester.path / "known.toml")
    pytester.runpytest_subprocess(
        pytester.path, PLAIN, f"--fusionverify-baseline={pytester.path}/known.toml"
    ).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n[[finding]\n", "line 2"),
        ('[[finding]]\nid = "a/b"\nnotes = ""', r"finding 1 \(a/b\).*unknown field `notes`"),
        ('[[finding]]\nid = "a/b"\n[[finding]]\nid = "a/b"', "listed twice"),
        ('[[finding]]\nid = "a/b"\nprogram = "{"', "`program`: not valid JSON"),
        ("format = 7", "has format 7"),
    ],
)
def test_a_mistake_in_a_baseline_names_its_line_or_key(tmp_path, text, message):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        Baseline(tmp_path / "known.toml")


@pytest.mark.parametrize("text", ["", "# nothing yet", '[[finding]]\nid = "my.py:fuse/relu"'])
def test_a_baseline_started_by_hand(cli, tmp_path, text):
    (tmp_path / "known.toml").write_text(text)
    arguments = [*FUZZ[:4], "--trait", "relu", "--examples", 2, "--baseline", "known.toml"]
    assert cli(*arguments).code == (0 if "relu" in text else 1)
    cli("accept", "reports/latest", "--baseline", "known.toml")
    assert cli(*arguments).code == 0


def test_shards_do_not_overlap_and_merge_without_duplicates(cli, tmp_path):
    (tmp_path / "log.py").write_text(
        "import os\ndef fuse(program):\n    open(os.environ['LOG'], 'a').write(f'{hash(str(program))}\\n')"
    )
    for shard in "12":
        cli(*FUZZ, "--examples", 12, "--shard", f"{shard}/2", "--out", f"shards/{shard}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LOG", f"log{shard}")
            cli(
                "fuzz",
                "log.py:fuse",
                "--form",
                "loops",
                "--trait",
                "relu",
                "--trait",
                "clip",
                "--trait",
                "broadcast-bias",
                "--examples",
                120,
                "--seed",
                1,
                "--shard",
                f"{shard}/2",
            )
    first, second = (set((tmp_path / f"log{shard}").read_text().split()) for shard in "12")
    assert (len(first | second), first & second) == (2 * 4 * 5, set())
    merged = cli("report", "shards", "shards/1", "--out", "merged", "--json").json
    assert (merged["targets"][0]["cases"], list(statuses(merged))) == (
        24,
        ["relu", "second-consumer"],
    )
    assert len(list(tmp_path.glob("merged/findings/*/repro.py"))) == 2


def wait_for(process, found):
    while not found():
        assert process.poll() is None
        time.sleep(0.05)


def essentials(run):
    return [
        (target["cases"], target["verdicts"], target["traits"], statuses(run)) for target in run["targets"]
    ]


def test_a_killed_run_resumes_and_no_other_run_gets_in(cli, tmp_path):
    arguments = [*FUZZ, "--examples", "90", "--json", "--out"]
    process = subprocess.Popen([*COMMAND, *arguments, "out", "--seed", "3"], cwd=tmp_path)
    wait_for(process, lambda: list(tmp_path.glob("out/findings/my*")))
    process.send_signal(signal.SIGSTOP)
    assert "another run is using" in cli(*arguments, "out").err
    process.kill()
    process.wait()
    assert cli("replay", "out", "--target", "my.py:fuse").code == 1
    assert "--examples" in cli(*FUZZ, "--examples", 7, "--out", "out", "--resume").err
    assert essentials(cli(*arguments, "out", "--resume").json) == essentials(
        cli(*arguments, "whole", "--seed", 3).json
    )


def test_a_full_disk_leaves_no_half_finding(cli, tmp_path):
    limited = [
        "bash",
        "-c",
        'ulimit -f 8; exec "$@"',
        "-",
        *COMMAND,
        *FUZZ,
        "--examples",
        "8",
        "--out",
        "out",
    ]
    run = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, "cannot write" in run.stderr, list(tmp_path.glob("out/findings/*"))) == (
        2,
        True,
        [],
    )
    assert len(statuses(cli(*FUZZ, "--examples", 8, "--out", "out", "--resume", "--json").json)) == 2


def test_the_commands_of_the_workflow(tmp_path):
    workflow = yaml.safe_load((ROOT / ".github" / "workflows" / "nightly.yml").read_text())
    scripts = {
        step["name"]: step["run"]
        for job in workflow["jobs"].values()
        for step in job["steps"]
        if "name" in step
    }
    small = {
        "TARGETS": "tvm.rfactor",
        "BUDGET": "6s",
        "BASELINE": str(ROOT / workflow["env"]["BASELINE"]),
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, **small, "PATH": path, "SHARD": "1", "SHARDS": "4", "GITHUB_STEP_SUMMARY": "summary"}
    fuzzed = subprocess.run(["bash", "-ec", scripts["Fuzz"]], cwd=tmp_path, env=env)
    assert fuzzed.returncode in (0, 3), "a slow machine may decide nothing, but nothing may be new"
    further = {**env, "TARGETS": "reference.fuse_linear --examples 8"}
    subprocess.run(["bash", "-ec", scripts["Search further"]], cwd=tmp_path, env=further, check=True)
    subprocess.run(["bash", "-ec", scripts["Merge"]], cwd=tmp_path, env=env, check=True)
    summary = (tmp_path / "summary").read_text()
    assert "tvm.rfactor" in summary and "reference.fuse_linear" in summary


def test_check_and_analyze_write_reports_too(cli, tmp_path):
    assert cli("check", PAIRS / "epilogue" / "abs", PAIRS / "epilogue" / "bias", "--out", "checked").code == 1
    assert "check/abs" in (tmp_path / "checked" / "report.html").read_text()
    assert cli("analyze", "--dims", "4,2,4", "--out", "analyzed").code == 0
    assert "many_to_one" in (tmp_path / "analyzed" / "report.html").read_text()


def test_the_workflow_has_time_limits_and_fetches_only_the_shards():
    jobs = yaml.safe_load((ROOT / ".github" / "workflows" / "nightly.yml").read_text())["jobs"].values()
    assert all("timeout-minutes" in job for job in jobs)
    assert [
        s["with"]["pattern"] for job in jobs for s in job["steps"] if "download" in s.get("uses", "")
    ] == ["shard-*"]
