"""Verdicts per CPU-second, beside running both sides natively and beside no check at all."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from benchmarks.allclose import drawn_inputs, natively_close
from benchmarks.measure import Row, cpu_seconds
from fusionverify.adapters.form import adapter
from fusionverify.api.fuzzing import Fuzzing
from fusionverify.campaign.batch import Batch
from fusionverify.campaign.executors import Inline
from fusionverify.campaign.job import Job
from fusionverify.campaign.steering import steered
from fusionverify.campaign.targets import resolve_one, rewrite_of
from fusionverify.ir.programs import Program
from fusionverify.workers import Worker, WorkerDied

_CASES = {"tvm.fuse_reduction_epilogue": 10_000, "onnx.onnxruntime": 6_000}
_RUN_NATIVELY = 150


class _Recording(Inline):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.batches: list[Batch] = []

    def submit(self, batch: Batch) -> None:
        self.batches.append(batch)
        super().submit(batch)


def _unchecked(job: Job, batches: Sequence[Batch]) -> list[Program]:
    """Draw, emit and rewrite. Returns the programs on which the rewrite fired."""
    (target,), fired = job.targets, []
    tool, rewrite, space = adapter(target.form), rewrite_of(target), job.source(target)[1]
    assert space is not None
    for batch in batches:
        for recipe in batch.recipes or steered(job, space, batch):
            native = tool.emit(program := space.build(recipe))
            with suppress(Exception):
                if not tool.same(native, rewrite(native)):
                    fired.append(program)
    return fired


def _native_seconds(job: Job, programs: Sequence[Program]) -> float:
    """For one pair. A wrong result may corrupt the heap, so this runs in a child."""
    (target,), random = job.targets, np.random.default_rng(0)
    tool, rewrite = adapter(target.form), rewrite_of(target)

    def check(program: Any) -> float:
        before = tool.emit(program)
        after, started = rewrite(before), time.process_time()
        with suppress(Exception):
            natively_close(
                tool.build(before), tool.build(after), [drawn_inputs(program, random.standard_normal)]
            )
        return time.process_time() - started

    seconds = []
    with Worker(check) as worker:
        for program in programs[:: len(programs) // _RUN_NATIVELY]:
            with suppress(WorkerDied):
                seconds.append(worker(program))
    return float(np.mean(seconds))


def _rates(name: str) -> tuple[float, float, float]:
    """Ours, that of the native check, and the floor."""
    job = Job((resolve_one(name, None),), 1, _CASES[name])
    fuzzing, executor, started = Fuzzing(job, None), _Recording(job), cpu_seconds()
    ours = fuzzing.run(executor).targets[0].decided / (cpu_seconds() - started)
    started = cpu_seconds()
    fired = _unchecked(job, executor.batches)
    floor = (cpu_seconds() - started) / len(fired)
    return ours, 1 / (floor + _native_seconds(job, fired)), 1 / floor


def rows() -> Iterator[Row]:
    ours, native, floor = _rates(name := "tvm.fuse_reduction_epilogue")
    measure = f"Verdicts per CPU-second on `{name}`"
    yield Row(
        f"{measure}, beside LLVM and allclose",
        f"{ours:.0f} and {native:.1f}: {ours / native:.1f}×",
        "25× or more",
        ours >= 25 * native,
    )
    yield Row(
        "The same, beside no check at all",
        f"{ours:.0f} and {floor:.0f}: {floor / ours:.2f}×",
        "within 2×",
        floor <= 2 * ours,
    )
    ours, native, _ = _rates(name := "onnx.onnxruntime")
    yield Row(
        f"Verdicts per CPU-second on `{name}`, beside two sessions and allclose",
        f"{ours:.0f} and {native:.0f}: {ours / native:.2f}×",
        "no slower",
        ours >= native,
    )
