"""Symbolic sizes, and programs at concrete ones."""

from collections.abc import Mapping

from msgspec.structs import replace

from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Buffer, Const, Expr, Loops, Var
from fusionverify.ir.walk import map_expressions, rewrite, subexpressions


def loop_sizes(program: Loops) -> list[str]:
    """The sizes that the caller chooses, in order of appearance."""
    names: list[str] = []
    for buffer in program.params:
        if buffer.scope == "size":
            names.append(buffer.name)
        for size in buffer.shape:
            if not isinstance(size, int):
                names.extend(each.name for each in subexpressions(size) if isinstance(each, Var))
    return list(dict.fromkeys(names))


def specialise_loops(program: Loops, sizes: Mapping[str, int]) -> Loops:
    def fix(expr: Expr) -> Expr:
        return Const(sizes[expr.name], expr.dtype) if isinstance(expr, Var) and expr.name in sizes else expr

    def concrete(buffer: Buffer) -> Buffer:
        shape = tuple(value_of(size, sizes) for size in buffer.shape)
        return replace(buffer, shape=shape, scope="value" if buffer.scope == "size" else buffer.scope)

    body = map_expressions(program.body, lambda expr: rewrite(expr, fix))
    return Loops(tuple(map(concrete, program.params)), tuple(map(concrete, program.allocs)), body)
