"""The corners of ONNX in which the obvious reading is not that of the standard, or of onnxruntime."""

import numpy as np
import onnx
import pytest
from helpers import judged
from onnx_helpers import model, normal, saved

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.cli import main
from fusionverify.ir.errors import Malformed
from fusionverify.ir.inference import typing_of
from fusionverify.semantics.graphs import run_machine

ONNX = compiler("onnx")


def counting(*shape, dtype="uint8"):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def evaluated(made, *inputs):
    graph = ONNX.lift(made)
    assert not typing_of(graph).gap
    return run_machine(graph, inputs)[0]


def natively(made, *inputs):
    return ONNX.build(made)(inputs)[0]


@pytest.mark.parametrize(
    ("a_zero", "b_zero"), [((), (2, 1, 3)), ((2, 3, 1), ()), ((3,), (3,)), ((1, 3, 1), (1, 1, 3))]
)
def test_zero_points_run_along_the_rows_of_one_factor_and_the_columns_of_the_other(a_zero, b_zero):
    x, az, bz = counting(2, 3, 3), counting(*a_zero), counting(*b_zero)
    made = model("(uint8[2,3,3] x) => (int32[2,3,3] y)", "y = MatMulInteger(x, x, az, bz)", az=az, bz=bz)
    by_row = az[:, None] if az.ndim == 1 else az
    np.testing.assert_array_equal(evaluated(made, x), (x.astype(int) - by_row) @ (x.astype(int) - bz))


def test_a_scale_for_each_row_is_not_one_for_each_column():
    def lifted(*shape):
        constants = {"s": counting(*shape, dtype="float32"), "p": counting(*shape), "o": np.float32(1)}
        body = "y = QLinearMatMul(x, s, p, x, o, z, o, z)"
        return ONNX.lift(model("(uint8[2,2] x) => (uint8[2,2] y)", body, z=np.uint8(0), **constants))

    assert judged(lifted(2), lifted(2, 1)).verdict == "proved"
    assert judged(lifted(2), lifted(1, 2)).verdict == "unknown"


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("bias", ["", ", c"])
def test_the_scales_of_an_integer_product_are_applied_as_onnxruntime_does_or_are_not_modelled(batch, bias):
    shapes = [(), (1,), (1, 1), (2,), (2, 1), (1, 2), (2, 2), (2, 1, 2), (2, 2, 1)]
    x, modelled = counting(2, 2, 2), set()
    for a, b in ((a, b) for a in shapes for b in shapes):
        made = model(
            "(uint8[2,2,2] x) => (float[2,2,2] y)",
            f"y = com.microsoft.MatMulIntegerToFloat(x, w, a, b, z, z{bias})",
            w=counting(*batch, 2, 2),
            a=counting(*a, dtype="float32") * 2,
            b=counting(*b, dtype="float32") * 3,
            z=np.uint8(1),
            c=np.float32([0.5, 0.25]),
        )
        if not typing_of(ONNX.lift(made)).gap:
            modelled.add((a, b))
            np.testing.assert_array_equal(evaluated(made, x), natively(made, x), err_msg=f"{a} {b}")
    assert ((), (2, 1, 2) if batch else (2,)) in modelled
    assert (((2, 1), ()) in modelled) == (not bias)


@pytest.mark.parametrize("op", ["Mean", "Sum", "L1", "SumSquare"])
def test_a_reduction_of_int32_does_not_wrap(op):
    high, low = 2**31 - 1, -(2**31)
    x = np.int32([[high, high, high], [low, low, low], [high, high, low], [-4, 0, 0], [50000, 1, 2]])
    made = model("(int32[5,3] x) => (int32[5,1] y)", f"y = Reduce{op}<axes = [1]>(x)", 11)
    np.testing.assert_array_equal(evaluated(made, x), natively(made, x))


@pytest.mark.parametrize(("dtype", "op"), [("int64", "Mean"), ("int32", "L2"), ("int32", "Prod")])
def test_a_reduction_of_integers_that_depends_on_the_runtime_is_not_modelled(dtype, op):
    made = model(f"({dtype}[2] x) => ({dtype}[1] y)", f"y = Reduce{op}(x)")
    assert "different types" in typing_of(ONNX.lift(made)).gap


def scatters(op, body):
    index = f"int64[2,{1 if op == 'ScatterND' else 2}] i"
    signature = f"(float[3,2] x, {index}, float[2,2] v) => (float[3,2] y)"
    return model(signature, body.replace("OP", op), r=[1, 0])


@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
def test_the_updates_of_a_scatter_may_come_in_any_order_but_keep_their_places(op):
    plain = scatters(op, "y = OP(x, i, v)")
    assert fv.check(plain, scatters(op, "j = Gather(i, r) w = Gather(v, r) y = OP(x, j, w)"))
    assert fv.check(plain, scatters(op, "w = Gather(v, r) y = OP(x, i, w)")).verdict == "refuted"


def test_two_scatters_are_not_one_since_their_indices_may_meet():
    signature = "(float[3] x, int64[1,1] i, int64[1,1] j, float[1] v, float[1] w) => (float[3] y)"
    twice = model(signature, "s = ScatterND(x, i, v) y = ScatterND(s, j, w)")
    once = model(signature, "k = Concat<axis = 0>(i, j) u = Concat<axis = 0>(v, w) y = ScatterND(x, k, u)")
    verdict = fv.check(twice, once)
    assert verdict.failed and verdict.witness["i"] % 3 == verdict.witness["j"] % 3
    assert fv.check(once, twice)


def test_a_scatter_to_one_fixed_place_twice_is_not_modelled():
    made = model("(float[3] x, float[2] v) => (float[3] y)", "y = ScatterND(x, i, v)", i=[[2], [-1]])
    assert "twice" in typing_of(ONNX.lift(made)).gap


@pytest.mark.parametrize("body", ["y = PRelu(x, s)", "y = Mul<broadcast = 1, axis = 1>(x, s)"])
def test_an_old_way_to_broadcast_runs_along_its_own_axis(body):
    def made(body, opset, *shape):
        return model("(float[1,3,3] x) => (float[1,3,3] y)", body, opset, s=counting(*shape, dtype="float32"))

    old, plain = made(body, 6, 3), body.replace("<broadcast = 1, axis = 1>", "")
    assert fv.check(old, made(plain, 7, 3, 1)).verdict == "tested"
    assert fv.check(old, made(plain, 7, 3)).verdict == "refuted"


@pytest.mark.parametrize(
    ("body", "is_modelled"),
    [("y = Relu(x)", True), ("y = MatMul(x, x)", True), ("y = BatchNormalization(x, s, s, s, s)", False)],
)
def test_an_old_opset_has_the_models_of_the_operators_that_opset_7_left_alone(body, is_modelled):
    made = model("(float[2,2] x) => (float[2,2] y)", body, 6, s=np.float32([1, 2]))
    assert bool(typing_of(ONNX.lift(made)).gap) != is_modelled


@pytest.mark.parametrize(
    ("shape", "flip"), [((3,), 0), ((3,), 1), ((2, 3), 0), ((2, 4, 3), 0), ((2, 3, 4), 1)]
)
def test_gemm_takes_a_vector_or_a_batch_from_opset_29_on(shape, flip):
    def made(opset):
        body = f"y = Gemm<transA = {flip}, alpha = 2.0>(x, w, c)"
        return model(f"(float{list(shape)} x) => (float[] y)", body, opset, w=normal(3, 5), c=normal(5))

    x = normal(*shape)
    np.testing.assert_allclose(evaluated(made(29), x), natively(made(29), x), atol=1e-5)
    if len(shape) != 2:
        with pytest.raises(Malformed, match="two matrices"):
            evaluated(made(28), x)


@pytest.mark.parametrize(("opset", "step"), [(29, 1), (18, -1), (29, -1)])
def test_a_chain_is_fused_in_the_latest_opset_and_in_any_order_of_its_nodes(opset, step, tmp_path):
    nodes = ["r = Relu(x)", "h = Gemm(r, a, b)", "g = Gemm(h, c)", "y = Tanh(g)"][::step]
    weights = {"a": normal(4, 8), "b": normal(8), "c": normal(8, 4)}
    made = model("(float[2,4] x) => (float[2,4] y)", " ".join(nodes), opset, **weights)
    assert (
        main(["fuse", str(saved(made, tmp_path / "chain.onnx")), "--out", str(tmp_path / "fused.onnx")]) == 0
    )
    fused = onnx.load(tmp_path / "fused.onnx")
    assert sum(node.op_type in ("Gemm", "MatMul") for node in fused.graph.node) == 1
    assert fv.check(made, fused).verdict == "proved"


def test_a_branch_may_use_a_later_node_but_its_own_nodes_must_be_in_order():
    def made(outer, inner):
        steps = " ".join(["a = Neg(r)", "b = Exp(a)"][::inner])
        then, otherwise = f"t () => (float[2] b) {{ {steps} }}", "e () => (float[2] d) { d = Abs(x) }"
        nodes = ["r = Relu(x)", f"y = If<then_branch = {then}, else_branch = {otherwise}>(c)"]
        return model("(float[2] x, bool c) => (float[2] y)", " ".join(nodes[::outer]))

    assert fv.check(made(1, 1), made(-1, 1)).verdict == "proved"
    assert fv.check(made(1, 1), made(1, -1)).verdict == "invalid"


def test_a_cycle_is_still_ill_formed():
    signature = "(float[2] x) => (float[2] y)"
    verdict = fv.check(model(signature, "y = Relu(x)"), model(signature, "a = Add(x, y) y = Relu(a)"))
    assert (verdict.verdict, verdict.reason) == ("invalid", "ill-formed")
