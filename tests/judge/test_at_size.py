"""Convolution, attention and quantisation, proofs without unrolling, and stability."""

import numpy as np
import pytest
from helpers import pairs, problem_of, sides
from onnx_helpers import model, normal, saved

import fusionverify as fv
from fusionverify.adapters.sources import load
from fusionverify.ir.programs import outline
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.ladder import Ladder
from fusionverify.judge.native.inputs import whole_inputs
from fusionverify.judge.rungs import fingerprint

# These take 20 s and more each, and `make bench BENCH=pairs` has them.
_SLOW = {
    "chain_1024",
    "online_softmax",
    "welford",
    "decoder_float16",
    "decoder_slimmed",
    "online_softmax_no_rescale",
}
ROW = "(float[2, 8] x) => (float[2, 8] y)"


@pytest.mark.parametrize(
    "entry", [each for each in (*pairs("operators"), *pairs("size")) if each.id not in _SLOW]
)
def test_the_pairs(entry):
    verdict = fv.check(*sides(entry["family"], entry["name"]))
    if entry["truth"] != "equivalent":
        assert verdict.verdict in entry.get("accept", ("refuted", "invalid"))
    else:
        assert verdict.verdict == "proved"


def by_fingerprint(before, after):
    return next(fingerprint.by_fingerprint(problem_of(fv.load(before), fv.load(after))), None)


@pytest.mark.parametrize(
    ("body", "is_equal"),
    [
        ("p = MatMul(b, c)  y = MatMul(a, p)", True),
        ("p = MatMul(c, b)  y = MatMul(a, p)", False),
        ("p = MatMul(b, c)  h = Cast<to = 10>(p)  w = Cast<to = 1>(h)  y = MatMul(a, w)", False),
        ("p = MatMul(b, c)  q = MatMul(a, p)  one = Div(a, a)  y = Mul(q, one)", False),
    ],
)
def test_a_fingerprint_sees_order_narrowing_and_undefined_values(tmp_path, body, is_equal):
    signature = "(float[64, 64] a, float[64, 64] b, float[64, 64] c) => (float[64, 64] y)"
    before = saved(model(signature, "p = MatMul(a, b)  y = MatMul(p, c)"), tmp_path / "a.onnx")
    proof = by_fingerprint(before, saved(model(signature, body), tmp_path / "b.onnx"))
    assert bool(proof) == is_equal
    assert not proof or "2⁻⁶⁰" in proof.method


def test_a_range_and_a_filled_tensor_are_proved_equal_to_their_values():
    numbers = {"zero": np.float32(0), "eight": np.float32(8), "one": np.float32(1), "shape": np.array([8])}
    body = "r = Range(zero, eight, one)  o = ConstantOfShape<value = float[1] {2}>(shape)  s = Mul(r, o)  y = Add(x, s)"
    after = model(ROW, "y = Add(x, s)", s=np.arange(0, 16, 2, "float32"))
    assert fv.check(model(ROW, body, **numbers), after).verdict == "proved"


UNSTABLE = {
    "softmax": ("y = Softmax(x)", "e = Exp(x)  s = ReduceSum(e, last)  y = Div(e, s)"),
    "variance": (
        "m = ReduceMean(x, last)  c = Sub(x, m)  q = Mul(c, c)  v = ReduceMean(q, last)  y = Expand(v, shape)",
        "m = ReduceMean(x, last)  q = Mul(x, x)  a = ReduceMean(q, last)  b = Mul(m, m)  v = Sub(a, b)"
        "  y = Expand(v, shape)",
    ),
}


@pytest.mark.parametrize("name", UNSTABLE)
def test_an_unstable_form_fails_unless_that_is_switched_off(name):
    stable, unstable = (
        model(ROW, body, last=np.array([-1]), shape=np.array([2, 8])) for body in UNSTABLE[name]
    )
    verdict = fv.check(stable, unstable, strict_stability=False)
    assert verdict.passed and verdict.witness and any("after is unstable" in note for note in verdict.notes)
    assert fv.check(stable, unstable).reason == "stability"
    assert fv.check(unstable, stable).passed


def test_what_was_not_proved_is_listed(cli, tmp_path):
    weights = {"W": normal(8, 8), "b": normal(8)}
    saved(model(ROW, "p = MatMul(x, W)  s = Add(p, b)  t = Asinh(s)  y = Sinh(t)", **weights), "a.onnx")
    saved(
        model(ROW, "s = Gemm(x, W, b)  n = Neg(s)  m = Asinh(n)  t = Neg(m)  y = Sinh(t)", **weights),
        "b.onnx",
    )
    regions = cli("check", "a.onnx", "b.onnx", "--json").json["regions"]
    assert regions[0]["verdict"] == "proved" and "node_t" not in regions[0]["nodes"]
    assert regions[1]["verdict"] != "proved" and "node_t" in regions[1]["nodes"]
    shown = cli("check", "a.onnx", "b.onnx", "--out", "out").out
    assert "node_t" in shown and "Asinh" in shown
    assert "node_t" in (tmp_path / "out" / "report.html").read_text()


def test_a_check_that_runs_out_of_time_keeps_the_regions_that_it_decided(monkeypatch):
    def late(ladder):
        raise OutOfTime

    monkeypatch.setattr(Ladder, "confirm", late)
    signature, weights = "(float[64, 64] x) => (float[64, 64] y)", {"W": normal(64, 64), "b": normal(64)}
    sides = ("p = MatMul(x, W)  y = Add(p, b)", "y = Gemm(x, W, b)")
    verdict = fv.check(*(model(signature, body, **weights) for body in sides))
    assert (verdict.reason, [each.verdict for each in verdict.regions]) == ("timeout", ["proved"])


def test_an_input_that_gives_a_shape_is_drawn_small():
    graph = load(model("(float[2, 3] x, int64[4] pads) => (float[?, ?] y)", "y = Pad(x, pads)")).program
    draws = list(whole_inputs(outline(graph).inputs, [graph, graph], ()))
    assert max(np.abs(each.inputs[1]).max() for each in draws) == 8
