"""What can be asked of a program of either form."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Loops, Var
from fusionverify.ir.shapes import graph_sizes, infer, specialise_graph
from fusionverify.ir.sizes import loop_sizes, loop_work, specialise_loops
from fusionverify.ir.tensors import Tensors
from fusionverify.ir.wellformed import check_loops

Program: TypeAlias = Loops | Graph


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Outline(NamedTuple):
    """The interface of a program of concrete sizes, and about how many scalar operations it performs."""

    inputs: list[Port]
    outputs: list[Port]
    work: int


def check_program(program: Program) -> None:
    """Raises `Malformed` or `Unsupported`."""
    if isinstance(program, Loops):
        check_loops(program)
    else:
        infer(program)


def symbolic_sizes(program: Program) -> list[str]:
    return loop_sizes(program) if isinstance(program, Loops) else graph_sizes(program)


def specialise(program: Program, sizes: Mapping[str, int]) -> Program:
    if not sizes:
        return program
    return (
        specialise_loops(program, sizes) if isinstance(program, Loops) else specialise_graph(program, sizes)
    )


def outline(program: Program) -> Outline:
    """Checks the program too."""
    if isinstance(program, Loops):
        check_loops(program)
        params = [Port(b.name, tuple(map(value_of, b.shape)), b.dtype) for b in program.params]
        return Outline(params, params, loop_work(program))
    tensors = Tensors()
    types = infer(program, tensors)
    inputs, outputs = (
        [Port(n, *types[n][:2]) for n in names]
        for names in ([i.name for i in program.inputs], program.outputs)
    )
    return Outline(
        inputs, outputs, tensors.work + sum(types[name].size for name in {p.name for p in inputs + outputs})
    )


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
        raise Malformed("interface", f"the size {missing[0]} is new")
    return {name: found[name] for name in symbolic_sizes(program)}
