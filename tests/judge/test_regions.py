"""Models with operators that have no model, which are judged region by region."""

import numpy as np
import pytest
from helpers import run_script
from onnx_helpers import model, normal, saved

import fusionverify as fv

SQUARE = "(float[2, 4] x) => (float[2, 4] y)"


def layers(fused, count=3, zeroed=None, signature=SQUARE):
    body, weights, value = [], {}, "x"
    for k in range(count):
        weights |= {f"W{k}": normal(4, 4, seed=k), f"b{k}": normal(4, seed=k) * (k != zeroed)}
        plain = f"p{k} = MatMul({value}, W{k})  s{k} = Add(p{k}, b{k})"
        body += [
            f"s{k} = Gemm({value}, W{k}, b{k})" if fused else plain,
            f"{(value := f'a{k}')} = Asinh(s{k})",
        ]
    return model(signature, "\n".join([*body, f"y = Identity({value})"]), **weights)


def test_each_form_is_judged_once_and_an_unknown_operator_stops_the_proof():
    verdict = fv.check(layers(False), layers(True))
    assert verdict.verdict == "tested"
    assert "3 of 3 changed regions are proved, from 2 distinct forms" in verdict.detail


def test_the_nodes_of_the_wrong_region_are_named():
    verdict = fv.check(layers(False), layers(True, zeroed=1))
    assert (verdict.verdict, verdict.replayed) == ("refuted", True)
    assert "node_s1" in verdict.nodes and all(name.endswith("1") for name in verdict.nodes)


def test_a_name_that_is_reused_for_another_value_is_no_alarm():
    weights = {"b": normal(4), "c": normal(4, seed=1)}
    before = model(SQUARE, "t = Add(x, b)  u = Add(t, c)  y = Asinh(u)", **weights)
    after = model(SQUARE, "t = Add(x, c)  u = Add(t, b)  y = Asinh(u)", **weights)
    assert fv.check(before, after).verdict == "tested"


def test_a_shared_name_hides_no_difference():
    before = model(SQUARE, "t = Asinh(x)  y = Relu(t)")
    assert fv.check(before, model(SQUARE, "t = Softplus(x)  y = Relu(t)")).verdict == "refuted"


def test_a_difference_that_never_reaches_an_output_is_not_refuted():
    def with_limit(limit):
        return model(SQUARE, "t = Asinh(x)  u = Min(t, top)  y = Asinh(u)", top=np.float32(limit))

    verdict = fv.check(with_limit(200), with_limit(300))
    assert (verdict.verdict, verdict.reason, verdict.nodes) == ("unknown", "region-differs", ("node_u",))


def test_a_large_model_of_modelled_operators_is_proved():
    signature, weights = "(float[2, 400] x) => (float[2, 400] y)", {"W": normal(400, 400), "b": normal(400)}
    before = model(signature, "p = MatMul(x, W)  s = Add(p, b)  t = Relu(s)  y = Relu(t)", **weights)
    after = model(signature, "p = MatMul(x, W)  s = Add(p, b)  y = Relu(s)", **weights)
    assert fv.check(before, after).verdict == "proved"


def test_a_wide_norm_in_another_spelling_is_proved():
    signature, weights = "(float[1, 96] x) => (float[1, 96] y)", {"g": normal(96), "e": np.float32(1e-5)}
    before = model(
        signature,
        """m = ReduceMean<axes = [1]>(x)  c = Sub(x, m)  q = Mul(c, c)  v = ReduceMean<axes = [1]>(q)
        w = Add(v, e)  s = Sqrt(w)  r = Reciprocal(s)  n = Mul(c, r)  y = Mul(n, g)""",
        opset=17,
        **weights,
    )
    assert (
        fv.check(before, model(signature, "y = LayerNormalization(x, g)", 17, **weights)).verdict == "proved"
    )


@pytest.fixture
def picky(cli):
    """A pair that runs only with 45 rows, and differs only on huge inputs."""
    signature, shape = "(float[n, 4] x) => (float[?, ?] y)", np.array([9, 20])
    saved(model(signature, "t = Asinh(x)  y = Reshape(t, s)", s=shape), "a.onnx")
    clipped = "t = Asinh(x)  u = Min(t, top)  y = Reshape(u, s)"
    saved(model(signature, clipped, s=shape, top=np.float32(30)), "b.onnx")


def test_a_shape_that_cannot_be_guessed_is_asked_for(cli, picky):
    result = cli("check", "a.onnx", "a.onnx")
    assert result.code == 3 and "--shape" in result.out
    assert [
        cli("check", "a.onnx", "a.onnx", "--shape", text).code for text in ("x=45,4", "x:45x4", "n=45")
    ] == [0] * 3


def test_given_inputs_are_run(cli, picky):
    assert cli("check", "a.onnx", "b.onnx", "--shape", "n=45", "--json").json["reason"] == "region-differs"
    np.savez("inputs.npz", x=np.full((45, 4), 1e20))
    assert cli("check", "a.onnx", "b.onnx", "--inputs", "inputs.npz", "--json").json["verdict"] == "refuted"


@pytest.mark.parametrize(
    ("text", "message"), [("z=5,4", "no input or size 'z'"), ("x=5,3", "declared as"), ("x=0", "positive")]
)
def test_a_shape_that_does_not_fit_is_an_error(cli, picky, text, message):
    result = cli("check", "a.onnx", "b.onnx", "--shape", text)
    assert result.code == 2 and message in result.err


def test_the_finding_on_a_large_model_stays_small_and_replays(cli, tmp_path):
    body = "p = MatMul(x, W)  s = Add(p, b)  y = Asinh(s)"
    saved(
        model("(float[1, 600] x) => (float[1, 600] y)", body, W=normal(600, 600) / 25, b=normal(600)),
        "m.onnx",
    )
    (tmp_path / "mine.py").write_text("def drop(model):\n    model.graph.node[2].input[0] = 'p'\n")
    assert cli("check", "m.onnx", "--target", "mine.py:drop", "--out", "out").code == 1
    (folder,) = (tmp_path / "out" / "findings").iterdir()
    assert max((folder / name).stat().st_size for name in ("finding.json", "repro.py")) < 100_000
    assert cli("replay", folder, "--target", "mine.py:drop").code == 1
    assert run_script(folder / "repro.py").returncode == 1
