"""What the first release stored opens whole. The files in format-1 never change."""

import shutil
import tomllib
from pathlib import Path

import pytest

import fusionverify as fv

IDS = [
    "onnx.onnxruntime/norm-swapped",
    "tvm.fuse_reduction_epilogue/relu",
    "tvm.fuse_reduction_epilogue/second-addend",
]
TVM_RUN = (
    "fuzz",
    "tvm.fuse_reduction_epilogue",
    "--trait",
    "relu",
    "--trait",
    "second-addend",
    "--examples",
    4,
)
STORED = Path(__file__).parent / "format-1"


@pytest.fixture(autouse=True)
def copy(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def statuses(run):
    return {entry["id"]: entry["status"] for target in run["targets"] for entry in target["findings"]}


def test_findings_replay(cli):
    result = cli("replay", "run", "run-onnx", "--json")
    assert (result.code, sorted((line["name"], line["verdict"]) for line in result.lines)) == (
        1,
        [(each, "refuted") for each in IDS],
    )


def test_runs_merge_and_are_accepted_as_before(cli):
    merged = cli("report", "run", "run-onnx", "--out", "merged", "--json").json
    assert (sorted(statuses(merged)), sum(target["cases"] for target in merged["targets"])) == (IDS, 6)
    before = Path("baseline.toml").read_bytes()
    assert "0 accepted" in cli("accept", "merged", "--baseline", "baseline.toml").out
    assert Path("baseline.toml").read_bytes() == before


def test_a_run_resumes(cli):
    result = cli(*TVM_RUN, "--out", "run", "--resume", "--json")
    assert (result.code, sorted(statuses(result.json)), result.json["targets"][0]["cases"]) == (1, IDS[1:], 4)


def test_the_corpus_is_replayed(cli):
    result = cli(*TVM_RUN[:2], "--trait", "batched", "--examples", 1, "--corpus", "corpus", "--json")
    assert sorted(statuses(result.json)) == IDS[1:]


def test_the_baseline_holds(cli):
    result = cli(*TVM_RUN, "onnx.onnxruntime", "--baseline", "baseline.toml", "--json")
    assert (result.code, statuses(result.json)) == (0, dict.fromkeys(IDS, "known"))


def test_a_run_from_edits_replays_and_its_corpus_and_baseline_hold(cli):
    Path("passes.py").write_text(Path("passes.py").read_text().replace("import torch", ""))
    target = "passes.py:drop_second_activation"
    assert f"--target {target}" in cli("replay", "run-edits").err
    assert cli("replay", "run-edits", "--target", target, "--json").json["verdict"] == "refuted"
    assert cli("report", "run-edits", "--out", "merged").code == 0
    for stored, status in (
        (("--corpus", "corpus-edits"), "new"),
        (("--baseline", "baseline-bugs.toml"), "known"),
    ):
        result = cli("fuzz", target, "--from", "example.onnx", "--examples", 1, *stored, "--json")
        assert statuses(result.json) == {f"{target}/relu:operator": status}


def test_the_baseline_of_the_released_reports_opens(cli):
    result = cli(
        "fuzz", "onnx.onnxoptimizer", "--examples", 1, "--baseline", "reports-baseline.toml", "--json"
    )
    listed = [each["id"] for each in tomllib.loads(Path("reports-baseline.toml").read_text())["finding"]]
    assert statuses(result.json) == {
        each: "known" for each in listed if each.startswith("onnx.onnxoptimizer/")
    }


@pytest.mark.parametrize("suffix", ["json", "npz", "onnx", "py", "safetensors"])
def test_a_fused_model_keeps_its_rank(suffix):
    facts = fv.analyze(STORED / f"fused.{suffix}")
    assert (
        facts.guaranteed("structural_matrix_rank_upper_bound"),
        facts.guaranteed("source_linear_count"),
    ) == (2, 2)
