"""A run is green only if nothing was wrong, and red only if something was."""

import json
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import COMMAND, ROOT, eventually, is_gone, run_script, seeded
from hypothesis import given
from hypothesis import strategies as st

import fusionverify as fv
from fusionverify.adapters.loading import load_file
from fusionverify.campaign.drawing import draw, smallest
from fusionverify.findings.folders import read_finding

TARGETS = ROOT / "tests" / "awkward" / "targets.py"


def fuzz(name, *more):
    return ["fuzz", f"{TARGETS}:{name}", "--form", "graph", "--out", "out", "--seed", "1", *map(str, more)]


def only_finding():
    (folder,) = Path("out/findings").iterdir()
    return folder, read_finding(folder)


def test_a_stale_cache_is_reported_with_the_shortest_sequence(cli):
    few = ("--trait", "other-weights", "--examples", 2, "--jobs", 1)
    assert cli(*fuzz("stale_cache", *few)).code == 1
    folder, finding = only_finding()
    assert (finding.cause, finding.verdict, len(finding.earlier)) == (("earlier-calls",), "refuted", 1)
    assert finding.witness
    assert (
        cli("check", folder).code
        == cli("replay", folder, "--target", finding.target).code
        == run_script(folder / "repro.py").returncode
        == 1
    )
    cli("accept", "out", "--baseline", "known.toml")
    assert cli(*fuzz("stale_cache", *few, "--baseline", "known.toml")).code == 0


def test_a_flaky_rewrite_is_reported_as_such(cli):
    assert (
        cli(*fuzz("flaky", "--examples", 60, "--trait", "other-weights", "--trait", "free-widths")).code == 1
    )
    (folder,) = Path("out/findings").glob("*not-deterministic*")
    assert cli("check", folder).code == cli("replay", folder, "--target", f"{TARGETS}:flaky").code == 1


@pytest.mark.parametrize("name", ["segfaults_once", "is_killed_once", "runs_out_of_memory_once"])
def test_a_death_that_does_not_recur_is_a_finding(cli, name):
    assert cli(*fuzz(name, "--examples", 2, "--jobs", 1)).code == 1
    _, finding = only_finding()
    assert (finding.verdict, finding.cause) == ("crashed", ("not-deterministic",))


def test_a_run_that_is_mostly_undecided_is_not_green(cli):
    result = cli(*fuzz("mostly_unreadable", "--trait", "depth", "--examples", 5))
    assert (result.code, "more than half" in result.out) == (3, True)
    assert "Inconclusive" in Path("out/summary.md").read_text()


def test_an_error_of_ours_in_fetching_a_result_does_not_end_the_run(cli, monkeypatch):
    monkeypatch.setattr("fusionverify.trial.rewriter.Rewriter._recall", lambda *_: 1 / 0)
    result = cli("fuzz", "tvm.fuse_reduction_epilogue", "--examples", 40, "--seed", 1, "--jobs", 1, "--json")
    verdicts = result.json["targets"][0]["verdicts"]
    assert verdicts["unknown"] and sum(verdicts.values()) == 40


def test_every_case_of_a_quick_backend_is_run(cli):
    (target,) = cli("fuzz", "onnx.onnxruntime", "--trait", "layout", "--examples", 60, "--json").json[
        "targets"
    ]
    assert target["native_runs"] >= target["verdicts"]["proved"] > 30


@pytest.mark.parametrize("name", ["slow_first_call", "thread_pool"])
def test_a_right_rewrite_is_no_hang(cli, name):
    result = cli(*fuzz(name, "--examples", 3, "--timeout", "0.2s", "--jobs", 1, "--json"))
    assert (result.code, result.json["targets"][0]["verdicts"]["proved"] > 1) == (0, True)


def test_a_rewrite_that_cannot_be_imported_anew_is_told_of_the_fork(pytester, monkeypatch):
    monkeypatch.setattr("fusionverify.trial.sandbox.FIRST_CALL", 1.0)
    pooled = load_file(TARGETS).thread_pool
    pytester.makepyprojecttoml("[tool.fusionverify]\ntimeout = 0.2")
    monkeypatch.setattr("fusionverify.api.context.current", None)
    with pytest.raises(pytest.fail.Exception, match="likely cause is the fork"):
        fv.verify_rewrite(form="graph", examples=2)(lambda graph: pooled(graph))()


def test_the_tools_of_a_hung_rewrite_do_not_outlive_it(cli):
    assert cli(*fuzz("hanging_tool", "--trait", "depth", "--examples", 3, "--timeout", "0.2s")).code == 1
    assert only_finding()[1].reason == "hang"
    assert all(map(is_gone, map(int, Path("tools").read_text().split())))
    assert len(Path("tools").read_text().splitlines()) <= 4, "each hang costs a whole time limit"


def test_a_result_of_the_wrong_type_fails_its_repro(cli):
    assert (
        cli(*fuzz("wrong_type", "--examples", 1)).code
        == run_script(only_finding()[0] / "repro.py").returncode
        == 1
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_stale_report_and_no_process(cli, number):
    assert cli("fuzz", "reference.fuse_linear", "--examples", 2, "--out", "out").code == 0
    run = subprocess.Popen([*COMMAND, *fuzz("hanging_tool", "--trait", "depth", "--time", "10m")])
    eventually(lambda: Path("tools").exists() and Path("tools").read_text())
    run.send_signal(number)
    assert run.wait() == (130 if number == signal.SIGTERM else -number)
    tools = list(map(int, Path("tools").read_text().split()))
    eventually(lambda: all(map(is_gone, tools)))
    assert json.loads(Path("out/run.json").read_text())["interrupted"]
    if number == signal.SIGKILL:
        assert not [*Path("out").glob("*.md"), *Path("out").glob("*ml")]
    else:
        assert "Inconclusive" in Path("out/summary.md").read_text()
        assert ElementTree.parse("out/junit.xml").getroot().attrib["errors"] == "1"
        assert "skipped" not in ElementTree.parse("out/junit.xml").getroot().attrib


def test_a_shard_replays_what_it_has_stored(cli):
    for shard in ("1/2", "2/2"):
        arguments = fuzz(
            "wrong_when_deep",
            "--trait",
            "depth",
            "--trait",
            "batch",
            "--jobs",
            1,
            "--examples",
            12,
            "--shard",
            shard,
            "--corpus",
            shard[0],
        )
        assert cli(*arguments).code == cli(*arguments, "--examples", 1).code == 1


def test_a_replay_that_kills_its_lane_is_counted(cli, monkeypatch):
    arguments = fuzz("wrong_when_deep", "--corpus", "corpus", "--json")
    cli(*arguments, "--trait", "depth", "--examples", 4)
    monkeypatch.setenv("DEADLY", "1")
    (target,) = cli(*arguments, "--examples", 1).json["targets"]
    assert target["cases"] == 2 and "while it replayed" in next(iter(target["undecided"]))


def test_resuming_says_what_is_old_and_refuses_another_search(cli):
    Path("mine.py").write_text("import fusionverify as fv\nchains = fv.strategies.linear_chains()")
    arguments = ["fuzz", "reference.fuse_linear", "--examples", 3, "--resume"]
    assert "already finished" not in cli(*arguments).out
    assert "already finished" in cli(*arguments).out
    for more in (["--strict-ieee"], ["--strategy", "mine.py:chains"]):
        result = cli(*arguments, *more)
        assert (result.code, more[0] in result.err) == (2, True)
    assert Path("reports/latest/summary.md").exists()


def test_a_baseline_sees_a_large_result_change(cli, monkeypatch):
    Path("wide.py").write_text(
        "import numpy as np, fusionverify as fv\n"
        "chains = fv.strategies.from_traits(lambda _: fv.linear_chain([np.eye(400, dtype='f')] * 2), [])"
    )
    arguments = fuzz("wrong_when_wide", "--strategy", "wide.py:chains", "--examples", 1, "--json")
    monkeypatch.setenv("FAULT", "1")
    assert cli(*arguments).code == 1
    cli("accept", "out", "--baseline", "known.toml")
    assert cli(*arguments, "--baseline", "known.toml").code == 0
    monkeypatch.setenv("FAULT", "2")
    assert (
        cli(*arguments, "--baseline", "known.toml").json["targets"][0]["findings"][0]["status"] == "changed"
    )


def test_a_seed_draws_the_same_after_any_other_test():
    numbers = st.lists(st.integers(-(10**6), 10**6), max_size=4)
    first = draw(numbers, 7, 50)
    seeded(50)(given(numbers)(lambda value: None))()
    assert draw(numbers, 7, 50) == first != draw(numbers, 8, 50)
    assert smallest(numbers, 7, 50, lambda value: max(value, default=0) > 9) == [10]
