import pytest
from helpers import edit_block, elementwise, judged, reduction
from msgspec.structs import replace

from fusionverify.ir.build import cast, const, load, op
from fusionverify.ir.loops import Buffer, Const, For, If, Loops, Op, Store, Var
from fusionverify.judge.pair import BadBefore

EQUAL = {
    "distributes": (
        "float32",
        lambda x, y: op("mul", op("add", x, y), 2),
        lambda x, y: op("add", op("add", x, x), op("mul", y, 2)),
    ),
    "wraps alike": ("int8", lambda x, y: op("mul", op("mul", x, 16), 16), lambda x, y: op("sub", y, y)),
    "shift is a product": ("int32", lambda x, y: op("shl", x, 3), lambda x, y: op("mul", x, 8)),
    "max moves a sum": (
        "float32",
        lambda x, y: op("add", op("max", x, 0), y),
        lambda x, y: op("max", op("add", x, y), y),
    ),
    "select is max": ("int32", lambda x, y: op("select", op("gt", x, y), x, y), lambda x, y: op("max", x, y)),
    "widening": (
        "float16",
        lambda x, y: op("mul", x, y),
        lambda x, y: cast(op("mul", cast(x, "float32"), cast(y, "float32")), "float16"),
    ),
    "more defined": ("float32", lambda x, y: op("add", x, op("mul", op("div", x, y), 0)), lambda x, y: x),
}
DIFFERENT = {
    "far clip": ("float32", "values", lambda x, y: x, lambda x, y: op("min", x, 1e6)),
    "int32 limit": ("int32", "values", lambda x, y: op("shr", op("add", x, x), 1), lambda x, y: x),
    "one value": (
        "int32",
        "values",
        lambda x, y: y,
        lambda x, y: op("select", op("eq", op("mul", x, 7), 86415), x, y),
    ),
    "exact zero": (
        "float32",
        "values",
        lambda x, y: op("select", op("ge", x, 0), y, x),
        lambda x, y: op("select", op("gt", x, 0), y, x),
    ),
    "tiny": ("float32", "values", lambda x, y: x, lambda x, y: op("add", x, 1e-20)),
    "rounding of division": (
        "int32",
        "values",
        lambda x, y: op("div", x, 2),
        lambda x, y: op("floordiv", x, 2),
    ),
    "cancelled division": (
        "float32",
        "undefined",
        lambda x, y: x,
        lambda x, y: op("add", x, op("mul", op("div", x, y), 0)),
    ),
    "select as a product": (
        "float32",
        "undefined",
        lambda x, y: op("select", op("ne", y, 0), op("div", x, y), 0),
        lambda x, y: op("mul", cast(op("ne", y, 0), "float32"), op("div", x, y)),
    ),
    "through float16": (
        "float32",
        "precision",
        lambda x, y: x,
        lambda x, y: cast(cast(x, "float16"), "float32"),
    ),
    "through bfloat16": (
        "float16",
        "precision",
        lambda x, y: x,
        lambda x, y: cast(cast(x, "bfloat16"), "float16"),
    ),
    "product before widening": (
        "float16",
        "precision",
        lambda x, y: op("mul", cast(x, "float32"), cast(y, "float32")),
        lambda x, y: cast(op("mul", x, y), "float32"),
    ),
}


@pytest.mark.parametrize(("dtype", "before", "after"), EQUAL.values(), ids=EQUAL)
def test_equal_formulas_are_proved(dtype, before, after):
    assert judged(elementwise(before, dtype), elementwise(after, dtype)).verdict == "proved"


@pytest.mark.parametrize(("dtype", "reason", "before", "after"), DIFFERENT.values(), ids=DIFFERENT)
def test_different_formulas_get_a_witness(dtype, reason, before, after):
    verdict = judged(elementwise(before, dtype), elementwise(after, dtype))
    assert (verdict.verdict, verdict.reason) == ("refuted", reason)
    assert verdict.witness.keys() == {"X", "Y", "Out"}


def test_an_identity_beyond_the_prover_is_only_tested():
    before = elementwise(lambda x, y: op("exp", op("add", x, y)))
    after = elementwise(lambda x, y: op("mul", op("exp", x), op("exp", y)))
    assert judged(before, after, strict_stability=False).verdict == "tested"
    assert judged(before, after).reason == "stability"


def test_an_operator_that_is_not_modelled_stops_the_proof():
    program = elementwise(lambda x, y: Op("zeta", (x,), "float32"))
    assert judged(program, program).verdict == "unknown"


def test_an_element_that_was_left_alone_must_stay_so():
    after = edit_block(reduction(predicated=True), "epilogue", lambda block: replace(block, where=None))
    assert judged(reduction(predicated=True), after).verdict == "refuted"


def test_stale_regions_are_invalid_unless_before_had_them_too():
    stale = edit_block(
        reduction(), "epilogue", lambda block: replace(block, reads=block.reads[:1]), regions=False
    )
    assert judged(reduction(), stale).reason == "regions"
    assert judged(stale, stale).verdict == "proved"


def test_a_changed_interface_is_invalid():
    assert judged(reduction(), reduction(float_type="float64")).reason == "interface"


def test_a_malformed_before_is_not_the_rewrites_fault():
    broken = edit_block(reduction(), "reduce", lambda block: replace(block, init=()))
    with pytest.raises(BadBefore, match="unwritten"):
        judged(broken, reduction())


def test_a_race_stops_the_proof():
    def parallel(loop, depth):
        inner = (parallel(loop.body[0], depth - 1),) if depth else loop.body
        return replace(loop, body=inner, kind="serial" if depth else "parallel")

    base = reduction()
    spatial, reducing = (
        replace(base, body=(parallel(base.body[0], depth), base.body[1])) for depth in (0, 2)
    )
    assert (judged(base, spatial).verdict, judged(base, reducing).verdict) == ("proved", "unknown")


def test_a_branch_on_data_is_a_select():
    selected = elementwise(lambda x, y: op("select", op("gt", x, 0), x, y))
    i, (x, y, _) = Var("i"), selected.params
    branch = If(op("gt", load(x, i), 0), (Store("Out", (i,), load(x, i)),), (Store("Out", (i,), load(y, i)),))
    assert judged(selected, replace(selected, body=(For(i, Const(2), (branch,)),))).verdict == "proved"


def test_a_gather_that_loses_its_clamp_is_invalid():
    table, at, out = Buffer("T", (3,), "float32"), Buffer("I", (), "int32"), Buffer("Out", (), "float32")

    def gather(index):
        return Loops((table, at, out), (), (Store("Out", (), load(table, index)),))

    clamped = gather(op("max", op("min", load(at), const(2)), const(0)))
    assert judged(clamped, gather(load(at))).reason == "out-of-bounds"
    assert judged(gather(load(at)), clamped).verdict == "proved"


def test_a_shared_value_that_leaves_its_guard_is_not_proved():
    """Both sides compute x / y alike, and only *before* keeps it from a zero."""

    def guarded(x, y):
        return op("select", op("eq", y, 0), 0, op("div", x, y))

    leaking = elementwise(lambda x, y: op("add", guarded(x, y), op("mul", op("div", x, y), 0)))
    assert judged(elementwise(guarded), leaking).reason == "undefined"


def test_one_wrong_element_among_many_alike_is_found():
    def summed(last):
        i = Var("i")
        return elementwise(
            lambda x, y: op("add", op("mul", x, y), op("if", op("eq", i, last), y, x)), size=40
        )

    assert judged(summed(40), summed(17)).difference.index == (17,)


def test_a_whole_power_of_a_negative_base_has_a_bound():
    def centred(exponent, shift):
        return elementwise(lambda x, y: op("add", op("pow", op("sub", -1, op("abs", x)), exponent), shift))

    assert judged(centred(4, 0.1), centred(6, 0.3)).verdict == "refuted"
