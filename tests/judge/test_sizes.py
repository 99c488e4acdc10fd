import pytest
import tvm
from helpers import edit_block, elementwise, judged, reduction, sides
from msgspec.structs import replace

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir.build import cast, op
from fusionverify.ir.loops import Var
from fusionverify.judge.pair import Pair

LARGE = (96, 80, 256)
SYMBOLIC = """
@T.prim_func(s_tir=True)
def main(a: T.handle, c: T.handle, d: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, m))
    C = T.match_buffer(c, (n,))
    D = T.match_buffer(d, (n,))
    temp = T.sblock_alloc_buffer((n,))
    for i, k in T.grid(n, m):
        with T.sblock("reduce"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                temp[vi] = T.float32(0)
            temp[vi] = temp[vi] + A[vi, vk]
    for i in range(n):
        with T.sblock("epilogue"):
            vi = T.axis.remap("S", [i])
            D[vi] = temp[vi] SIGN C[vi]
"""


def by_tvm(program):
    schedule = tvm.s_tir.Schedule(
        program if isinstance(program, tvm.tirx.PrimFunc) else compiler("tir").emit(program)
    )
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule


def tiled(schedule, factor=7):
    i, j, k = schedule.get_loops("reduce")
    (i0, i1), (k0, k1) = schedule.split(i, [None, factor]), schedule.split(k, [None, factor])
    schedule.reorder(i0, k0, j, i1, k1)
    return schedule.mod


def with_value(program, name, change):
    return edit_block(
        program, name, lambda b: replace(b, body=(replace(b.body[0], value=change(b.body[0].value)),))
    )


@pytest.mark.parametrize(
    "name",
    [
        "bias",
        "batched_bias",
        "bias_f16",
        "bias_int8",
        "large_bias",
        "two_biases_right",
        "relu_of_squares",
        "max_then_relu",
    ],
)
def test_plain_pairs_hold_for_all_extents(name):
    verdict = fv.check(*sides("epilogue", name))
    assert (verdict.scope, "range(n0)" in verdict.generalised[1]) == ("all-extents", True)


def test_our_scalar_accumulator_holds_for_all_extents():
    before = reduction(relu=True, extremum_reducer="min")
    assert judged(before, fv.fuse_reduction_epilogue(before)).scope == "all-extents"


def test_what_holds_at_one_size_only_is_not_generalised():
    per_step = reduction(relu=True, no_bias=True, unit_extent="k")
    assert judged(per_step, compiler("tir").lift(by_tvm(per_step).mod)).scope == "shape"
    mean = with_value(reduction(), "epilogue", lambda value: op("mul", value, 0.25))
    assert judged(mean, fv.fuse_reduction_epilogue(mean)).scope == "shape"


def test_symbolic_sizes():
    plus, minus = (tvm.script.from_source(SYMBOLIC.replace("SIGN", sign)) for sign in "+-")
    assert fv.check(plus, by_tvm(plus).mod).scope == "all-extents"
    assert fv.check(minus, by_tvm(minus).mod).verdict == "refuted"
    schedule = by_tvm(plus)
    schedule.split(schedule.get_loops("reduce")[1], [None, 4])
    assert fv.check(plus, schedule.mod).scope == "all-extents"


def test_a_large_tiled_fusion_is_proved():
    before = reduction(free_sizes=LARGE)
    assert fv.check(before, tiled(by_tvm(before))).verdict == "proved"


@pytest.mark.parametrize(
    "traits",
    [{"clip": 1e6}, {"subtraction": "tiny"}, {"narrowing_cast": "result"}, {"activation": "tanh"}],
    ids=str,
)
def test_a_large_wrong_fusion_is_refuted(traits):
    before = reduction(free_sizes=(48, 40, 64), **traits)
    assert not Pair(before, before, {}).is_small
    verdict = fv.check(before, tiled(by_tvm(before)))
    assert (verdict.verdict, verdict.replayed) == ("refuted", True)


def test_one_wrong_element_of_a_large_output():
    before = reduction(free_sizes=LARGE, float_type="float16")
    there = op("and", op("eq", Var("vi"), 41), op("eq", Var("vj"), 17))
    verdict = fv.check(
        before, with_value(before, "epilogue", lambda value: op("add", value, cast(there, "float16")))
    )
    assert (verdict.verdict, verdict.difference.index) == ("refuted", (41, 17))


def test_a_large_program_is_not_run_out_of_bounds():
    before = reduction(free_sizes=LARGE)
    unguarded = edit_block(
        compiler("tir").lift(tiled(by_tvm(before))), "reduce", lambda block: replace(block, where=None)
    )
    assert judged(before, unguarded).reason == "out-of-bounds"


def test_a_long_float16_sum_in_another_order_is_no_finding():
    for rows in (2, 64):
        before = compiler("tir").emit(reduction(free_sizes=(rows, 1, 2560), float_type="float16"))
        schedule = tvm.s_tir.Schedule(before)
        schedule.rfactor(schedule.split(schedule.get_loops("reduce")[2], [None, 64])[1], 0)
        assert fv.check(before, schedule.mod).verdict == "proved"


def test_special_values_are_a_note_unless_strict():
    before, after = elementwise(lambda x, y: op("add", x, op("mul", y, 0))), elementwise(lambda x, y: x)
    assert "strict-ieee" in judged(before, after).notes[0]
    assert fv.check(*sides("epilogue", "bias"), strict_ieee=True).reason == "ieee"


def test_the_timeout_bounds_a_check():
    before = reduction(free_sizes=(2048, 2048, 4096))
    assert fv.check(before, fv.fuse_reduction_epilogue(before), timeout=1e-6).reason == "timeout"
