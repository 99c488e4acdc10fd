"""What can be asked of a program of either form."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from fusionverify.ir.graph import Graph
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Loops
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
