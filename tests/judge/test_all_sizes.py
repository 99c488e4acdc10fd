"""Proofs for all sizes, and the search for the least size that fails."""

import pytest
from helpers import pairs, sides
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_helpers import model

import fusionverify as fv
from benchmarks.soundness import sizes
from fusionverify.judge.effort import Effort
from fusionverify.judge.rungs.indexed.indices import IndexSpace, named

_LEAST = {
    "positions_via_int16": "N = 32769",
    "positions_via_float16": "N = 2050",
    "sym_grid_capped": "n = 1025",
    "sym_scratch_128": "n = 129",
    "onnx_unpad_at_multiple": "S = 64",
    "onnx_empty_past": "P = 0",
    "tir_compose_reduction": "n = 0",
    "tir_two_paths": "n = 24",
    "tir_rfactor_inner": "n = 1",
}


@pytest.mark.parametrize("entry", pairs("open-sizes"))
def test_a_pair_gets_its_verdict(entry):
    verdict = fv.check(*sides("open-sizes", entry["name"]))
    assert (verdict.scope == "all-extents") if entry["truth"] == "equivalent" else verdict.failed
    assert _LEAST.get(entry["name"], "") in " ".join(verdict.notes)


def test_a_proof_states_where_before_runs():
    assert "before runs only where T = P + S" in " ".join(
        fv.check(*sides("open-sizes", "onnx_kv_right")).notes
    )


def with_sizes(body):
    return model("(float[N, M] x) => (float[N, M] y)", body)


def test_a_fault_at_one_size_is_found_whatever_the_size():
    size = "s = Shape <end = 1> (x)  k = Constant <value_ints = [3]> ()  c = Constant <value_ints = [921]> ()"
    after = with_sizes(f"{size}  t = Mul(s, k)  e = Equal(t, c)  n = Neg(x)  y = Where(e, n, x)")
    verdict = fv.check(with_sizes("y = Identity(x)"), after)
    assert verdict.verdict == "refuted" and "N = 307" in " ".join(verdict.notes)


def test_what_holds_only_up_to_two_elements_is_not_proved():
    """The third elementary symmetric polynomial, in power sums."""
    sums = "a = ReduceSum(x)  q = Mul(x, x)  b = ReduceSum(q)  u = Mul(q, x)  c = ReduceSum(u)"
    rest = "aa = Mul(a, a)  f = Sub(aa, b)  g = Mul(f, a)  ab = Mul(a, b)  h = Sub(c, ab)  e = Sum(g, h, h)"
    before, after = (
        model("(float[N] x) => (float[N] y)", x) for x in ("y = Identity(x)", f"{sums} {rest} y = Add(x, e)")
    )
    assert fv.check(before, after).verdict == "refuted"


@pytest.mark.slow
def test_no_proof_of_a_mutant_is_contradicted():
    assert {sizes.held(number)[0] for number in range(12)} == {"proved", "not proved"}


_STEPS = st.lists(st.tuples(st.sampled_from("+*/%"), st.integers(1, 12), st.sampled_from("ab")), max_size=5)


@given(_STEPS, st.integers(0, 7), st.integers(0, 5), st.integers(-9, 9))
@settings(max_examples=150, derandomize=True, deadline=None)
def test_a_simplified_index_keeps_its_value(steps, a, b, start):
    space, values = IndexSpace((), Effort()), {"a": a, "b": b}
    index, expected = space.variable(8, "a") + space.variable(6, "b") * 0 + start, a + start
    for op, n, name in steps:
        whole = space.quotient(index, n) if op in "/%" else 0
        index = {"+": index + n * named(name), "*": index * n, "/": whole, "%": index - whole * n}[op]
        expected = {
            "+": expected + n * values[name],
            "*": expected * n,
            "/": expected // n,
            "%": expected % n,
        }[op]
        assert space.put(index, values, None) == expected
        assert not space.holds(index - expected - 1) and not space.holds(expected - 1 - index)
