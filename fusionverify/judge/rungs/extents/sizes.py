"""Replacing loop extents, and the buffer dimensions that match them, by symbolic sizes."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping

from msgspec.structs import replace
from networkx.utils import UnionFind

from fusionverify.ir.dtypes import limits
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, Loops, Stmt, Var
from fusionverify.ir.walk import all_buffers, fresh, statements, subexpressions
from fusionverify.judge.rungs.extents.nests import nests_of, require


def _plain(size: int | Expr) -> int | str:
    if isinstance(size, int):
        return size
    require(isinstance(size, Const | Var))
    return size.name if isinstance(size, Var) else int(size.value) if isinstance(size, Const) else 0


def _dimension(side: int, program: Loops, buffer: str, axis: int) -> Hashable:
    names = [param.name for param in program.params]
    return ("param", names.index(buffer), axis) if buffer in names else (side, buffer, axis)


def generalise(before: Loops, after: Loops) -> tuple[Loops, Loops]:
    """Raises `NotUniform` unless every loop runs over whole dimensions and no literal looks like a size."""
    classes, extents, programs = UnionFind(), dict[Hashable, int | str](), (before, after)
    for side, program in enumerate(programs):
        buffers = all_buffers(program)
        for buffer in buffers.values():
            for axis, size in enumerate(map(_plain, buffer.shape)):
                key = _dimension(side, program, buffer.name, axis)
                extents.setdefault(key, size)
                require(size != 0)
                if isinstance(size, str):
                    classes.union(key, ("symbol", side, size))
        for update in itertools.chain.from_iterable(nests_of(program)):
            loops = {loop.var: loop for loop in update.loops}
            for access in update.accesses:
                for axis, (index, length) in enumerate(
                    zip(access.indices, buffers[access.buffer].shape, strict=True)
                ):
                    if isinstance(index, Var):
                        require(index in loops and _plain(loops[index].extent) == _plain(length))
                        classes.union(id(loops[index]), _dimension(side, program, access.buffer, axis))
    _refuse_literals_like_sizes(before, after, [size for size in extents.values() if isinstance(size, int)])
    taken = {s.var.name for p in programs for s in statements(p.body) if isinstance(s, For)}
    taken |= {
        a.var.name for p in programs for s in statements(p.body) if isinstance(s, Block) for a in s.axes
    }
    known, names = set(classes), dict[Hashable, Var]()
    for key, size in extents.items():
        if key in known and key[0] == "param" and classes[key] not in names:  # type: ignore[index]
            names[classes[key]] = Var(fresh(size if isinstance(size, str) else f"n{len(names)}", taken))
            taken.add(names[classes[key]].name)
    require(all(classes[key] in names for key in known))
    symbols = {key: names[classes[key]] for key in known}
    return _with_sizes(0, before, symbols), _with_sizes(1, after, symbols)


def _with_sizes(side: int, program: Loops, symbols: Mapping[Hashable, Var]) -> Loops:
    def resized(buffer: Buffer) -> Buffer:
        keys = (_dimension(side, program, buffer.name, axis) for axis in range(len(buffer.shape)))
        return replace(
            buffer, shape=tuple(symbols.get(key, size) for key, size in zip(keys, buffer.shape, strict=True))
        )

    def visit(stmt: Stmt, sizes: Mapping[Expr, Var]) -> Stmt:
        if isinstance(stmt, For):
            require(id(stmt) in symbols)
            inner = {**sizes, stmt.var: symbols[id(stmt)]}
            return replace(
                stmt, extent=symbols[id(stmt)], body=tuple(visit(each, inner) for each in stmt.body)
            )
        if isinstance(stmt, Block):
            return replace(stmt, axes=tuple(replace(axis, extent=sizes[axis.binding]) for axis in stmt.axes))
        return stmt

    body = tuple(visit(stmt, {}) for stmt in program.body)
    return Loops(tuple(map(resized, program.params)), tuple(map(resized, program.allocs)), body)


def _literals(program: Loops) -> set[float]:
    updates = itertools.chain.from_iterable(nests_of(program))
    values = (expr for update in updates for expr in (update.store.value, update.init) if expr)
    found = (each for value in values for each in subexpressions(value) if isinstance(each, Const))
    return {
        abs(c.value) for c in found if math.isfinite(c.value) and c.value not in (0, 1, -1, *limits(c.dtype))
    }


def _refuse_literals_like_sizes(before: Loops, after: Loops, extents: Iterable[int]) -> None:
    """A mean's divisor, or a constant that the rewrite computed, would be another number at another size."""
    sizes = sorted(set(extents))[-12:]
    products = {
        math.prod(part) for n in (1, 2, 3) for part in itertools.combinations_with_replacement(sizes, n)
    }
    suspects = {size for product in products for size in (product, product - 1, math.sqrt(product)) if size}
    literals = _literals(before)
    require(_literals(after) <= literals)
    require(
        not any(
            math.isclose(c, s, rel_tol=1e-3) or math.isclose(c * s, 1, rel_tol=1e-3)
            for c in literals
            for s in suspects
        )
    )
