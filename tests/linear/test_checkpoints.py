"""Checkpoints without a graph: their files, their attention heads, and SVD factors."""

import json
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import fusionverify as fv
from fusionverify.adapters.checkpoints import open_checkpoint
from fusionverify.ir.errors import UsageError
from fusionverify.linear.checkpoints import stored_chains
from fusionverify.linear.facts import RANK_BOUND

# Four heads of width 2 in a model of width 8, each as `x @ W`.
Q, K, V = np.random.default_rng(0).standard_normal((3, 4, 8, 2))
OUT = np.random.default_rng(1).standard_normal((4, 2, 8))
HEADS = {"num_attention_heads": 4}


def rows(*heads):
    return np.hstack(heads).T


def separate(prefix, names, shared=4):
    matrices = rows(*Q), rows(*K[:shared]), rows(*V[:shared]), np.vstack(OUT).T
    return {f"{prefix}.{name}.weight": m for name, m in zip(names.split(), matrices, strict=True)}


def fused(names, matrix):
    return dict(zip((f"h.0.attn.{n}.weight" for n in names.split()), (matrix, np.vstack(OUT).T), strict=True))


def write(folder, arrays, config=None):
    save_file({name: np.ascontiguousarray(m) for name, m in arrays.items()}, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config), "utf-8-sig")
    return folder


LLAMA = "q_proj k_proj v_proj o_proj"
NEOX = fused("query_key_value dense", rows(*(m[h] for h in range(4) for m in (Q, K, V))))
MODELS = {
    "bert": (separate("layer.0.attention", "self.query self.key self.value output.dense"), HEADS, 4),
    "vit": (separate("attention", "attention.query attention.key attention.value output.dense"), HEADS, 4),
    "distilbert": (separate("attention", "q_lin k_lin v_lin out_lin"), {"n_heads": 4}, 4),
    "llama": (separate("self_attn", LLAMA, 2), HEADS | {"num_key_value_heads": 2, "head_dim": 2}, 2),
    "t5": (separate("encoder.block.0.SelfAttention", "q k v o"), {"num_heads": 4, "d_kv": 2}, 4),
    "bart": (
        separate("model.decoder.layers.0.encoder_attn", "q_proj k_proj v_proj out_proj"),
        {"encoder_attention_heads": 2, "decoder_attention_heads": 4},
        4,
    ),
    "clip": (separate("vision_model.attn", LLAMA), {"text_config": {"n_head": 2}, "vision_config": HEADS}, 4),
    "gpt2": ({n: m.T for n, m in fused("c_attn c_proj", rows(*Q, *K, *V)).items()}, {"n_head": 4}, 4),
    "bigcode": (fused("c_attn c_proj", rows(*Q, K[0], V[0])), {"n_head": 4, "multi_query": True}, 1),
    "neox": (NEOX, HEADS | {"model_type": "gpt_neox"}, 4),
    "phi3": (fused("qkv_proj o_proj", rows(*Q, *K[:2], *V[:2])), HEADS | {"num_key_value_heads": 2}, 2),
    "flax": (
        {n.replace("weight", "kernel").replace(".", "/"): m.T for n, m in separate("attn", LLAMA).items()},
        HEADS,
        4,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_head_has_its_own_matrices(tmp_path, name):
    arrays, config, shared = MODELS[name]
    chains = list(stored_chains(write(tmp_path, arrays, config))[0])
    expected = [Q[h] @ K[h * shared // 4].T for h in range(4)] + [
        V[h * shared // 4] @ OUT[h] for h in range(4)
    ]
    assert [chain.kind for chain in chains] == ["query-key"] * 4 + ["value-output"] * 4
    assert np.allclose([np.matmul(*chain.matrices) for chain in chains], expected)


def test_linked_shards_in_bfloat16(cli, tmp_path):
    arrays, where = separate("attn", LLAMA), {}
    (folder := tmp_path / "snapshot").mkdir()
    for k, (name, matrix) in enumerate(arrays.items()):
        save_file({name: np.ascontiguousarray(matrix, ml_dtypes.bfloat16)}, tmp_path / f"blob{k}")
        where[name] = f"model-{k}.safetensors"
        (folder / where[name]).symlink_to(tmp_path / f"blob{k}")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    (folder / "config.json").write_text(json.dumps(HEADS | {"model_type": "llama", "limit": float("inf")}))
    result = cli("analyze", folder, "--json")
    assert result.code == 0
    assert [chain["bottleneck"] for chain in json.loads(result.out)["chains"]] == [2] * 8
    assert fv.analyze(folder).guaranteed(f"attn, head 3/{RANK_BOUND}") == 2
    assert "is not one chain" in cli("fuse", folder, "-o", "f.npz").err
    (tmp_path / "blob1").unlink()
    assert "the shard model-1.safetensors is missing" in cli("analyze", folder).err


@pytest.mark.parametrize(
    ("arrays", "config", "cause"),
    [
        (separate("attn", LLAMA), None, "there is none beside the weights"),
        (separate("attn", LLAMA), {"num_attention_heads": 3}, "do not fit the 3 heads"),
        (separate("attn", LLAMA), {"num_heads": [2, 4]}, "not one positive number"),
        (NEOX, HEADS | {"model_type": "falcon"}, "not known for the model type 'falcon'"),
        ({n: m.astype(np.int8) for n, m in separate("attn", LLAMA).items()}, HEADS, "quantised to int8"),
        ({"U": np.ones((4, 2)), "S": np.ones(3), "Vh": np.ones((2, 4))}, None, "do not multiply"),
    ],
)
def test_nothing_is_guessed(tmp_path, arrays, config, cause):
    with pytest.raises(UsageError, match=cause):
        fv.analyze(write(tmp_path, arrays, config))


@pytest.mark.parametrize(
    "config", [{}, {"model_type": "new"}, {"model_type": "llama", "auto_map": {"a": "b"}}]
)
def test_a_layout_that_no_test_holds_is_not_guaranteed(cli, tmp_path, config):
    folder = write(tmp_path, separate("attn", LLAMA), HEADS | config)
    assert fv.analyze(folder)[f"attn, head 0/{RANK_BOUND}"][:2] == (2, "possible")
    found = cli("analyze", folder, "--json").json
    assert {fact["level"] for fact in found["facts"].values()} == {"possible", "observed"}
    assert any("guess" in note for note in found["notes"])


def test_a_missing_shard_is_named_without_an_index(cli, tmp_path):
    write(tmp_path, separate("attn", LLAMA), HEADS)
    shard = (tmp_path / "model.safetensors").rename(tmp_path / "model-00001-of-00002.safetensors")
    for path in (tmp_path, shard):
        assert "model-00002-of-00002.safetensors is missing" in cli("analyze", path).out
    save_file({"W1": np.eye(2), "W2": np.eye(2)}, shard)
    result = cli("fuse", shard, "-o", "f.npz")
    assert (result.code, "model-00002-of-00002.safetensors is missing" in result.err) == (2, True)


def test_a_note_names_what_was_not_read(tmp_path):
    arrays = separate("0.attn", LLAMA) | separate("1.attn", LLAMA, 3) | {"2.attn.kv_a_proj.weight": np.eye(2)}
    notes = "\n".join(fv.analyze(write(tmp_path, arrays, HEADS)).notes)
    assert "1.attn is not read" in notes
    assert "2.attn.kv_a_proj.weight is not read" in notes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("model.safetensors", "", "truncated"),
        ("model.safetensors.index.json", "{}", "weight_map"),
        ("model.pt", "", "truncated" if find_spec("torch") else r"\[torch\]"),
        ("notes.txt", "", "holds no weights"),
    ],
)
def test_a_bad_folder_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        open_checkpoint(tmp_path)


W = Q[0] @ OUT[0][:, :5]
U, S, VH = np.linalg.svd(W)


@pytest.mark.parametrize(
    "arrays",
    [
        {"U": U[:, :2], "S": S[:2], "Vh": VH[:2]},
        {"u": U, "s": S, "vt": VH},
        {"U": U[:, :2], "S": S[:2], "V": VH[:2].T},
        {"fc.U": U[:, :2], "fc.Sigma": np.diag(S[:2]), "fc.V": VH[:2]},
        {"U": U[:, :2] * S[:2], "V": VH[:2]},
        {"V.weight": (U[:, :2] * S[:2]).T, "U.weight": VH[:2].T},
    ],
)
def test_factors_fuse_to_their_matrix(cli, tmp_path, arrays):
    assert cli("fuse", write(tmp_path, arrays) / "model.safetensors", "-o", "f.safetensors").code == 0
    assert np.allclose(load_file("f.safetensors")["W1"], W)


def test_each_factored_layer_is_a_chain(tmp_path):
    arrays = {f"fc{k}.{n}": m for k in (1, 2) for n, m in (("U", U[:, :k]), ("S", S[:k]), ("Vt", VH[:k]))}
    facts = fv.analyze(write(tmp_path, arrays))
    assert [facts.guaranteed(f"fc{k}/{RANK_BOUND}") for k in (1, 2)] == [1, 2]
    assert np.allclose(facts["fc2/singular_values"].value, S[:2])


def test_a_missing_file(cli):
    assert cli("analyze", "absent.pt").err.startswith("error: absent.pt: No such file")
