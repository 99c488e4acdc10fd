"""Triton kernels beside their references, on the CPU."""

import pytest
import torch
import triton
import triton.language as tl
from helpers import (
    CASES,
    ROOT,
    case_sides,
    cases,
    right_verdicts,
    run_examples,
    run_script,
    without_fusionverify,
)
from triton.language.extra import libdevice

import fusionverify as fv
from fusionverify.cli import main

X = torch.randn(3, 10, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _environment_is_kept(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")


@pytest.mark.parametrize("entry", cases("kernels"))
def test_a_case_gets_its_verdict(entry):
    verdict = fv.check(*case_sides(entry), vary=30 * ("needs" in entry))
    assert verdict.verdict in (["proved"] if entry["truth"] == "equivalent" else right_verdicts(entry))


def test_the_manual_leads_to_a_repro(tmp_path):
    run_examples(ROOT / "docs" / "triton.md", tmp_path)
    (repro,) = tmp_path.glob("found/findings/*/repro.py")
    done = run_script(repro, env=without_fusionverify(tmp_path))
    assert done.returncode == 1 and "before gives" in done.stderr


def test_the_repro_of_a_race_names_two_programs(tmp_path):
    file = CASES / "kernels" / "triton_split_k_load_add_store.py"
    assert main(["check", f"{file}:before", f"{file}:after", "--out", str(tmp_path / "found")]) == 1
    (repro,) = tmp_path.glob("found/findings/*/repro.py")
    assert "race" in run_script(repro, env=without_fusionverify(tmp_path)).stderr


@triton.jit
def _rows(X, Y, N, STEP: tl.constexpr):
    at, inside = tl.program_id(0) * N + tl.arange(0, 16), tl.arange(0, 16) < N
    tl.store(Y + at, STEP(tl.load(X + at, mask=inside).to(tl.float32), inside), mask=inside)


def by_rows(step):
    def fused(x):
        assert x.is_cuda
        y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
        _rows[(len(x),)](x, y, x.shape[1], step)
        return y

    return fused


@triton.jit
def _softmax_in_base_two(x, inside):
    x = tl.where(inside, x * 1.4426950408889634, -float("inf"))
    weights = tl.exp2(x - tl.max(x))
    return weights / tl.sum(weights)


@triton.jit
def _centred_with_the_padding(x, inside):
    return x - tl.sum(x) / 10


@triton.jit
def _tanh(x, inside):
    return libdevice.tanh(x)


@triton.jit
def _in_assembly(x, inside):
    return tl.inline_asm_elementwise("mov.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wrapper_for_cuda_passes_only_beside_its_reference(dtype):
    fused = by_rows(_softmax_in_base_two), X.to(dtype)
    assert fv.check((lambda x: x.softmax(-1), X.to(dtype)), fused)
    assert fv.check((lambda x: (x * 1.1).softmax(-1), X.to(dtype)), fused).verdict == "refuted"


def test_a_lane_that_is_masked_off_may_not_reach_a_result():
    verdict = fv.check((lambda x: x - x.mean(-1, keepdim=True), X), (by_rows(_centred_with_the_padding), X))
    assert (verdict.verdict, verdict.reason) == ("invalid", "unwritten")


def test_a_witness_is_replayed_only_where_the_interpreter_can_run_the_kernel():
    assert fv.check((torch.tanh, X), (by_rows(_tanh), X)).verdict == "proved"
    verdicts = [fv.check((torch.sin, X), (by_rows(step), X)) for step in (_softmax_in_base_two, _tanh)]
    assert [(each.verdict, each.replayed) for each in verdicts] == [("refuted", True), ("refuted", False)]


def test_inline_assembly_is_unknown_by_name():
    verdict = fv.check((torch.clone, X), (by_rows(_in_assembly), X))
    assert verdict.verdict == "unknown" and "inline assembly" in verdict.detail


def test_vary_shrinks_a_fault_of_plain_pytorch_and_lets_a_wrapper_decline():
    def capped(x):
        return x[:, :16].sum(-1)

    def declining(x):
        if x.shape[1] > 16:
            raise ValueError("too wide")
        return capped(x)

    before = (lambda x: x.sum(-1), X)
    assert "x of [1, 17]" in fv.check(before, (capped, X), vary=30).detail
    assert fv.check(before, (declining, X), vary=30).verdict == "proved"


@triton.jit
def _doubling(X, Y, LAST: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(Y + at, tl.load(X + at) * 2, mask=tl.program_id(0) <= LAST)


def test_a_large_example_is_run_and_a_smaller_call_is_judged():
    def fused(last):
        return lambda x: (_doubling[(len(x),)](x, y := torch.empty_like(x), last), y)[1]

    x = torch.randn(2100, 1024, generator=torch.Generator().manual_seed(0))
    verdict = fv.check((lambda x: x + x, x), (fused(2099), x))
    assert verdict.verdict == "tested" and "x of [9, 1024]" in verdict.detail
    assert "result[2099, 0]" in fv.check((lambda x: x + x, x), (fused(2098), x)).detail
