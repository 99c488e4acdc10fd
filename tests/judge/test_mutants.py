"""Random mutants of drawn programs, with each verdict held against runs that do not involve the judge."""

import random
from collections import Counter
from contextlib import suppress

import numpy as np
from helpers import decided, edit_block
from msgspec.structs import replace

from fusionverify import strategies
from fusionverify.adapters.registry import compiler
from fusionverify.campaign.drawing import draw
from fusionverify.epilogue import fuse_reduction_epilogue
from fusionverify.ir.build import const
from fusionverify.ir.dtypes import FLOATS, numpy_type
from fusionverify.ir.errors import Declined
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Block, Const, Load, Op, Store
from fusionverify.ir.programs import outline
from fusionverify.ir.walk import rewrite, statements, subexpressions
from fusionverify.linear.fusion import fuse_linear
from fusionverify.semantics.graphs import run_machine

SWAPPED = {"add": "sub", "sub": "add", "mul": "add", "max": "min", "min": "max", "and": "or", "gt": "ge"}
INEXACT = {"div", "exp", "tanh", "sigmoid", "erf", "gelu"}
INTEGER_DIVISIONS = {"div", "mod", "floordiv", "floormod"}


def variants(expr):
    """Expressions that could stand in this one's place. Some are equal to it."""
    match expr:
        case Const(value, dtype) if dtype != "bool" and abs(value) < 100:
            yield const(value + 1, dtype)
        case Load(indices=(first, *rest)):
            yield replace(expr, indices=(Const(0), *rest))
            yield replace(expr, indices=(*rest, first))
        case Op(name, (a, b), dtype) if name in SWAPPED:
            yield Op(SWAPPED[name], (a, b), dtype)
            yield Op(name, (b, a), dtype)
            if a.dtype == dtype:
                yield a
            if isinstance(a, Op) and a.op == name:
                yield Op(name, (a.args[0], Op(name, (a.args[1], b), dtype)), dtype)


def mutate_loops(program, chance):
    if chance.random() < 0.3:
        with suppress(Declined):
            program = fuse_reduction_epilogue(program)
            if chance.random() < 0.6:
                return program
    edits = [
        (block.name, part, old, new)
        for block in statements(program.body)
        if isinstance(block, Block)
        for part in ("init", "body")
        for store in getattr(block, part)
        for old in subexpressions(store.value)
        if old.dtype in FLOATS or old is store.value or not is_static(old)
        for new in variants(old)
    ]
    name, part, old, new = chance.choice(edits)

    def edited(store):
        return replace(store, value=rewrite(store.value, lambda expr: new if expr == old else expr))

    return edit_block(program, name, lambda b: replace(b, **{part: tuple(map(edited, getattr(b, part)))}))


def mutate_graph(graph, chance):
    if chance.random() < 0.5:
        graph = fuse_linear(graph)
        if chance.random() < 0.6:
            return graph
    node, constant = chance.choice(graph.nodes), chance.choice(graph.constants)
    if node.op == "add":
        new = chance.choice([replace(node, op="sub"), replace(node, inputs=node.inputs[::-1])])
    elif node.op == "linear" and node.inputs[2:] and chance.random() < 0.5:
        new = replace(node, inputs=node.inputs[:2])
    else:
        values = constant.array.copy()
        values.flat[chance.randrange(values.size)] += 1
        return graph.with_weights({constant.name: values})
    return graph.with_nodes(new if each is node else each for each in graph.nodes)


def operations(program):
    stores = (stmt for stmt in statements(program.body) if isinstance(stmt, Store))
    return [expr for store in stores for expr in subexpressions(store.value) if isinstance(expr, Op)]


def may_trap(program):
    return any(
        op.op in INTEGER_DIVISIONS and op.dtype not in FLOATS and not isinstance(op.args[1], Const)
        for op in operations(program)
    )


def rounds(program):
    """Whether a run on small integers can round: in a function, in float16 or by a constant."""
    ops = operations(program)
    constants = [arg.value for op in ops for arg in op.args if isinstance(arg, Const) and arg.dtype in FLOATS]
    return any(op.op in INEXACT or op.dtype == "float16" for op in ops) or any(
        value % 0.25 or abs(value) > 1000 for value in constants
    )


def small_integers(program, seed):
    draws = np.random.default_rng(seed)
    ports = outline(program).inputs
    return [np.asarray(draws.integers(-2, 3, port.shape)).astype(numpy_type(port.dtype)) for port in ports]


def agree(old, new, tolerance=0.0):
    """Wherever *before* is defined."""
    for a, b in zip(old, new, strict=True):
        defined = np.isfinite(a.astype(np.float64))
        a, b = a[defined], b[defined]
        if not (np.allclose(a, b, tolerance, tolerance) if tolerance else np.array_equal(a, b)):
            return False
    return True


def hold(verdict, before, after, runner, tolerance):
    run_before, run_after = runner(before), runner(after)

    def both(inputs):
        return [run([values.copy() for values in inputs]) for run in (run_before, run_after)]

    story = f"{verdict}\n{before}\n{after}"
    if verdict.verdict == "proved":
        assert all(agree(*both(small_integers(before, seed)), tolerance) for seed in range(4)), story
    else:
        assert not agree(*both([verdict.witness[port.name] for port in outline(before).inputs])), story


def natively(program):
    return compiler("tir").build(compiler("tir").emit(program))


def test_verdicts_on_loop_mutants_hold_in_llvm():
    chance, seen = random.Random(0), Counter()
    for before in draw(strategies.reduction_epilogues(without=["past-a-tile"]), 0, 70):
        after = mutate_loops(before, chance)
        verdict = decided(before, after, patient=False)
        if after != before and verdict.verdict in ("proved", "refuted") and not may_trap(before):
            hold(verdict, before, after, natively, 1e-2 if rounds(before) else 0.0)
            seen[verdict.verdict] += 1
    assert min(seen["proved"], seen["refuted"]) >= 10, seen


def test_verdicts_on_graph_mutants_hold_in_machine_arithmetic():
    chance, seen = random.Random(0), Counter()
    exact = strategies.linear_chains(
        without=["realistic", "badly-scaled", "float-type", "past-a-tile", "depth"]
    )
    for before in draw(exact, 0, 200):
        after = mutate_graph(before, chance)
        verdict = decided(before, after, patient=False)
        if after != before and verdict.verdict in ("proved", "refuted"):
            tolerance = 1e-4 if any(node.op in INEXACT for node in before.nodes) else 0.0
            hold(verdict, before, after, lambda graph: lambda inputs: run_machine(graph, inputs), tolerance)
            seen[verdict.verdict] += 1
    assert min(seen["proved"], seen["refuted"]) >= 20, seen
