"""Loops that are bound to GPU threads, held against Oclgrind."""

import shutil

import numpy as np
import pytest
import tvm
from helpers import pairs, run_script, sides, without_fusionverify

import fusionverify as fv
from benchmarks.soundness import threads
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.tvm import oclgrind, rewrites
from fusionverify.cli import main
from fusionverify.ir.loops import Var
from fusionverify.strategies.examples import kernels

TVM = compiler("tir")
pytestmark = pytest.mark.skipif(not shutil.which(oclgrind.SIMULATOR), reason="needs Oclgrind")
# Oclgrind takes a read of another thread's local memory for a read of one's own.
_UNSEEN = {"gpu_stage_local"}


@pytest.mark.parametrize("entry", pairs("threads"))
def test_a_pair_gets_its_verdict_and_oclgrind_agrees(entry):
    verdict = fv.check(*sides("threads", entry["name"]))
    assert verdict.verdict in (("proved",) if entry["truth"] == "equivalent" else ("refuted", "invalid"))
    assert verdict.replayed == (verdict.failed and entry["name"] not in _UNSEEN)


def test_a_race_names_two_threads_and_the_address():
    detail = fv.check(*sides("threads", "split_k_blocks")).detail
    assert detail.count("thread (blockIdx.x = ") == 2 and "writes B[" in detail


def kernel(*lines):
    head = '@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")):'
    return tvm.script.from_source("\n    ".join([head, *lines]))


def in_a_block(*lines):
    shared = 'S = T.sblock_alloc_buffer((16,), scope="shared")'
    return kernel(shared, 'for b in T.thread_binding(1, thread="blockIdx.x"):', *(f"    {x}" for x in lines))


def over(count, statement):
    return f'for t in T.thread_binding({count}, thread="threadIdx.x"): {statement}'


def test_the_first_loop_on_an_axis_gives_its_extent():
    after = in_a_block(over(12, "S[t] = A[t]"), over(16, "B[t] = A[t]"))
    assert oclgrind.simulated(after, [np.ones(16, "f"), np.zeros(16, "f")])[1].sum() == 12
    assert fv.check(kernel("for t in range(16): B[t] = A[t]"), after).verdict == "refuted"


def test_an_index_that_threads_share_gets_a_barrier():
    halves = in_a_block(over(16, "S[t // 2] = A[t // 2]"), over(16, "B[t] = S[t // 2]"))
    assert fv.check(kernel("for t in range(16): B[t] = A[t // 2]"), halves).verdict == "proved"
    assert oclgrind.simulated(halves, [np.ones(16, "f"), np.zeros(16, "f")])[1].all()


def test_threads_may_store_the_same_value():
    after = in_a_block(over(16, "S[t] = A[t]"), "B[0] = S[3]")
    assert fv.check(kernel("B[0] = A[3]"), after).verdict == "proved"


@pytest.mark.parametrize("rows", [4096, pytest.param(Var("n"), marks=pytest.mark.slow)])
def test_a_product_of_a_real_size_is_proved(rows):
    stages = kernels._Stages(b=1, i=rows, j=4096, k=4096)
    kernels._with_epilogue(stages, "bi", "kj")
    before = TVM.emit(stages.program())
    assert fv.check(before, rewrites.Matmul(TVM.copy(before))).verdict == "proved"


def test_a_rule_is_watched_as_one_step():
    with fv.watch(out=None) as seen:
        rewrites.GeneralReduction(TVM.emit(kernels.for_gpus()["softmax"]))
    assert seen.verdicts == {"proved": 1}


def test_a_rule_that_drops_a_predicate_is_found_with_a_repro(tmp_path):
    options = [
        "--trait",
        "row-mean.Y:where",
        "--examples",
        "30",
        "--jobs",
        "1",
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(["fuzz", "tvm.dlight.Reduction", *options]) == 1
    (repro,) = tmp_path.glob("run/findings/*/repro.py")
    assert "expected" in run_script(repro, env=without_fusionverify(tmp_path)).stderr


def test_a_tensor_core_is_unknown_by_name():
    before = TVM.emit(kernels.for_gpus()["matmul"])
    schedule = tvm.s_tir.Schedule(rewrites.Matmul(TVM.copy(before)))
    schedule.set_scope("product_init", 0, "wmma.accumulator")
    assert "wmma.accumulator" in fv.check(before, schedule.mod).detail


def test_no_mutant_is_proved_in_which_oclgrind_finds_a_fault():
    outcomes = {threads.held(number)[:2] for number in range(16)}
    assert {("proved", "right"), ("invalid", "fault")} <= outcomes
    assert not outcomes & {("proved", "fault"), ("proved", "wrong")}
