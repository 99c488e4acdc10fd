"""A gap in the layer numbers is an unknown function."""

import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import fusionverify as fv
from fusionverify.linear.facts import RANK_BOUND


def saved(path, names, widths, **more):
    random = np.random.default_rng(0)
    arrays = {}
    for name, (rows, columns) in zip(names, itertools.pairwise(widths), strict=True):
        arrays[f"{name}.weight"] = random.standard_normal((columns, rows), np.float32)
        arrays[f"{name}.bias"] = random.standard_normal(columns, np.float32)
    save_file(arrays | more, path)
    return arrays


@pytest.mark.parametrize("flags", [(), ("--activations", "relu"), ("--activations", "none,relu")])
def test_fuse_joins_only_one_side_and_keeps_the_numbers(cli, flags):
    before = saved("m.safetensors", ["net.0", "net.1", "net.3"], [4, 2, 4, 3])
    assert cli("fuse", "m.safetensors", "-o", "f.safetensors", *flags).code == 0
    after = load_file("f.safetensors")
    assert sorted(after) == ["net.0.bias", "net.0.weight", "net.3.bias", "net.3.weight"]
    assert np.allclose(after["net.0.weight"], before["net.1.weight"] @ before["net.0.weight"], atol=1e-6)
    assert np.array_equal(after["net.3.weight"], before["net.3.weight"])
    facts = fv.analyze("f.safetensors")
    assert facts.guaranteed("narrowest_cut") == 2
    assert facts.guaranteed("nonlinear") is (True if flags else None)


@pytest.mark.parametrize("name", ["fc{}", "linear_{}", "mlp.dense{}", "w{}", "layers.{}", "net.fcs.{}"])
def test_attributes_and_lists_say_nothing_of_activations(cli, name):
    before = saved("m.safetensors", [name.format(1), name.format(2)], [4, 2, 4])
    assert fv.analyze("m.safetensors").guaranteed(RANK_BOUND) is None
    assert "--activations" in cli("fuse", "m.safetensors", "-o", "f.safetensors").out
    assert load_file("f.safetensors").keys() == before.keys()
    assert cli("fuse", "m.safetensors", "-o", "f.safetensors", "--activations", "none").code == 0
    assert len(load_file("f.safetensors")) == 2


@pytest.mark.parametrize(
    ("names", "left"), [([0, 1], 1), (["net.0", "net.1"], 1), (["layers.0", "layers.1", "layers.3"], 2)]
)
def test_the_indices_of_a_sequential_do(cli, names, left):
    saved("m.safetensors", names, [4, 2, 4, 3][: len(names) + 1])
    assert cli("fuse", "m.safetensors", "-o", "f.safetensors").code == 0
    assert len(load_file("f.safetensors")) == 2 * left


def test_none_closes_the_gap(cli):
    saved("m.safetensors", [0, 1, 3], [4, 2, 4, 3])
    assert cli("fuse", "m.safetensors", "-o", "f.safetensors", "--activations", "none").code == 0
    assert sorted(load_file("f.safetensors")) == ["0.bias", "0.weight"]


@pytest.mark.parametrize(
    ("widths", "many_to_one", "surjective"),
    [([4, 2, 4, 4, 4], True, None), ([4, 4, 4, 2, 4], None, False), ([4, 3, 4, 1, 4], True, False)],
)
def test_only_what_holds_for_any_function_is_guaranteed(cli, widths, many_to_one, surjective):
    saved("m.safetensors", [0, 1, 3, 4], widths)
    result = cli("analyze", "m.safetensors", "--json")
    found = json.loads(result.out)
    sure = {name: fact["value"] for name, fact in found["facts"].items() if fact["level"] == "guaranteed"}
    assert result.code == 0
    assert (sure["narrowest_cut"], sure.get("many_to_one"), sure.get("surjective")) == (
        min(widths),
        many_to_one,
        surjective,
    )
    assert not sure.keys() & {RANK_BOUND, "linear", "affine", "nonlinear", "algebraic_kind"}
    assert "between 1.weight and 3.weight" in found["notes"][0]


@pytest.mark.parametrize("out", ["f.json", "f.npz"])
def test_a_gap_survives_a_file(cli, out):
    saved("m.safetensors", [0, 1, 3], [4, 2, 4, 3])
    assert cli("fuse", "m.safetensors", "-o", out).code == 0
    assert cli("fuse", out, "-o", "again.safetensors").code == 0
    fv.save(fv.fuse_linear(fv.load("m.safetensors")), "api.safetensors")
    for path in ("again.safetensors", "api.safetensors"):
        assert sorted(load_file(path)) == ["0.bias", "0.weight", "3.bias", "3.weight"]
        assert fv.analyze(path).guaranteed(RANK_BOUND) is None


def test_what_needs_the_function_is_refused(cli):
    saved("m.safetensors", [0, 1, 3], [4, 2, 4, 3])
    assert "cannot hold the unknown function" in cli("fuse", "m.safetensors", "-o", "f.onnx").err
    assert "cannot be run" in cli("analyze", "m.safetensors", "--measure").err


def test_a_norm_is_a_gap_and_is_never_dropped(cli):
    saved("m.safetensors", ["fc1", "fc2"], [4, 2, 4], **{"norm.weight": np.ones(2), "norm.bias": np.ones(2)})
    assert fv.analyze("m.safetensors").guaranteed("affine") is None
    assert "would lose it" in cli("fuse", "m.safetensors", "-o", "f.safetensors").err


@pytest.mark.parametrize(("part", "declared"), [("self_attn.q_proj", 2), ("q_proj", 2), ("fc", 0)])
def test_parts_of_different_blocks_are_no_chain(cli, part, declared):
    saved("m.safetensors", [f"layers.{k}.{part}" for k in range(3)], [4] * 4)
    result = cli("analyze", "m.safetensors")
    assert result.code == 2
    assert "not a chain" in result.err
    assert cli("analyze", "m.safetensors", "--activations", "relu").code == declared


@pytest.mark.parametrize(
    "layers",
    [
        ("dense/{}:0", "dense_1/{}:0"),
        ("dense/dense/{}:0", "dense_1/dense_1/{}:0"),
        ("params/Dense_0/{}", "params/Dense_1/{}"),
        ("Dense_9.{}", "Dense_10.{}"),
    ],
)
def test_keras_and_flax_kernels(cli, layers):
    first, second = np.arange(8.0).reshape(4, 2), np.arange(6.0).reshape(2, 3)
    kernels = [layer.format("kernel") for layer in layers]
    np.savez("m.npz", **{kernels[0]: first, kernels[1]: second, layers[1].format("bias"): np.ones(3)})
    facts = fv.analyze("m.npz")
    assert (facts.guaranteed("many_to_one"), facts.guaranteed(RANK_BOUND)) == (True, None)
    assert cli("fuse", "m.npz", "-o", "f.safetensors", "--activations", "none").code == 0
    assert np.array_equal(load_file("f.safetensors")[kernels[0]], first @ second)
