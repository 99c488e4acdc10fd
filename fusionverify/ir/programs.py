"""What can be asked of a program of either form."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from fusionverify.ir.dtypes import DTYPES, Number, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.indices import value_of
from fusionverify.ir.inference import graph_sizes, specialise_graph, types_of, typing_of
from fusionverify.ir.loops import Const, Expr, Loops, Op, Var
from fusionverify.ir.reasons import Reason
from fusionverify.ir.sizes import loop_sizes, loop_work, specialise_loops
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import expressions, statements, subexpressions
from fusionverify.ir.wellformed import check_loops

Program: TypeAlias = Loops | Graph


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Outline(NamedTuple):
    """The interface of a program of concrete sizes, and about how many scalar operations it performs.

    `gap` is the first thing that is not modelled. With one, an output may have no known type and shape.
    """

    inputs: list[Port]
    outputs: list[Port]
    work: int
    gap: str = ""


UNKNOWN = Tensor((), "")


def check_program(program: Program) -> None:
    """Raises `Malformed` or `Unsupported`."""
    if isinstance(program, Loops):
        check_loops(program)
    else:
        types_of(program)


def symbolic_sizes(program: Program) -> list[str]:
    return loop_sizes(program) if isinstance(program, Loops) else graph_sizes(program)


def specialise(program: Program, sizes: Mapping[str, int]) -> Program:
    if not sizes:
        return program
    return (
        specialise_loops(program, sizes) if isinstance(program, Loops) else specialise_graph(program, sizes)
    )


def outline(program: Program) -> Outline:
    """Checks the program too, and raises `Malformed`."""
    if isinstance(program, Loops):
        params = [Port(b.name, tuple(map(value_of, b.shape)), b.dtype) for b in program.params]
        try:
            check_loops(program)
        except Unsupported as gap:
            return Outline(params, params, 0, str(gap))
        return Outline(params, params, loop_work(program))
    types, work, why, _ = typing_of(program)
    if any(each.name not in types for each in program.inputs):
        raise Unsupported(why)
    known = {name: each for name, each in types.items() if not is_symbolic(*each.shape)} if why else types
    inputs, outputs = (
        [Port(name, *known.get(name, UNKNOWN)[:2]) for name in names]
        for names in ([each.name for each in program.inputs], program.outputs)
    )
    ports = sum(math.prod(port.shape) for port in {*inputs, *outputs})
    return Outline(inputs, outputs, (0 if is_symbolic(work) else work) + ports, why)


def matching_sizes(program: Program, concrete: Program, known: Mapping[str, int]) -> dict[str, int]:
    """The values of this program's sizes at which it takes the same inputs as a concrete one."""

    def shapes(each: Program) -> list[tuple[object, ...]]:
        return [port.shape for port in (each.params if isinstance(each, Loops) else each.inputs)]

    found = dict(known)
    for open_shape, shape in zip(shapes(program), shapes(concrete), strict=False):
        for size, value in zip(open_shape, shape, strict=False):
            if isinstance(size, str | Var) and isinstance(value, int):
                found[size if isinstance(size, str) else size.name] = value
    if missing := [name for name in symbolic_sizes(program) if name not in found]:
        raise Malformed(Reason.INTERFACE, f"the size {missing[0]} is new")
    return {name: found[name] for name in symbolic_sizes(program)}


def _inner_programs(node: Node) -> Iterator[Program]:
    branches = (value for _, value in node.attrs if isinstance(value, Graph))
    return (inner for inner in (node.program, node.body, *branches) if inner)


def _parts(program: Loops) -> Iterator[Expr]:
    for stmt in statements(program.body):
        for expr in expressions(stmt):
            yield from subexpressions(expr)


def operations_of(program: Loops) -> Iterator[str]:
    return (part.op for part in _parts(program) if isinstance(part, Op))


def loop_programs(program: Program) -> Iterator[Loops]:
    """The program itself, or those that a graph calls."""
    if isinstance(program, Loops):
        yield program
        return
    for node in program.nodes:
        for inner in _inner_programs(node):
            yield from loop_programs(inner)


def dtypes_in(program: Program) -> set[str]:
    """The types of the values that a program computes with, as far as they are known."""
    if isinstance(program, Loops):
        return {*(buffer.dtype for buffer in program.params), *(part.dtype for part in _parts(program))}
    inner = (dtype for node in program.nodes if node.program for dtype in dtypes_in(node.program))
    return {*inner, *(each.dtype for each in typing_of(program).types.values())}


def constants_of(program: Program) -> Iterator[Number]:
    """The single numbers in a program, which are its thresholds, limits and scales."""
    if not isinstance(program, Graph):
        yield from (part.value for part in _parts(program) if isinstance(part, Const))
        return
    for constant in program.constants:
        yield from (
            widest(constant.array).ravel().tolist() if constant.size <= 4 and constant.dtype in DTYPES else ()
        )
    for node in program.nodes:
        yield from (value for _, value in node.attrs if isinstance(value, float))
        for inner in _inner_programs(node):
            yield from constants_of(inner)
