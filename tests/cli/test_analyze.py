import json

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, run_script, sides
from msgspec.structs import replace
from safetensors.numpy import save_file

import fusionverify as fv
from fusionverify.judge.effort import Effort
from fusionverify.linear import limits
from fusionverify.linear.checks import check_facts
from fusionverify.linear.checks.fused import check_fused

EXAMPLE = json.loads((ROOT / "tests" / "linear-example.json").read_text())
EXPECTED = EXAMPLE["expected"]
ARRAYS = {name: np.array(EXAMPLE[name], np.float32) for name in ("W1", "b1", "W2", "b2")}
TORCH = {
    f"net.{n}.{role}": ARRAYS[f"{letter}{k}"].T.copy()
    for k, n in ((1, 9), (2, 10))
    for letter, role in (("W", "weight"), ("b", "bias"))
}
SAVERS = {
    "plain.npz": lambda path: np.savez(path, **ARRAYS),
    "as-typed.npz": lambda path: np.savez_compressed(path, **{name: EXAMPLE[name] for name in ARRAYS}),
    "big-endian.npz": lambda path: np.savez(
        path, **{k: np.asfortranarray(v.astype(">f4")) for k, v in ARRAYS.items()}
    ),
    "torch.safetensors": lambda path: save_file(TORCH, path),
    "bfloat16.safetensors": lambda path: save_file(
        {k: v.astype(ml_dtypes.bfloat16) for k, v in TORCH.items()}, path
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_the_worked_example(cli, name):
    SAVERS[name](name)
    np.save("x.npy", EXAMPLE["x"])
    result = cli("analyze", name, "--inputs", "x.npy", "--json")
    found, facts = result.json, result.json["facts"]
    assert result.code == 0
    assert found["fused"] == {key: EXPECTED[key] for key in ("W_fused", "b_fused")}
    assert list(found["layers"].values()) == [EXPECTED["middle"], EXPECTED["output"]]
    assert found["costs"]["before"]["parameters"] == EXPECTED["parameter_count_before"]
    for level in ("guaranteed", "observed"):
        for key, value in EXPECTED[level].items():
            assert (facts[key]["value"], facts[key]["level"]) == (pytest.approx(value, abs=1e-4), level)
    basis, vector = (
        np.array(facts["null_space_basis"]["value"]),
        np.array(EXPECTED["a_vector_in_the_null_space"]),
    )
    assert basis.T @ basis @ vector == pytest.approx(vector, abs=1e-5)
    assert {"numeric", "null-space", "z3-derivation", "z3-certificate", "z3-minors", "tightness"} <= {
        c["name"] for c in found["checks"]
    }
    assert "plain chain is assumed" in found["notes"][0]


def test_the_answer_comes_first(cli):
    lines = cli("analyze", "--dims", "4,2,4").out.splitlines()
    count = len(cli("analyze", "--dims", "4,2,4", "--json").json["checks"])
    assert lines[0] == f"4 → 2 → 4 has rank 2 at most; two input directions are lost; {count} checks passed"
    assert len(lines) <= 4
    verbose = cli("analyze", "--dims", "4,2,4", "--verbose").out
    assert "potentially_bijective" in verbose and verbose.count("there are no weights") == 1
    assert cli("fuse", "--dims", "4,2,4", "-o", "fused.npz").out.splitlines()[0] == lines[0]


def test_what_is_left_out_is_listed(cli, monkeypatch):
    monkeypatch.setattr(limits, "_MOST_FUSING", 1)
    monkeypatch.setattr(limits, "_MOST_OBSERVING", 1)
    np.savez("plain.npz", **ARRAYS)
    result, full = cli("analyze", "plain.npz", "--json"), cli("analyze", "plain.npz", "--json", "--thorough")
    left_out = {check["name"] for check in result.json["undecided"]}
    assert (result.code, left_out) == (0, {"fusion", "observed-rank", "null-space", "unreachable-output"})
    assert not full.json["undecided"] and result.json["costs"] == full.json["costs"]
    assert "undecided fusion: left out" in cli("analyze", "plain.npz").out


def test_out_of_time_the_guarantee_is_still_given(cli):
    result = cli("analyze", "--dims", "64,8,64", "--timeout", "0.001ms", "--out", "report")
    assert result.code == 3 and result.out.startswith("64 → 8 → 64 has rank 8 at most")
    assert "the time limit ran out" in result.out
    assert cli("analyze", "--dims", "4,2,4", "--timeout", "soon").code == 2


def test_a_long_chain_of_rotations(cli):
    random = np.random.default_rng(0)
    graph = fv.linear_chain([np.linalg.qr(random.standard_normal((8, 8), np.float32))[0] for _ in range(400)])
    fv.save(graph, "long.npz")
    result, fused = cli("analyze", "long.npz", "--json"), fv.fuse_linear(graph)
    assert (result.code, result.json["undecided"]) == (0, [])
    assert result.json["facts"]["singular_values"]["value"] == pytest.approx([1] * 8, abs=1e-4)
    assert fv.analyze(fused)["matrix_rank"].value == 8


def test_a_wrong_product_of_many_layers_does_not_pass():
    random = np.random.default_rng(0)
    graph = fv.linear_chain([np.linalg.qr(random.standard_normal((2, 2), np.float32))[0] for _ in range(9)])
    fused = fv.fuse_linear(graph)
    wrong = fused.with_weights({"W_fused": fused.weights["W_fused"] * np.float32(1.01)})
    assert [check_fused(graph, each, Effort()).passed for each in (fused, wrong)] == [True, False]


@pytest.mark.parametrize("width", [100, 400])
def test_false_facts_about_a_wide_chain_fail(width):
    random = np.random.default_rng(0)
    graph = fv.linear_chain(
        [random.standard_normal(shape) for shape in ((width, width - 1), (width - 1, width))]
    )
    true = fv.analyze(graph)
    lies = {"matrix_rank": fv.Fact(7, "observed"), "narrowest_cut": fv.Fact(width - 2, "guaranteed")}
    failed = [
        {check.name for check in check_facts(graph, facts, Effort()) if check.passed is False}
        for facts in (true, fv.Analysis({**true, **lies}))
    ]
    assert not failed[0] and failed[1] >= {"observed-rank", "guarantees", "unreachable-output"}


@pytest.mark.parametrize("name", ["zero.npz", "zero.json", "zero.onnx"])
@pytest.mark.parametrize("widths", [(4, 0, 4), (0, 2, 4), (4, 2, 0)])
def test_a_width_of_zero(cli, name, widths):
    weights = {"W1": np.ones(widths[:2], np.float32), "W2": np.ones(widths[1:], np.float32)}
    graph = fv.linear_chain([np.ones((4, 2), np.float32), np.ones((2, 4), np.float32)]).with_weights(weights)
    graph = replace(graph, inputs=(replace(graph.inputs[0], shape=(1, widths[0])),))
    np.savez(name, **weights) if name.endswith("npz") else fv.save(graph, name)
    for command in (("analyze", name), ("analyze", "--dims", ",".join(map(str, widths)))):
        result = cli(*command)
        assert result.code == 2 and "an error in fusionverify" not in result.err, result.err


def test_the_example_script():
    out = run_script(ROOT / "examples" / "linear_chain.py", check=True).stdout
    assert f"output: {[[float(v) for v in row] for row in EXPECTED['output']]}" in out
    assert all(f"{name} = {value} (guaranteed" in out for name, value in EXPECTED["guaranteed"].items())


def test_a_plain_layer_without_weights(cli):
    facts = cli("analyze", "--dims", "4,4", "--json").json["facts"]
    for name, fact in EXAMPLE["for_contrast_a_plain_4x4_layer_without_weights"].items():
        assert {key: facts[name][key] for key in fact} == fact
    assert "matrix_rank" not in facts


def test_an_activation_leaves_many_to_one_and_no_rank(cli):
    result = cli("analyze", "--dims", "4,2,4", "--activations", "relu", "--json")
    facts = result.json["facts"]
    assert (
        result.code,
        facts["many_to_one"]["value"],
        facts["structural_matrix_rank_upper_bound"]["value"],
    ) == (0, True, None)


def test_a_wide_chain_is_observed_through_its_factors(cli):
    random = np.random.default_rng(0)
    first, second = random.standard_normal((600, 8), np.float32), random.standard_normal((8, 500), np.float32)
    np.savez("wide.npz", W1=first, W2=second)
    result = cli("analyze", "wide.npz", "--json", "--measure")
    facts = result.json["facts"]
    assert (result.code, facts["matrix_rank"]["value"], facts["nullity"]["value"]) == (0, 8, 592)
    assert facts["singular_values"]["value"][:8] == pytest.approx(
        np.linalg.svd(first @ second)[1][:8], rel=1e-4
    )
    assert result.json["costs"]["after"]["measured_seconds"] > 0
    assert fv.analyze(fv.fuse_linear(fv.load("wide.npz")))["matrix_rank"].value == 8


@pytest.mark.parametrize("out", ["fused.json", "fused.npz", "fused.safetensors"])
def test_the_guarantee_survives_a_file_but_not_fine_tuning(cli, out):
    save_file(TORCH, "model.safetensors")
    assert cli("fuse", "model.safetensors", "-o", out).code == 0
    assert fv.analyze(out)["many_to_one"][:2] == (True, "guaranteed")
    graph = fv.load(out)
    fv.save(graph.with_weights({name: values + 1 for name, values in graph.weights.items()}), out)
    tuned = fv.analyze(out)
    assert tuned["many_to_one"][:2] == (None, "possible")
    assert "changed since it was fused" in tuned["structural_matrix_rank_upper_bound"].source


def test_fuse_takes_a_reduction_program(cli, tmp_path):
    assert cli("fuse", sides("epilogue", "bias_relu")[0], "-o", "out.py").code == 0
    assert fv.check(sides("epilogue", "bias_relu")[0], "out.py").verdict == "proved"
    assert "single-consumer" in cli("fuse", sides("epilogue", "second_consumer")[0], "-o", "no.py").out
    assert not (tmp_path / "no.py").exists()


BAD = {
    "'W1' gives 2 features and 'W2' takes 3": {**ARRAYS, "W2": np.ones((3, 4))},
    "'W2' holds NaN at [0, 0]": {**ARRAYS, "W2": np.full((2, 4), np.nan)},
    "the bias 'b1' has the shape (3,)": {**ARRAYS, "b1": np.ones(3)},
    "order is ambiguous": {"encoder.weight": np.ones((2, 4)), "decoder.weight": np.ones((4, 2))},
    "W2 is missing": {"W1": np.ones((2, 2)), "W3": np.ones((2, 2))},
    "'gamma' fits no layer": {**ARRAYS, "gamma": np.ones(2)},
    "'W1' cannot be read": {"W1": np.array([{}], object)},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_weights_name_the_array_and_the_cause(cli, message):
    np.savez("bad.npz", **BAD[message])
    result = cli("analyze", "bad.npz")
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize("name", ["plain.npz", "torch.safetensors"])
def test_a_truncated_file(cli, tmp_path, name):
    SAVERS[name](name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    assert "truncated" in cli("analyze", name).err
