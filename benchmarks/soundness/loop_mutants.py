"""Random slips in how a loop program is laid out: its extents, predicates, indices, bindings and kinds of memory."""

import random
from collections.abc import Iterator

from msgspec.structs import replace

from fusionverify.ir.build import op, with_regions
from fusionverify.ir.loops import (
    BARRIER,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Load,
    Loops,
    Op,
    Stmt,
    Store,
    Var,
    is_bound,
)
from fusionverify.ir.sizes import loop_sizes
from fusionverify.ir.walk import loads, map_statements, rewrite, statements, subexpressions

_AXES = ("threadIdx.x", "threadIdx.y", "blockIdx.x", "blockIdx.y", "vthread.x")


def _near(expr: Expr, chance: random.Random) -> Expr:
    old = chance.choice([*subexpressions(expr)])
    if isinstance(old, Op) and old.dtype == "bool":
        new: Expr = replace(old, op={"lt": "le", "and": "or"}.get(old.op, old.op))
    elif isinstance(old, Const) and old.dtype != "bool":
        new = replace(old, value=chance.choice([old.value + 1, max(old.value - 1, 1), old.value * 2]))
    else:
        new = (
            old
            if old.dtype == "bool"
            else op(chance.choice(["add", "floordiv", "floormod", "max"]), old, chance.choice([1, 2]))
        )
    return rewrite(expr, lambda each: new if each == old else each)


def _rescoped(buffers: tuple[Buffer, ...], chance: random.Random) -> tuple[Buffer, ...]:
    one = chance.choice(buffers)
    return tuple(
        replace(x, scope=chance.choice(["local", "shared", "global"])) if x is one else x for x in buffers
    )


def _slips(stmt: Stmt, program: Loops, special: int, chance: random.Random) -> Iterator[tuple[Stmt, ...]]:
    """`special` is a size at which alone some of them show."""
    has_threads = any(map(is_bound, statements(program.body)))
    for size in (Var(name) for name in loop_sizes(program)[:1]):
        test = chance.choice(
            [op("ne", size, special), op("lt", size, special), op("ne", op("floormod", size, special), 0)]
        )
        yield from ((If(test, (stmt,), other),) for other in [()] * isinstance(stmt, For))
    match stmt:
        case For():
            yield (replace(stmt, extent=_near(stmt.extent, chance)),)
            yield (replace(stmt, extent=op("min", stmt.extent, special)),)
            yield (replace(stmt, kind=chance.choice(["serial", *_AXES] if has_threads else ["parallel"])),)
            yield (replace(stmt, body=stmt.body[::-1]),)
            if isinstance(inner := stmt.body[0], For) and len(stmt.body) == 1:
                yield (replace(inner, body=(replace(stmt, body=inner.body),)),)
            yield from [(replace(stmt, body=(*stmt.body, BARRIER)),)] * has_threads
        case Block() if stmt.axes:
            at = chance.choice(stmt.axes)
            yield (
                replace(
                    stmt,
                    axes=tuple(
                        replace(x, binding=_near(x.binding, chance)) if x is at else x for x in stmt.axes
                    ),
                ),
            )
            yield from (
                (replace(stmt, where=each),)
                for each in ([None, _near(stmt.where, chance)] if stmt.where else [])
            )
            yield from [(replace(stmt, init=()),)] * bool(stmt.init)
        case Block() if stmt.allocs:
            yield (replace(stmt, allocs=_rescoped(stmt.allocs, chance)),)
        case If():
            yield from ((replace(stmt, condition=_near(stmt.condition, chance)),), stmt.then)
        case Store() if read := [each for each in loads(stmt.value) if each.indices]:
            old = chance.choice(read)
            new = Load(old.buffer, (*old.indices[:-1], _near(old.indices[-1], chance)), old.dtype)
            yield (replace(stmt, value=rewrite(stmt.value, lambda each: new if each == old else each)),)


def mutant(program: Loops, special: int, chance: random.Random) -> Loops:
    if program.allocs and any(map(is_bound, statements(program.body))) and chance.random() < 0.15:
        return replace(program, allocs=_rescoped(program.allocs, chance))
    options = [
        (stmt, new) for stmt in statements(program.body) for new in _slips(stmt, program, special, chance)
    ]
    old, new = chance.choice(options)
    is_done = False

    def changed(stmt: Stmt) -> tuple[Stmt, ...]:
        nonlocal is_done
        if stmt == old and not is_done:
            is_done = True
            return new
        return (stmt,)

    def declared(stmt: Stmt) -> tuple[Stmt]:
        is_leaf = isinstance(stmt, Block) and stmt.axes and all(isinstance(each, Store) for each in stmt.body)
        return (with_regions(stmt) if is_leaf else stmt,)

    return replace(program, body=map_statements(map_statements(program.body, changed), declared))
