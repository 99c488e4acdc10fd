"""Verdicts per CPU-second, beside running both sides natively and beside no check at all."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np

from benchmarks.allclose import drawn_inputs, natively_close
from benchmarks.cases import default_space
from benchmarks.measure import Row, cpu_seconds
from fusionverify.adapters.form import adapter
from fusionverify.api.fuzzing import Fuzzing
from fusionverify.campaign.batch import Batch
from fusionverify.campaign.executors import Pool
from fusionverify.campaign.job import Job
from fusionverify.campaign.steering import steered
from fusionverify.campaign.targets import resolve_one, rewrite_of
from fusionverify.strategies.space import Recipe, Space
from fusionverify.workers import Worker, WorkerDied

_CASES = {"tvm.fuse_reduction_epilogue": 20_000, "onnx.onnxruntime": 8_000}
_BATCHES_PER_NATIVE_RUN = 2


def _unchecked(job: Job, batch: Batch) -> tuple[float, list[Recipe]]:
    """Draw, emit and rewrite. Returns the CPU time, and the recipes on which the rewrite fired."""
    (target,), fired = job.targets, []
    tool, rewrite, space = adapter(target.form), rewrite_of(target), _space(target.name)
    started = time.process_time()
    for recipe in batch.recipes or steered(job, space, batch):
        native = tool.emit(space.build(recipe))
        with suppress(Exception):
            if not tool.same(native, rewrite(native)):
                fired.append(recipe)
    return time.process_time() - started, fired


def _natively(job: Job, recipe: Recipe) -> float:
    """The CPU time to build and run both sides of one pair, and to compare them."""
    (target,) = job.targets
    tool, program = adapter(target.form), _space(target.name).build(recipe)
    before = tool.emit(program)
    after, started = rewrite_of(target)(before), time.process_time()
    with suppress(Exception):
        inputs = drawn_inputs(program, np.random.default_rng(0).standard_normal)
        natively_close(tool.build(before), tool.build(after), [inputs])
    return time.process_time() - started


@cache
def _space(name: str) -> Space:
    return default_space(resolve_one(name, None))


class _Beside(Pool):
    """Gives each batch to the alternatives too, so that all meet the same programs and the same machine."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, 1)
        self._floor, self._native = Worker(partial(_unchecked, job)), Worker(partial(_natively, job))
        self.aside = self.floor_seconds = self.fired = 0.0
        self.native_seconds: list[float] = []

    def submit(self, batch: Batch) -> None:
        started = cpu_seconds()
        seconds, fired = self._floor(batch)
        self.floor_seconds += seconds
        self.fired += len(fired)
        if fired and batch.number % _BATCHES_PER_NATIVE_RUN == 0:
            with suppress(WorkerDied):  # A wrong result may corrupt the heap.
                self.native_seconds.append(self._native(fired[-1]))
        self.aside += cpu_seconds() - started
        super().submit(batch)


def _rates(name: str) -> tuple[float, float, float]:
    """Ours, that of the native check, and the floor."""
    job = Job((resolve_one(name, None),), 1, _CASES[name])
    fuzzing, beside, started = Fuzzing(job, None), _Beside(job), cpu_seconds()
    ours = fuzzing.run(beside).targets[0].decided / (cpu_seconds() - started - beside.aside)
    floor = beside.floor_seconds / beside.fired
    return ours, 1 / (floor + float(np.mean(beside.native_seconds))), 1 / floor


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
