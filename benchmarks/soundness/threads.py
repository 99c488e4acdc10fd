"""Mutants of programs that are bound to threads: our verdict beside a run in Oclgrind.

python -m benchmarks.soundness.threads [MUTANTS [FIRST]]
"""

import json
import random
import sys
import time
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from benchmarks.soundness.loop_mutants import mutant
from benchmarks.soundness.mutants import PAIRS
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.sources import load, pair_in
from fusionverify.adapters.tvm import oclgrind, rewrites
from fusionverify.ir.errors import Malformed
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import outline
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import Inquiry
from fusionverify.strategies.examples.kernels import for_gpus
from fusionverify.workers import Worker, WorkerDied

_RULES = {
    "matrix-vector": "GEMV",
    "vector-matrix": "Reduction",
    "row-mean": "Reduction",
    "rms-norm": "RMSNorm",
}


@cache
def right_pairs() -> dict[str, tuple[Loops, Loops]]:
    index, tool = json.loads((PAIRS / "index.json").read_text()), compiler("tir")
    names = (each["name"] for each in index if (each["family"], each["truth"]) == ("threads", "equivalent"))
    pairs = {name: tuple(load(path).program for path in pair_in(PAIRS / "threads" / name)) for name in names}
    for name, rule in _RULES.items():
        pairs[name] = for_gpus()[name], tool.lift(rewrites.scheduled(tool.emit(for_gpus()[name]), rule))
    return pairs


@cache
def _expected(name: str) -> tuple[list[Any], list[Any]]:
    before, tool = right_pairs()[name][0], compiler("tir")
    inputs = [
        np.random.default_rng(k).normal(size=p.shape).astype(p.dtype)
        for k, p in enumerate(outline(before).inputs)
    ]
    return inputs, tool.build(tool.emit(before))(inputs)


def held(number: int) -> tuple[str, str, str]:
    """The verdict, what the run shows, and a line for the log."""
    chance, tool = random.Random(number), compiler("tir")
    name, (before, after) = chance.choice(sorted(right_pairs().items()))
    while (changed := mutant(after, chance.randint(2, 9), chance)) == after:
        pass
    native = tool.emit(changed)
    try:
        verdict = Inquiry(
            before, tool.lift(native), None, Effort(patient=False, deadline=time.monotonic() + 10)
        ).decide()
    except Malformed as defect:
        return "invalid", "not built", str(defect)
    inputs, expected = _expected(name)
    try:
        results = oclgrind.simulated(native["main"], inputs)
        shown = (
            "right"
            if all(np.allclose(a, b, 1e-4, 1e-4) for a, b in zip(results, expected, strict=True))
            else "wrong"
        )
    except AssertionError:
        shown = "fault"
    except Exception:
        shown = "not built"
    return (
        verdict.verdict,
        shown,
        f"mutant {number} of {name} is {shown} in Oclgrind, and {str(verdict)[:200]}",
    )


def main(count: int = 1000, first: int = 0) -> int:
    tally = Counter[tuple[str, str]]()
    right_pairs()
    with Worker(held) as worker:
        for number in range(first, first + count):
            try:
                verdict, shown, line = worker(number, 40)
            except (WorkerDied, RuntimeError) as error:
                verdict, shown, line = "no answer", "", f"mutant {number}: {error}"
            tally[verdict, shown] += 1
            if not shown or (
                (verdict in ("proved", "tested") and shown in ("fault", "wrong"))
                or (verdict == "refuted" and shown == "right")
            ):
                print(line, flush=True)
    print(*sorted(tally.items()), sep="\n")
    return int(bool(tally["proved", "fault"] + tally["proved", "wrong"]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
