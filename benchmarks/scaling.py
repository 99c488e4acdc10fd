"""Time and memory at ten times the usual size, beside the growth of the work."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fusionverify as fv
from benchmarks.measure import Row
from fusionverify.ir.programs import Program, outline
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import judge
from fusionverify.linear.models import of_widths
from fusionverify.linear.study import study

Task = tuple[Callable[[], bool], int]
"""Something that returns whether it passed, and the scalar operations of the programs that it is about."""

_NOISE = 1.25
# The seconds that `analyze` may take, and the chains that are slowest or once were.
_WIDTHS = {
    3: ("6,3,6,6", "16,8,16,16", "48,47,48,48", "128,64,128,128", "512,256,512,512", "512,511,512,512"),
    10: ("1024,1023,1024,1024", "1280,1279,1280,1280", "4096,256,4096,4096", "4096,4096,4096,4096"),
}
_STAGE = """
    temp{k} = T.sblock_alloc_buffer((4, 4))
    for i, j, k in T.grid(4, 4, 4):
        with T.sblock("reduce{k}"):
            a, b, c = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp{k}[a, b] = T.float32(0)
            temp{k}[a, b] = temp{k}[a, b] + A[{k}, a, c] * B[c, b]
    for i, j in T.grid(4, 4):
        with T.sblock("epilogue{k}"):
            a, b = T.axis.remap("SS", [i, j])
            D[{k}, a, b] = temp{k}[a, b] + C[a, b]
"""


def _composing(chain: Program) -> int:
    """The operations of multiplying a chain's matrices, which whoever checks the product must account for."""
    shapes = [each.shape for each in getattr(chain, "constants", ()) if len(each.shape) == 2]
    return sum(2 * shapes[0][0] * rows * columns for rows, columns in shapes[1:])


def _checking(before: Program, after: Program) -> Task:
    def check() -> bool:
        return judge(before, after, None, Effort()).verdict in ("proved", "tested")

    return check, outline(before).work + outline(after).work + _composing(before)


def _check_chain(layers: int, width: int) -> Task:
    chain = of_widths([width] * (layers + 1)).program
    return _checking(chain, fv.fuse_linear(chain))


def _check_blocks(blocks: int) -> Task:
    stack, square = f"T.Buffer(({blocks // 2}, 4, 4))", "T.Buffer((4, 4))"
    head = f"@T.prim_func(s_tir=True)\ndef main(A: {stack}, B: {square}, C: {square}, D: {stack}):"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "stages.py")
        path.write_text(head + "".join(_STAGE.format(k=k) for k in range(blocks // 2)))
        before = after = fv.load(path)
    for k in range(blocks // 2):
        after = fv.fuse_reduction_epilogue(after, f"reduce{k}", f"epilogue{k}")
    return _checking(before, after)


def _analyze(layers: int, width: int) -> Task:
    model = of_widths([width, *[width // 2] * (layers - 1), width])._replace(has_weights=True)
    return lambda: study("chain", model)[1].exit_code == 0, outline(model.program).work + _composing(
        model.program
    )


def _cost(task: Task) -> tuple[float, float, float]:
    """Seconds, peak bytes and work. Tracing slows Python down, so memory has a run of its own."""
    action, work = task
    tracemalloc.start()
    passed = action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if not passed:
        raise RuntimeError("a correct fusion did not pass")
    times = []
    for _ in range(2):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times), peak, work


def _seconds_to_analyze(dims: str) -> float:
    """The CPU time of the whole command on a weights file, with one BLAS thread."""
    random, shapes = np.random.default_rng(0), itertools.pairwise(map(int, dims.split(",")))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "chain.npz")
        matrices = [random.standard_normal(shape, np.float32) for shape in shapes]
        fv.save(fv.linear_chain(matrices), path)
        started = sum(os.times()[2:4])
        command = [str(Path(sys.executable).with_name("fusionverify")), "analyze", str(path)]
        subprocess.run(command, check=True, capture_output=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
        return sum(os.times()[2:4]) - started


def rows() -> Iterator[Row]:
    for limit, chains in _WIDTHS.items():
        slowest, dims = max((_seconds_to_analyze(dims), dims) for dims in chains)
        widest = chains[-1].partition(",")[0]
        label = f"`analyze`, three layers up to width {widest}"
        yield Row(label, f"{slowest:.1f} s of CPU time, for {dims}", f"{limit} s", slowest <= limit)
    cases: list[tuple[str, Callable[[int], Task], int]] = [
        ("`check`, {} → {} layers of width 8", partial(_check_chain, width=8), 4),
        ("`check`, {} → {} blocks", _check_blocks, 4),
        ("`check`, two layers of width {} → {}", partial(_check_chain, 2), 8),
        ("`check`, two layers of width {} → {}", partial(_check_chain, 2), 256),
        ("`analyze`, {} → {} layers of width 32", partial(_analyze, width=32), 4),
        ("`analyze`, two layers of width {} → {}", partial(_analyze, 2), 12),
        ("`analyze`, two layers of width {} → {}", partial(_analyze, 2), 256),
    ]
    for label, make, usual in cases:
        small, large = _cost(make(usual)), _cost(make(10 * usual))
        seconds, memory, work = (b / a for a, b in zip(small, large, strict=True))
        figure = f"time {seconds:.1f}× (to {large[0]:.2f} s), memory {memory:.1f}×"
        yield Row(
            label.format(usual, 10 * usual),
            figure,
            f"the work's {work:.1f}×",
            seconds >= 1 / _NOISE and max(seconds, memory) <= _NOISE * work,
        )
