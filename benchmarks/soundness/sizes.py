"""Mutants with open sizes. Each proof for all sizes is held against native runs at 20 settings of them.

python -m benchmarks.soundness.sizes [MUTANTS [FIRST]]
"""

import json
import random
import sys
import time
from collections import Counter
from functools import cache

import numpy as np
from msgspec.structs import replace

from benchmarks.soundness import loop_mutants, tvm_mutants
from benchmarks.soundness.mutants import PAIRS
from fusionverify.adapters.protocol import Feed
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.sources import load, pair_in
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import Inquiry
from fusionverify.judge.open_sizes import runnable, settings
from fusionverify.judge.pair import BadBefore, Pair
from fusionverify.judge.rungs.indexed import SizeStudy
from fusionverify.workers import Worker, WorkerDied


@cache
def right_pairs() -> dict[str, tuple[str, Program, Program]]:
    index = json.loads((PAIRS / "index.json").read_text())
    names = (
        each["name"] for each in index if (each["family"], each["truth"]) == ("open-sizes", "equivalent")
    )
    sides = {name: [load(path) for path in pair_in(PAIRS / "open-sizes" / name)] for name in names}
    return {
        name: (old.form, old.program, new.program)
        for name, (old, new) in sides.items()
        if old.form != "relax"
    }


def _with_detour(graph: Graph, special: int, chance: random.Random) -> Graph:
    """One value takes a way round. Some of them come back to it, and others do but at the `special` size."""
    types, parts = typing_of(graph).types, Assembly(graph.names())
    x = chance.choice(
        [
            node.output
            for node in graph.nodes
            if types[node.output].dtype == "float32" and types[node.output].rank
        ]
    )
    axis, old = chance.randrange(types[x].rank), f"{x} as it was"

    def numbers(*values: int) -> str:
        return parts.constant("n", np.array(values), "int64")

    def part(start: int, stop: int, step: int = 1, of: str = old) -> str:
        return parts.node("onnx.Slice", of, *map(numbers, (start, stop, axis, step)))

    def scaled(test: str) -> str:
        return parts.node("mul", old, parts.node("cast", test, dtype="float32"))

    shape, end = parts.node("onnx.Shape", old), 2**62
    size, slip = parts.node("onnx.Gather", shape, numbers(axis)), chance.choice([0, 0, 1])
    ways = [
        lambda: parts.node("concat", part(0, special), part(special + slip, end), axis=axis),
        lambda: parts.node("concat", part(0, -special), part(-special - slip, end), axis=axis),
        lambda: parts.node("concat", part(special, end), part(0, special), axis=axis),
        lambda: part(0, chance.choice([special, end])),
        lambda: part(-1, -end, -1, part(-1, chance.choice([-special, -end]), -1)),
        lambda: scaled(parts.node(chance.choice(["lt", "ge"]), size, numbers(chance.choice([special, 0])))),
        lambda: scaled(parts.node("not", parts.node("eq", size, numbers(special)))),
        lambda: parts.node("onnx.Reshape", parts.node("onnx.Reshape", old, numbers(-1)), shape),
        lambda: parts.node("onnx.Reshape", parts.node("transpose", old), shape),
        lambda: parts.node("onnx.Expand", part(0, 1), shape),
        lambda: parts.node("add", old, parts.node("onnx.ReduceMax", parts.node("sub", old, old))),
    ]
    parts.node("identity", chance.choice(ways)())
    detour = [*parts.nodes[:-1], replace(parts.nodes[-1], output=x)]
    nodes = (
        each
        for node in graph.nodes
        for each in ([replace(node, output=old), *detour] if node.output == x else [node])
    )
    return replace(graph, constants=(*graph.constants, *parts.constants)).with_nodes(nodes)


def _contradiction(form: str, before: Program, after: Program, special: int, chance: random.Random) -> str:
    tool, names = compiler(form), symbolic_sizes(before)
    runners, values = (
        [tool.build(tool.emit(each)) for each in (before, after)],
        [0, 1, special, special + 1, 2 * special],
    )
    drawn = [{name: chance.choice([1, 2, 3, 7]) for name in names} for _ in range(20)]
    for k, sizes in enumerate(drawn):
        sizes[names[k // len(values) % len(names)]] = (
            values[k % len(values)] + k // (len(values) * len(names)) * 11
        )
    for sizes in runnable(before, drawn, {}):
        try:
            pair = Pair(*[specialise(before, sizes)] * 2, sizes)
            if form == "tir" and 0 in sizes.values():
                pair.trace_all()
            feed = Feed(
                np.random.default_rng(k).normal(size=p.shape).astype(p.dtype)
                for k, p in enumerate(pair.inputs)
            )
            feed.names = [port.name for port in outline(pair.before).inputs]
            expected = runners[0](feed)
        except Exception:
            continue
        try:
            results = zip(expected, runners[1](feed), strict=True)
        except Exception as error:
            return f"at {sizes} after does not run: {str(error)[-150:]}"
        if not all(
            a.shape == b.shape and (np.isclose(a, b, 1e-3, 1e-3) | ~np.isfinite(a)).all() for a, b in results
        ):
            return f"at {sizes} the results differ"
    return ""


def held(number: int) -> tuple[str, str]:
    chance = random.Random(number)
    name, (form, before, after) = chance.choice(sorted(right_pairs().items()))
    special, effort = chance.choice([2, 3, 5, 8, 24, 33, 64]), Effort(deadline=time.monotonic() + 20)
    if chance.random() < 0.2:
        after = tvm_mutants.mutant(after, chance)
    else:
        after = (_with_detour if isinstance(after, Graph) else loop_mutants.mutant)(after, special, chance)
    try:
        study = SizeStudy(before, after, next(settings(symbolic_sizes(before), False)), effort).run(
            is_hasty=True
        )
        if not study.is_complete or Inquiry(before, after, None, effort).decide().scope != "all-extents":
            return "not proved", ""
    except (Malformed, Unsupported, BadBefore):
        return "not proved", ""
    why = _contradiction(form, before, after, special, chance)
    return ("contradicted", f"mutant {number} of {name}: {why}") if why else ("proved", "")


def main(count: int = 5000, first: int = 0) -> int:
    tally = Counter[str]()
    right_pairs()
    with Worker(held) as worker:
        for number in range(first, first + count):
            try:
                outcome, line = worker(number, 60)
            except (WorkerDied, RuntimeError) as error:
                outcome, line = "no answer", f"mutant {number}: {error}"
            tally[outcome] += 1
            print(line, end="\n" * bool(line), flush=True)
    print(dict(tally))
    return int(bool(tally["contradicted"]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
