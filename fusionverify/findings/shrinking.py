"""The candidates by which the reducer makes a program smaller, while it still fails or a pass still fires."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS, numpy_type
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Constant, Graph, Input
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Block, Loops, Op, Stmt
from fusionverify.ir.programs import Program
from fusionverify.ir.walk import buffers_read, buffers_written, map_statements, statements
from fusionverify.strategies.edits import loops
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.edits.repair import InapplicableEdit, tensor_leaves, with_constants
from fusionverify.strategies.edits.tensors import with_sizes
from fusionverify.trial.reducer import minimise, reductions

Attempt = Callable[[], Program]
Stage = Callable[..., Iterator[Attempt]]
_SMALL = 4
_NO_PROGRAM = (InapplicableEdit, Malformed, Unsupported)


def part_of(graph: Graph, kept: Collection[int]) -> Graph:
    """Only the nodes at these positions. What they need of the others becomes an input, or a constant if it is one."""
    nodes = [node for at, node in enumerate(graph.nodes) if at in kept]
    made = {name for node in nodes for name in node.outputs}
    used = dict.fromkeys(name for node in nodes for name in node.inputs if name)
    outside = {name for at, node in enumerate(graph.nodes) if at not in kept for name in node.inputs}
    inputs, constants = [each for each in graph.inputs if each.name in used], list(graph.constants)
    given = made | {each.name for each in inputs} | graph.weights.keys()
    for name in (name for name in used if name not in given):
        if (kind := typing_of(graph).types.get(name)) is None or not all(
            isinstance(n, int) for n in kind.shape
        ):
            raise InapplicableEdit
        if kind.fixed:
            constants.append(Constant.of(name, np.asarray(kind.fixed()).astype(numpy_type(kind.dtype))))
        else:
            inputs.append(Input(name, kind.shape, kind.dtype))
    outputs = [
        name
        for node in nodes
        for name in node.outputs
        if name
        and (
            name in graph.outputs
            or name in outside
            or (name == node.output and used.keys().isdisjoint(node.outputs))
        )
    ]
    defaults = tuple(each for each in graph.defaults if each.name in used)
    part = replace(
        graph, inputs=tuple(inputs), constants=tuple(constants), outputs=tuple(outputs), defaults=defaults
    )
    if not outputs:
        raise InapplicableEdit
    return part.with_nodes(nodes)


def grown(graph: Graph, kept: Collection[int]) -> set[int]:
    """With the nodes that feed these or use them."""
    made = {name for at in kept for name in graph.nodes[at].outputs if name}
    used = {name for at in kept for name in graph.nodes[at].inputs if name}
    touching = (
        at for at, n in enumerate(graph.nodes) if made.intersection(n.inputs) or used.intersection(n.outputs)
    )
    return {*kept, *touching}


def _around(graph: Graph, suspects: Collection[str]) -> Iterator[Attempt]:
    kept = {at for at, node in enumerate(graph.nodes) if node.label in suspects or node.output in suspects}
    for _ in range(4 * bool(kept)):
        yield partial(part_of, graph, kept)
        kept = grown(graph, kept)


def _fewer_nodes(graph: Graph) -> Iterator[Attempt]:
    """As in delta debugging, but windows overlap, since a pattern may lie across any cut."""
    every, width = range(len(graph.nodes)), len(graph.nodes) // 2
    while width:
        for start in (
            range(0, len(every) - width + 1, max(width // 2, 1)) if 4 * width >= len(every) - 3 else ()
        ):
            yield partial(part_of, graph, every[start : start + width])
        for start in reversed(range(0, len(every), width)):
            yield partial(part_of, graph, {*every[:start], *every[start + width :]})
        width //= 2
    for name in graph.outputs if graph.outputs[1:] else ():
        fewer = replace(graph, outputs=tuple(each for each in graph.outputs if each != name))
        yield partial(fewer.with_nodes, graph.nodes)


def _smaller_sizes(sizes: Collection[int], resize: Callable[[dict[int, int]], Program]) -> Iterator[Attempt]:
    """Distinct sizes stay distinct at first, since equal ones could only be changed together."""
    long = sorted({size for size in sizes if size > 2 * _SMALL})
    free = (n for n in range(2, 99) if n not in sizes)
    if long:
        yield partial(resize, dict(zip(long, free, strict=False)))
    for factor in (16, 4, 2):
        if divisible := {size: size // factor for size in long if size % factor == 0 and size > factor}:
            yield partial(resize, divisible)
    for size in sorted({size for size in sizes if size > _SMALL}, reverse=True):
        smaller = [n for n in (2, 3, 4, 5, 6, 7, size // 2) if n < size and n not in sizes]
        yield from (partial(resize, {size: n}) for n in dict.fromkeys(smaller[:2] + smaller[-1:]))


def _plainer_constants(graph: Graph) -> Iterator[Attempt]:
    """Quarters, of the same signs."""
    plain = {
        each.name: (
            np.copysign(np.clip(np.round(np.abs(each.array.astype(float)) * 4), 1, 16), each.array) / 4
        ).astype(each.array.dtype)
        for each in graph.constants
        if each.dtype in FLOATS and each.size > 1
    }
    changed = {
        name: values for name, values in plain.items() if not np.array_equal(values, graph.weights[name])
    }
    for names in [changed, *([name] for name in changed)][: len(changed) and 9]:
        yield partial(with_constants, graph, {name: changed[name] for name in names})


def _without_block(program: Loops, name: str) -> Loops:
    """A buffer that loses its writer becomes a parameter, and so does one that loses its readers."""

    def kept(stmt: Stmt) -> list[Stmt]:
        return [] if isinstance(stmt, Block) and stmt.name == name else [stmt]

    body = map_statements(program.body, kept)
    read, written = buffers_read(body), buffers_written(body)
    inner = tuple(each for each in program.allocs if each.name in read & written)
    params = tuple(
        b for b in (*program.params, *program.allocs) if b.name in read | written and b not in inner
    )
    if not written:
        raise InapplicableEdit
    return replace(program, params=params, allocs=inner, body=body)


def _simpler_loops(program: Loops) -> Iterator[Attempt]:
    for stmt in statements(program.body):
        if isinstance(stmt, Block):
            yield partial(_without_block, program, stmt.name)
    yield from _smaller_sizes(
        loops.extents(program).values(), lambda sizes: loops.with_extents(sizes, program)
    )
    for block in loops.plain_blocks(program):
        for path, expr in loops.paths(block.body[-1].value):  # type: ignore[union-attr]
            for operand in (arg for arg in getattr(expr, "args", ()) if arg.dtype == expr.dtype):
                yield partial(
                    loops.in_value,
                    block.name,
                    "body",
                    path,
                    Op,
                    partial(lambda new, old: new, operand),
                    program,
                )


def _sizes(graph: Graph) -> Iterator[Attempt]:
    sizes = {size for shape in tensor_leaves(graph).values() for size in shape if isinstance(size, int)}
    return _smaller_sizes(sizes, lambda changes: with_sizes(changes, graph))


def reduced(
    program: Program,
    form: str,
    holds: Callable[[Program], bool],
    deadline: float,
    suspects: Collection[str] = (),
    keep_nodes: bool = False,
) -> Program:
    """The smallest valid program found by the deadline of which `holds` is true. `suspects` are nodes to try first."""

    def candidates(stage: Stage, current: Program) -> Iterator[Program]:
        for attempt in stage(current):
            if time.monotonic() > deadline:
                return
            try:
                made = attempt()
                valid = None if made == current else accepted(form, made)
            except _NO_PROGRAM:
                continue
            if valid and valid != current:
                yield valid

    def still_holds(candidate: Program) -> bool:
        with suppress(*_NO_PROGRAM):
            return holds(candidate)
        return False

    stages: Sequence[Stage] = [_simpler_loops]
    if isinstance(program, Graph):
        near_suspects = partial(candidates, partial(_around, suspects=suspects))
        parts: Iterator[Program] = reductions(program, near_suspects, still_holds)
        program = next(parts, program)
        stages = [_sizes, _plainer_constants] if keep_nodes else [_fewer_nodes, _sizes, _plainer_constants]
    for stage in stages:
        program = minimise(program, partial(candidates, stage), still_holds)
    return program
