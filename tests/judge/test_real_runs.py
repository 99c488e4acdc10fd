"""The comparison of real runs, on ONNX: examples, the control, overflow, and the types of ml_dtypes."""

import numpy as np
import onnx
import pytest
from helpers import chain, judged, run_script, sides
from onnx_helpers import model, normal, saved

import fusionverify as fv
from fusionverify.adapters.registry import compiler

OPEN = "(float[N, 4] x) => (float[N, 4] y)"


def test_given_inputs_do_not_narrow_the_sizes():
    mean = model(OPEN, "m = ReduceMean(x, first)  y = Sub(x, m)", first=np.array([0]))
    halved = model(
        OPEN,
        "s = ReduceSum(x, first)  m = Div(s, two)  y = Sub(x, m)",
        first=np.array([0]),
        two=np.float32(2),
    )
    assert fv.check(mean, halved, inputs={"x": normal(2, 4)}).verdict == "refuted"
    assert fv.check(mean, halved, shapes={"N": 2}).verdict == "proved"


def test_given_inputs_go_first_at_their_own_size():
    x = normal(37, 4)
    verdict = fv.check(model(OPEN, "y = Asinh(x)"), model(OPEN, "y = Atan(x)"), inputs={"x": x})
    assert np.array_equal(verdict.witness["x"], x)


def test_a_test_says_what_it_would_have_seen(cli):
    saved(model(OPEN, "y = Asinh(x)"), "a.onnx")
    saved(model(OPEN, "n = Neg(x)  s = Asinh(n)  y = Neg(s)"), "b.onnx")
    result = cli("check", "a.onnx", "b.onnx", "--json").json
    assert result["verdict"] == "tested" and 0 < result["sensitivity"] < 1e-4


def test_noise_that_drowns_the_result_is_insensitive():
    signature, big = "(float[8] x) => (float[8] y)", np.float32(1e30)
    before = model(signature, "a = Atan(x)  s = Add(a, big)  y = Sub(s, big)", big=big)
    after = model(signature, "a = Asinh(x)  s = Add(a, big)  y = Sub(s, big)", big=big)
    assert fv.check(before, after).reason == "insensitive"


def test_overflow_fails_by_default_on_the_command_line(cli):
    folder = sides("spec", "softplus_to_naive")[0].parent
    strict, lenient = cli("check", folder), cli("check", folder, "--no-strict-stability")
    assert (strict.code, lenient.code) == (1, 0) and "refuted (stability)" in strict.out


def test_a_float16_overflow_that_onnxruntime_hides_is_fuzzed_and_reproduced(cli, tmp_path):
    body = "s = Mul(x, c)  y = Mul(s, x)"
    saved(model("(float16[4] x) => (float16[4] y)", body, c=np.float16(2**-10)), "example.onnx")
    (tmp_path / "passes.py").write_text(
        "def square_first(model):\n"
        "    nodes = model.graph.node\n"
        "    if [(n.op_type, *n.input) for n in nodes] == [('Mul', 'x', 'c'), ('Mul', 's', 'x')]:\n"
        "        nodes[0].input[1], nodes[1].input[1] = 'x', 'c'\n"
        "    return model\n"
    )
    result = cli(
        "fuzz", "passes.py:square_first", "--from", "example.onnx", "--examples", "3", "--out", "run"
    )
    assert result.code == 1 and "refuted (stability)" in result.out
    assert run_script(next(tmp_path.glob("run/findings/*/repro.py"))).returncode == 1


def test_a_float16_chain_whose_folded_bias_may_overflow_gets_a_verdict():
    graph = chain(depth=8, shared_weights=True, rank_deficient="zero", batch=(), float_type="float16")
    assert not judged(graph, fv.fuse_linear(graph)).failed


def test_a_tie_that_saturation_makes_is_no_alarm():
    signature = "(float[2, 3] x) => (int64[2, 1] y)"
    after = model(signature, "y = ArgMax<axis = 1>(x)")
    assert all(
        fv.check(model(signature, f"e = {op}(x)  y = ArgMax<axis = 1>(e)"), after) for op in ("Exp", "Tanh")
    )


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2", "INT4", "FLOAT4E2M1"])
def test_the_types_of_ml_dtypes_are_numbers(name):
    def cast(body):
        made = model(f"(float[6] x) => ({name.lower()}[6] y)", f"{body}  y = Cast<to = {code}>(v)", opset=23)
        made.ir_version = 11
        return made

    code = getattr(onnx.TensorProto, name)
    before = cast("v = Identity(x)")
    assert fv.check(before, cast("v = Neg(x)")).verdict == "refuted"
    assert fv.check(before, cast("n = Neg(x)  v = Neg(n)")).passed


def test_an_onnx_model_is_compared_with_a_relax_one():
    signature = "(float[2, 3] x, float[3] b) => (float[2, 3] y)"
    right, wrong = (model(signature, f"s = {op}(x, b)  y = Relu(s)") for op in ("Add", "Sub"))
    relax = compiler("relax").emit(fv.load(right))
    assert fv.check(right, relax).verdict == "proved"
    assert fv.check(wrong, relax).verdict == "refuted"
