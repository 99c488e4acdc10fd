import json

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, run_script, sides
from safetensors.numpy import save_file

import fusionverify as fv

EXAMPLE = json.loads((ROOT / "tests" / "linear-example.json").read_text())
EXPECTED = EXAMPLE["expected"]
ARRAYS = {name: np.array(EXAMPLE[name], np.float32) for name in ("W1", "b1", "W2", "b2")}
TORCH = {
    f"net.{n}.{role}": ARRAYS[f"{letter}{k}"].T.copy()
    for k, n in ((1, 2), (2, 10))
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
