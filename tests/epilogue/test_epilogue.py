import pytest
import tvm
from helpers import decided, edit_block, judged, reduction, seeded, sides
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir.loops import Block
from fusionverify.ir.walk import statements

FOLDED = [
    {},
    {"bias_first": True},
    {"broadcast_bias": "scalar"},
    {"second_addend": "tensor", "constant_addend": 1},
    {"subtraction": "bias"},
    {"start_value": "tensor"},
    {"transposed_read": "oblong"},
    {"axis_order": "oblong", "transposed_output": "oblong"},
    {"tiled": "spatial"},
    {"producer_between": "bias"},
]
NESTED = [
    {"relu": True},
    {"clip": 2},
    {"scale": "constant"},
    {"result_twice": "add"},
    {"extremum_reducer": "max"},
]
REFUSED = {
    "private-intermediate": {"intermediate_output": True},
    "single-consumer": {"second_consumer": "after"},
    "single-producer": {"second_producer": True},
    "one-element": {"result_twice": "neighbour"},
    "own-accumulator": {"recurrence": "other-element"},
    "operands-unchanged": {"operand_overwritten": True},
    "output-is-no-operand": {"in_place": "operand"},
    "unguarded-read": {"padded_read": True},
    "no-recomputation": {"broadcast_result": True},
    "plain-loops": {"tiled": "spatial", "relu": True},
}


def blocks(program):
    return [stmt.name for stmt in statements(program.body) if isinstance(stmt, Block)]


@pytest.mark.parametrize("traits", FOLDED, ids=str)
def test_a_bias_moves_into_the_init(traits):
    before = reduction(**traits)
    after = fv.fuse_reduction_epilogue(before)
    assert "epilogue" not in blocks(after)
    assert "temp" not in str(after)
    assert judged(before, after).verdict == "proved"


@pytest.mark.parametrize("traits", NESTED, ids=str)
def test_any_other_epilogue_is_applied_once_to_a_scalar(traits):
    before = compiler("tir").emit(reduction(**traits))
    after = fv.fuse_reduction_epilogue(before)
    lifted = compiler("tir").lift(after)
    assert (len(lifted.body), blocks(lifted), lifted.allocs[0].shape) == (1, ["reduce", "epilogue"], (1,))
    tvm.script.from_source(after.script())
    assert fv.check(before, after).verdict == "proved"


@pytest.mark.parametrize(("condition", "traits"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_its_condition(condition, traits):
    with pytest.raises(fv.Declined, match=f"^{condition}: "):
        fv.fuse_reduction_epilogue(reduction(**traits))


def test_the_result_can_be_scheduled_further():
    before = tvm.script.from_source(sides("epilogue", "two_biases")[0].read_text()).with_attr("mark", 7)
    after = fv.fuse_reduction_epilogue(before, "reduce", "epilogue")
    assert isinstance(after, tvm.tirx.PrimFunc)
    assert after.attrs["mark"] == 7
    schedule = tvm.s_tir.Schedule(after, debug_mask="all")
    i, j, k = schedule.get_loops("reduce")
    outer, inner = schedule.split(k, [None, 3])
    schedule.reorder(i, outer, j, inner)
    assert fv.check(before, schedule.mod).verdict == "proved"
    schedule.decompose_reduction("reduce", outer)
    # TVM declares no reads for the init block that it splits off, so only the values are compared.
    redeclared = edit_block(compiler("tir").lift(schedule.mod), "reduce_init", lambda block: block)
    assert fv.check(before, redeclared).verdict == "proved"


def test_a_wrong_block_name_lists_the_right_ones():
    with pytest.raises(fv.UsageError, match="'matmul'; the blocks are reduce, epilogue"):
        fv.fuse_reduction_epilogue(reduction(), "matmul", "epilogue")


@seeded(300)
@given(fv.strategies.reduction_epilogues())
def test_whatever_is_fused_is_proved(program):
    try:
        fused = fv.fuse_reduction_epilogue(program)
    except fv.Declined:
        return
    assert decided(program, fused, patient=False).verdict == "proved"
