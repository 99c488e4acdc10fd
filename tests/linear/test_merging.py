"""Merging adapters and branches. The files under peft/ were written by peft 0.22 from tiny random models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fusionverify as fv
from fusionverify.adapters.checkpoints import open_checkpoint
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS

PEFT = Path(__file__).parent / "peft"


def changed(case, folder, **settings):
    config = shutil.copytree(case / "adapter", folder / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return config.parent


@pytest.mark.parametrize("case", sorted(PEFT.iterdir()), ids=lambda case: case.name)
def test_the_merge_is_that_of_peft(cli, case):
    assert cli("fuse", case / "base", "--adapter", case / "adapter", "-o", "out").code == 0
    ours, theirs = open_checkpoint(Path("out")), open_checkpoint(case / "merged")
    assert ours.shapes == theirs.shapes
    assert "update_rank_upper_bound" in ours.metadata["fusionverify.updates"]
    for name, values in theirs.items():
        assert ours[name].dtype == values.dtype
        a, b = ours[name].astype(float), values.astype(float)
        assert np.abs(a - b).max() <= 4 * FLOATS[values.dtype.name].unit * np.abs(b).max()
    assert cli("check", case / "base", case / "merged", "--adapter", case / "adapter").code == 0


@pytest.mark.parametrize("case", ["gpt2-float32", "llama-bfloat16"])
def test_a_wrong_scale_is_refuted(cli, tmp_path, case):
    base, wrong = PEFT / case / "base", changed(PEFT / case, tmp_path, lora_alpha=5)
    assert cli("fuse", base, "--adapter", wrong, "-o", "out.safetensors").code == 0
    result = cli("check", base, "out.safetensors", "--adapter", PEFT / case / "adapter")
    assert result.code == 1
    assert "witness" in result.out


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"use_dora": True}, "DoRA"), ({"peft_type": "LOHA"}, "LoHa"), ({"r": 5}, "gives it 5")],
)
def test_what_is_not_modelled_is_refused_by_name(cli, tmp_path, settings, cause):
    case = PEFT / "gpt2-float32"
    result = cli("fuse", case / "base", "--adapter", changed(case, tmp_path, **settings), "-o", "out")
    assert (result.code, cause in result.err, Path("out").exists()) == (2, True, False)


def test_an_input_is_never_overwritten(cli, tmp_path):
    case = shutil.copytree(PEFT / "gpt2-float32", tmp_path / "case")
    for out in ("base", "base/model.safetensors", "adapter/adapter_model.safetensors"):
        assert cli("fuse", case / "base", "--adapter", case / "adapter", "-o", case / out).code == 2


def branched(scale):
    parts, random = Assembly(), np.random.default_rng(0)
    x = parts.input("x", (2, 6), "float32")
    w, a, b = (parts.constant("W", random.normal(size=s), "float32") for s in ((6, 5), (6, 2), (2, 5)))
    low = parts.node("matmul", parts.node("matmul", x, a), b)
    update = parts.node("mul", low, parts.constant("s", scale, "float32"))
    return parts.graph(parts.node("add", parts.node("matmul", x, w), update, name="y"))


def test_a_branch_is_merged_and_only_the_update_is_bounded():
    merged = fv.fuse_linear(branched(0.3))
    (origin,) = merged.origins().values()
    assert (origin.update_rank_upper_bound, origin.structural_rank_upper_bound) == (2, 5)
    assert fv.check(branched(0.3), merged).verdict == "proved"
    assert fv.check(branched(0.6), merged).verdict == "refuted"


@pytest.mark.parametrize("suffix", [".json", ".onnx"])
def test_fuse_merges_the_branch_of_a_file(cli, suffix):
    if suffix == ".onnx":
        pytest.importorskip("onnx")
    fv.save(branched(0.3), f"in{suffix}")
    result = cli("fuse", f"in{suffix}", "-o", f"out{suffix}")
    assert result.code == 0, result
    assert [each.update_rank_upper_bound for each in fv.load(f"out{suffix}").origins().values()] == [2]
