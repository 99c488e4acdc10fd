"""Faults and right rewrites in 16-bit floats, and rewrites that overflow or cancel."""

import pytest
import torch
from helpers import case_sides, cases, right_verdicts

import fusionverify as fv
from benchmarks.precision.__main__ import faults_of, inputs_of, planted
from benchmarks.precision.programs import FUSIONS

HALF, BRAIN = torch.float16, torch.bfloat16
# It needs a sum of exactly 2,049 in a product of int8, which only its example has.
_NEEDS_ITS_EXAMPLE = {"int8_scores_threshold_f16"}


@pytest.mark.parametrize("entry", cases("precision"))
def test_a_case_gets_its_verdict_with_its_example_and_with_ones(entry):
    sides = case_sides(entry)
    assert fv.check(*sides).verdict in right_verdicts(entry)
    verdict = fv.check(*((function, [*map(torch.ones_like, inputs)]) for function, inputs in sides))
    assert verdict.verdict in right_verdicts(entry) or (entry["name"] in _NEEDS_ITS_EXAMPLE and not verdict)


@pytest.mark.parametrize("name", ["upcast dropped", "layer norm written out", "split k", "causal attention"])
def test_a_right_fusion_passes_and_each_fault_in_it_is_refuted(name):
    fusion = FUSIONS[name]
    inputs = inputs_of(fusion, "small", "bfloat16")
    right, *wrong = (
        fv.check((fusion.reference, inputs), (planted(fusion, fault), inputs))
        for fault in ("", *faults_of(fusion))
    )
    assert right.passed and all(each.verdict == "refuted" for each in wrong)


def checked(before, after, *inputs, **options):
    return fv.check((before, inputs), (after, inputs), **options)


def tiled(x, w, accumulator):
    parts = zip(x.chunk(48, 1), w.chunk(48, 0), strict=True)
    return sum((a.float() @ b.float()).to(accumulator) for a, b in parts).to(x.dtype)


def test_an_accumulator_is_part_of_the_meaning():
    inputs = torch.ones(1, 96, dtype=BRAIN), torch.ones(96, 1, dtype=BRAIN)
    assert checked(torch.matmul, lambda x, w: tiled(x, w, torch.float32), *inputs)
    narrow = checked(torch.matmul, lambda x, w: tiled(x, w, BRAIN), *inputs, strict_stability=False)
    assert (narrow.verdict, narrow.reason) == ("refuted", "precision")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x, y: x / y, lambda x, y: x * (1 / y)),
        (lambda x, y: x + y - x * 2, lambda x, y: y - x),
        (lambda x, y: (x.float() * y + x).half(), lambda x, y: x * y + x),
        (lambda x, y: x.sigmoid() + y, lambda x, y: 0.5 * torch.tanh(0.5 * x) + 0.5 + y),
    ],
)
def test_other_roundings_in_float16_are_no_alarm(before, after):
    assert checked(before, after, *torch.randn(2, 3, generator=torch.Generator().manual_seed(0)).half())


def test_a_refutation_gives_both_errors():
    x = torch.linspace(-3, 3, 64).to(BRAIN)
    detail = checked(torch.asinh, lambda x: x.asinh() * 0, x).detail
    assert "at the example" in detail and "after errs by 100%, and before errs by 0.1" in detail


def test_the_stated_sensitivity_is_true():
    x = torch.linspace(-3, 3, 64).to(BRAIN)
    verdict = checked(torch.asinh, lambda x: -torch.asinh(-x), x)
    assert (
        verdict.verdict == "tested"
        and 0 < verdict.sensitivity < 0.03
        and "would have shown" in verdict.detail
    )
    scaled = checked(
        torch.asinh, lambda x: (x.float().asinh() * (1 + 1.2 * verdict.sensitivity)).to(BRAIN), x
    )
    assert scaled.verdict == "refuted"


def test_a_check_that_zeros_would_pass_is_unknown():
    def rare(x):
        return torch.asinh(x) * (x.sum() == 0.123)

    verdict = checked(rare, torch.zeros_like, torch.ones(5))
    assert (verdict.verdict, verdict.reason) == ("unknown", "insensitive")


def test_the_example_is_run_with_its_own_values():
    key = torch.tensor([0.3217, 1.7, -2.25])

    def wrong_at_the_key(x):
        return torch.asinh(x) + (torch.asinh(x).sum() == torch.asinh(key).sum())

    assert torch.equal(torch.tensor(checked(torch.asinh, wrong_at_the_key, key).witness.popitem()[1]), key)
    matrix = torch.tensor([[2.0, 1.0], [0.5, 3.0]])
    assert checked(torch.inverse, lambda a: torch.linalg.solve(a, torch.eye(2)), matrix)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_is_a_number(dtype):
    x = torch.ones(8)
    assert checked(lambda x: x.to(dtype), lambda x: (-x).to(dtype), x).verdict == "refuted"
    assert checked(lambda x: x.float(), lambda x: -x.float(), x.to(dtype)).verdict == "refuted"
    assert checked(lambda x: (x + x).to(dtype), lambda x: (2 * x).to(dtype), x)
