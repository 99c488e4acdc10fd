"""Each kind of false proof, on the labelled pairs and on others, unrolled and too large for that."""

import numpy as np
import pytest
import tvm
from helpers import pairs, sides
from onnx_helpers import model, normal

import fusionverify as fv

f32 = np.float32
SIZES = pytest.mark.parametrize("n", [4, 120_000])


@pytest.mark.parametrize("entry", pairs("proofs"))
def test_no_wrong_pair_is_proved(entry):
    verdict = fv.check(*sides("proofs", entry["name"]))
    accepted = entry.get("accept", ("refuted", "invalid"))
    assert verdict.verdict in accepted


def checked(signature, before, after, **constants):
    return fv.check(*(model(signature, body, **constants) for body in (before, after)))


@SIZES
@pytest.mark.parametrize(
    "after",
    [
        "p = Cast<to = 6>(u)  q = Cast<to = 6>(v)  w = Mul(p, q)  y = Max(w, zero)",
        "m = Mul(u, v)  y = Cast<to = 6>(m)",
    ],
)
def test_a_product_that_wraps_loses_its_range(n, after):
    start = "u = Abs(a)  t = Abs(b)  r = Relu(u)  v = Relu(t)  "
    before = start + "m = Mul(r, v)  w = Cast<to = 6>(m)  y = Max(w, zero)"
    signature = f"(int8[{n}] a, int8[{n}] b) => (int32[{n}] y)"
    assert checked(signature, before, start + after.replace("(u", "(r"), zero=np.int32(0)).failed
    swapped = before.replace("Mul(r, v)", "Mul(v, r)").replace("Max(w, zero)", "Max(zero, w)")
    assert checked(signature, before, swapped, zero=np.int32(0)).verdict == "proved"


@SIZES
def test_a_division_stays_under_its_condition(n):
    def branches(then):
        kind = f"() => (int32[{n}] r)"
        return (
            f"y = If(ok) <then_branch = t {kind} {{ {then} }}, else_branch = e {kind} {{ r = Identity(x) }}>"
        )

    signature, test = f"(int32[{n}] x, int32 d) => (int32[{n}] y)", "ok = Greater(d, zero)  "
    before, zero = test + branches("r = Div(x, d)"), np.int32(0)
    assert checked(signature, before, test + "q = Div(x, d)  y = Where(ok, q, x)", zero=zero).failed
    within = test + branches("s = Add(x, zero)  r = Div(s, d)")
    assert checked(signature, before, within, zero=zero).verdict == "proved"


@SIZES
def test_a_clamp_at_the_largest_float_is_needed_where_its_operand_may_be_infinite(n):
    signature, top = f"(float[{n}] x, float[{n}] w) => (float[{n}] y)", np.finfo(f32).max
    clamped, plain = "  m = Min(q, top)  y = Mul(m, x)", "  y = Mul(q, x)"
    assert checked(signature, "q = Reciprocal(x)" + clamped, "q = Reciprocal(x)" + plain, top=top).failed
    assert checked(signature, "q = Add(x, w)" + clamped, "q = Add(x, w)" + plain, top=top).verdict == "proved"


@SIZES
def test_a_rounded_constant_proves_nothing_under_a_logarithm(n):
    signature, rest = f"(float[{n}] x) => (float[{n}] y)", "  u = Sub(t, one)  y = Log(u)"
    verdict = checked(
        signature, "t = Div(x, c)" + rest, "t = Mul(x, r)" + rest, c=f32(47), r=f32(1 / 47), one=f32(1)
    )
    assert verdict.verdict != "proved"


@SIZES
def test_strict_ieee_holds_at_every_size(n):
    bodies = ("t = Mul(x, zero)  y = Add(w, t)", "y = Identity(w)")
    pair = [model(f"(float[{n}] x, float[{n}] w) => (float[{n}] y)", body, zero=f32(0)) for body in bodies]
    assert (fv.check(*pair).verdict, fv.check(*pair, strict_ieee=True).reason) == ("proved", "ieee")


@pytest.mark.parametrize(("rows", "depth", "factor"), [(2, 8, 1.012), (2, 60, 0.99), (16, 2000, 1.02)])
def test_float16_weights_that_are_a_per_cent_off_are_not_proved(rows, depth, factor):
    signature = f"(float16[{rows}, 6] x) => (float16[{rows}, 6] y)"
    a, b = (each.astype(np.float16) for each in (normal(6, depth), normal(depth, 6, seed=1) / depth**0.5))
    before, exact = (
        model(signature, "h = MatMul(x, a)  y = MatMul(h, b)", a=a, b=b),
        a.astype(f32) @ b.astype(f32),
    )
    right, wrong = (
        model(signature, "y = MatMul(x, w)", w=(exact * k).astype(np.float16)) for k in (1, factor)
    )
    assert fv.check(before, right).verdict == "proved" != fv.check(before, wrong).verdict


@pytest.mark.parametrize(("rows", "count"), [(150, 1), (30_000, 8)])
def test_one_wrong_row_of_a_folded_table_is_found(rows, count):
    signature = f"(int64[{count}] ids) => (float[{count}, 3] y)"
    table, weights = normal(rows, 5), normal(5, 3, seed=1)
    before = model(signature, "e = Gather(table, ids)  y = MatMul(e, w)", table=table, w=weights)
    folded = table @ weights
    folded[rows * 7 // 9] *= 1.05
    verdict = fv.check(before, model(signature, "y = Gather(table, ids)", table=folded))
    assert verdict.verdict == "refuted" and rows * 7 // 9 in verdict.witness["ids"] % rows


def test_a_mask_with_another_use_is_not_proved_for_its_two_values_alone():
    signature = "(float[1, 2, 4] x, int32[1, 2] mask) => (float[1, 2, 4] y, int32[1, 2] z)"
    attention = 'y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, "", mask)  '
    verdict = checked(signature, attention + "z = Identity(mask)", attention + "z = Mul(mask, mask)")
    assert verdict.verdict == "tested" and "other uses of mask" in verdict.detail


SCATTER = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8,), "uint8"), H: T.Buffer((8, 256), "int32")):
    for i in T.{loop}(8):
        H[{row}, T.Cast("int32", A[i])] = i
"""


@pytest.mark.parametrize(("row", "may_race"), [("0", True), ("i", False)])
def test_a_parallel_store_at_an_index_from_data_races_unless_rows_are_apart(row, may_race):
    pair = (tvm.script.from_source(SCATTER.format(loop=loop, row=row)) for loop in ("serial", "parallel"))
    verdict = fv.check(*pair)
    assert ("may share H" in verdict.detail) == may_race and not verdict.failed
