"""Verdicts on distinct programs per CPU-second, beside running both sides natively."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.allclose import drawn_inputs, natively_close
from benchmarks.cases import generator_job, named_space
from benchmarks.measure import Row, cpu_seconds
from benchmarks.phases import CHECKING, FLOOR, Profile, profiled
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.targets import resolve_one, rewrite_of
from fusionverify.adapters.tvm import running
from fusionverify.campaign.batch import Batch, Job
from fusionverify.campaign.executors import Pool
from fusionverify.campaign.fuzzing import Fuzzing
from fusionverify.findings.recorder import Recorder
from fusionverify.strategies.space import Recipe
from fusionverify.workers import Worker, WorkerDied

_CASES = {"tvm.fuse_reduction_epilogue": 8_000, "onnx.onnxruntime": 4_000}
_BATCHES_PER_NATIVE_RUN = 2


def _natively(job: Job, recipe: Recipe) -> float:
    """The CPU time to build and run both sides of one pair, and to compare them."""
    (target,) = job.targets
    tool, program = compiler(target.form), named_space(target.name).build(recipe)
    # The adapter compiles a small TVM program more quickly than the usual test does.
    before, build = tool.emit(program), running.build if target.form == "tir" else tool.build
    after, started = rewrite_of(target)(before), time.process_time()
    with suppress(Exception):
        inputs = drawn_inputs(program, np.random.default_rng(0).standard_normal)
        natively_close(build(before), build(after), [inputs])
    return time.process_time() - started


class _Beside(Pool):
    """Gives each batch to the alternatives too, so that all meet the same programs and the same machine."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, 1)
        self._phases, self._native = Worker(partial(profiled, job)), Worker(partial(_natively, job))
        self.aside, self.profile = 0.0, Profile()
        self.native_seconds: list[float] = []

    def submit(self, batch: Batch) -> None:
        started = cpu_seconds()
        self.profile.add(profile := self._phases(batch))
        if profile.fired and batch.number % _BATCHES_PER_NATIVE_RUN == 0:
            with suppress(WorkerDied):  # A wrong result may corrupt the heap.
                self.native_seconds.append(self._native(profile.fired[-1]))
        self.aside += cpu_seconds() - started
        super().submit(batch)


class _Rates(NamedTuple):
    """Verdicts per CPU-second."""

    ours: float
    native: float
    profile: Profile

    def explained(self) -> Row:
        parts = {phase: self.profile.per_case(phase) for phase in FLOOR + CHECKING}
        parts["the rest"] = 1 / self.ours - sum(parts.values())
        figure = ", ".join(f"{phase} {seconds * 1000:.1f}" for phase, seconds in parts.items())
        return Row("Milliseconds of one such verdict", figure)


def _rates(name: str) -> _Rates:
    job = generator_job(resolve_one(name, None), 1, _CASES[name])
    fuzzing, beside, started = Fuzzing(job, Recorder(None)), _Beside(job), cpu_seconds()
    (run,) = fuzzing.run(beside).targets
    ours = (len(beside.profile.fired) - run.verdicts.get("unknown", 0)) / (
        cpu_seconds() - started - beside.aside
    )
    native = 1 / (beside.profile.per_case(*FLOOR) + float(np.mean(beside.native_seconds)))
    return _Rates(ours, native, beside.profile)


def rows() -> Iterator[Row]:
    rates = _rates(name := "tvm.fuse_reduction_epilogue")
    ours, native = rates.ours, rates.native
    yield Row(
        f"Verdicts per CPU-second on `{name}`, beside LLVM and allclose",
        f"{ours:.0f} and {native:.1f}: {ours / native:.1f}×",
        "15× or more",
        ours >= 15 * native,
    )
    yield rates.explained()
    rates = _rates(name := "onnx.onnxruntime")
    ours, native = rates.ours, rates.native
    yield Row(
        f"Verdicts per CPU-second on `{name}`, beside two sessions and allclose",
        f"{ours:.0f} and {native:.0f}: {native / ours:.2f}×",
        "within 2×",
        native <= 2 * ours,
    )
    yield rates.explained()
