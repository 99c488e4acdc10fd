"""What can be asked of a program of any form."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Loops
from fusionverify.ir.sizes import loop_sizes, specialise_loops
from fusionverify.ir.wellformed import check_loops

Program: TypeAlias = Loops


class Port(NamedTuple):
    """An input or output of a program of concrete sizes."""

    name: str
    shape: tuple[int, ...]
    dtype: str


def check_program(program: Program) -> None:
    check_loops(program)


def symbolic_sizes(program: Program) -> list[str]:
    return loop_sizes(program)


def specialise(program: Program, sizes: Mapping[str, int]) -> Program:
    return specialise_loops(program, sizes) if sizes else program


def ports(program: Program) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""
    params = [Port(b.name, tuple(map(value_of, b.shape)), b.dtype) for b in program.params]
    return params, params
