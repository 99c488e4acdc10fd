"""The sizes of loop programs: symbolic ones, concrete ones, and the work that they make."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.indices import Ranges, interval, is_static, loop_range, value_of
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, If, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.walk import all_buffers, map_expressions, rewrite, subexpressions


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
    return replace(
        program,
        params=tuple(map(concrete, program.params)),
        allocs=tuple(map(concrete, program.allocs)),
        body=body,
    )


def bound_sizes(
    program: Loops, shapes: Sequence[tuple[int, ...]], passed: Mapping[str, int]
) -> dict[str, int]:
    """The sizes that these first arguments give a program, with those that are `passed` as numbers."""
    pairs = (
        pair
        for buffer, shape in zip(program.params, shapes, strict=False)
        for pair in zip(buffer.shape, shape, strict=False)
    )
    sizes = {size.name: given for size, given in pairs if isinstance(size, Var)} | dict(passed)
    if missing := set(loop_sizes(program)) - sizes.keys():
        raise Unsupported(f"a call that leaves the size {min(missing)} open")
    return sizes


def loop_work(program: Loops) -> int:
    """An upper estimate of the scalar operations of one run."""
    buffers = all_buffers(program)

    def cost(expr: Expr) -> int:
        if isinstance(expr, Op):
            return 1 + sum(map(cost, expr.args))
        if isinstance(expr, Load) and not all(map(is_static, expr.indices)):
            sizes = zip(buffers[expr.buffer].shape, expr.indices, strict=True)
            return math.prod(size for size, index in sizes if isinstance(size, int) and not is_static(index))
        return 0

    def work(body: Iterable[Stmt], ranges: Ranges) -> int:
        total = 0
        for stmt in body:
            match stmt:
                case Store():
                    total += 1 + cost(stmt.value)
                case For():
                    inner = {**ranges, stmt.var.name: loop_range(stmt.start, stmt.extent, ranges)}
                    total += max(interval(stmt.extent, ranges)[1], 0) * max(work(stmt.body, inner), 1)
                case Block():
                    nested = not all(isinstance(each, Store) for each in stmt.body)
                    bound = {axis.var.name: interval(axis.binding, ranges) for axis in stmt.axes if nested}
                    total += work(stmt.body, {**ranges, **bound})
                case If():
                    total += work(stmt.then + stmt.otherwise, ranges)
        return total

    return work(program.body, {})
