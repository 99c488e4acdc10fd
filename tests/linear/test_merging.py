"""Merging adapters and branches. The files under peft/ were written by peft 0.22 from tiny random models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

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


def rewrite(folder, change):
    checkpoint = open_checkpoint(folder)
    save_file(change(dict(checkpoint)), checkpoint.path)


def own_model(folder, weight, down, up, name="fc", config=None, **settings):
    """One layer and its adapter, at a scale of 1. Returns the arguments that name them."""
    base, adapter = folder / "base", folder / "adapter"
    base.mkdir()
    adapter.mkdir()
    save_file({f"{name}.weight": weight}, base / "model.safetensors")
    if config:
        (base / "config.json").write_text(json.dumps(config))
    sides = ("embedding_A", "embedding_B") if "embed" in name else ("A.weight", "B.weight")
    factors = {f"base_model.model.{name}.lora_{side}": m for side, m in zip(sides, (down, up), strict=True)}
    save_file(factors, adapter / "adapter_model.safetensors")
    settings |= {"peft_type": "LORA", "r": len(down), "lora_alpha": len(down)}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    return base, "--adapter", adapter


@pytest.mark.parametrize(("size", "cause"), [(1e-6, "rounds away 100%"), (1e6, "would overflow float16")])
def test_an_update_that_the_type_cannot_hold_is_refused(cli, tmp_path, size, cause):
    given = own_model(tmp_path, np.ones((3, 4), np.float16), np.ones((1, 4)), np.full((3, 1), size))
    result = cli("fuse", *given, "-o", "out")
    assert (result.code, cause in result.err, Path("out").exists()) == (2, True, False)
    assert cli("check", given[0], *given).code != 0


def test_an_adapter_is_merged_once_even_with_another_between(cli, tmp_path):
    case = PEFT / "gpt2-float32"
    other = changed(case, tmp_path, lora_alpha=0.5)
    assert cli("fuse", case / "base", "--adapter", other, "-o", "once").code == 0
    assert cli("fuse", "once", "--adapter", case / "adapter", "-o", "both").code == 0
    for model in ("once", "both"):
        result = cli("fuse", model, "--adapter", other, "-o", "twice")
        assert (result.code, "already merged" in result.err, Path("twice").exists()) == (2, True, False)


@pytest.mark.parametrize("size", [0.03, 0.1])
def test_a_merge_without_our_record_is_recognised(cli, tmp_path, size):
    random = np.random.default_rng(0)
    weight, down, up = (
        random.normal(0, s, shape) for s, shape in ((0.02, (64, 96)), (size, (4, 96)), (0.1, (64, 4)))
    )
    given = own_model(tmp_path, weight, down, up)
    assert cli("fuse", *given, "-o", "once").code == 0
    rewrite(given[0], lambda _: {"fc.weight": weight + up @ down})
    assert "already merged" in cli("fuse", *given, "-o", "twice").err


def test_a_merge_that_lists_no_adapters_is_recognised(cli, tmp_path):
    given = own_model(tmp_path, np.eye(3, 4), np.ones((1, 4)), np.full((3, 1), 0.01))
    record = json.dumps({"fc.weight": {"update_rank_upper_bound": 1, "scale": 1.0}})
    save_file({"fc.weight": np.eye(3, 4)}, given[0] / "model.safetensors", {"fusionverify.updates": record})
    assert "already merged" in cli("fuse", *given, "-o", "twice").err


def test_the_files_of_the_model_are_copied_and_no_others(cli, tmp_path):
    base = shutil.copytree(PEFT / "gpt2-float32" / "base", tmp_path / "base")
    kept = {
        "vocab.json",
        "merges.txt",
        "spiece.model",
        "LICENSE",
        "tokenizer_config.json",
        "own.py",
        "helper.py",
    }
    kept |= {"1_Pooling/config.json", "2_Dense/model.safetensors", "additional_chat_templates/tools.jinja"}
    left = {".env", "credentials.json", "token.txt", "train.py", "trainer_state.json", "pytorch_model.bin"}
    left |= {".git/config", "onnx/config.json", "checkpoint-5/model.safetensors", "1_Pooling/.env"}
    for name in kept | left:
        (base / name).parent.mkdir(exist_ok=True)
        (base / name).write_text("from .helper import split\n")
    (base / "tokenizer_config.json").write_text(
        json.dumps({"auto_map": {"AutoTokenizer": ["own.Words", None]}})
    )
    result = cli("fuse", base, "--adapter", PEFT / "gpt2-float32" / "adapter", "-o", "out")
    written = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert written == kept | {"config.json", "model.safetensors"}
    assert "credentials.json" in result.out


@pytest.mark.parametrize(
    ("name", "config", "settings", "cause"),
    [
        ("embed_tokens", {}, {}, "may be tied"),
        ("embed_tokens", {"tie_word_embeddings": True}, {}, "may be tied"),
        ("embed_tokens", {"tie_word_embeddings": False}, {}, None),
        ("embed_tokens", {}, {"task_type": "FEATURE_EXTRACTION"}, None),
        ("query", {}, {"fan_in_fan_out": True}, "which way the square"),
        ("query", {}, {}, None),
    ],
)
def test_a_model_that_is_not_known_is_merged_only_where_its_names_suffice(
    cli, tmp_path, name, config, settings, cause
):
    down, up = np.arange(4.0)[None], np.ones((4, 1))
    given = own_model(tmp_path, np.eye(4), down, up, name, {"model_type": "own", **config}, **settings)
    result = cli("fuse", *given, "-o", "out")
    if cause:
        assert (result.code, cause in result.err, "transformers" in result.err) == (2, True, True)
    else:
        update = (up @ down).T if "embed" in name else up @ down
        assert np.array_equal(open_checkpoint(Path("out"))[f"{name}.weight"], np.eye(4) + update)


def test_a_new_head_sets_the_number_of_labels(cli, tmp_path):
    case = PEFT / "llama-float32"
    adapter = changed(case, tmp_path, task_type="SEQ_CLS", auto_mapping=None, modules_to_save=["score"])
    head = {"base_model.model.score.weight": np.ones((3, 8), np.float32)}
    rewrite(adapter, lambda tensors: {k: v for k, v in tensors.items() if "lm_head" not in k} | head)
    assert cli("fuse", case / "base", "--adapter", adapter, "-o", "out").code == 0
    assert len(open_checkpoint(Path("out")).config["id2label"]) == 3
    rewrite(Path("out"), lambda tensors: {k: v for k, v in tensors.items() if "lm_head" not in k})
    assert cli("check", case / "base", "out", "--adapter", adapter).code == 0


def test_a_merge_that_lacks_a_layer_or_has_another_config_does_not_pass(cli):
    case = PEFT / "llama-float32"
    assert cli("fuse", case / "base", "--adapter", case / "adapter", "-o", "out").code == 0
    config = Path("out/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"}))
    result = cli("check", case / "base", "out", "--adapter", case / "adapter")
    assert (result.code, "hidden_act" in result.out) == (3, True)
    rewrite(Path("out"), lambda tensors: {k: v for k, v in tensors.items() if "k_proj" not in k})
    assert cli("check", case / "base", "out", "--adapter", case / "adapter").code == 1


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
