"""Visiting and rebuilding loop programs."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.loops import (
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Load,
    Loops,
    Op,
    Region,
    Stmt,
    Store,
    Var,
)
from fusionverify.ir.scalars import DIVISIONS


def subexpressions(expr: Expr) -> Iterator[Expr]:
    stack = [expr]
    while stack:
        top = stack.pop()
        yield top
        if isinstance(top, Op):
            stack.extend(reversed(top.args))
        elif isinstance(top, Load):
            stack.extend(reversed(top.indices))


def loads(expr: Expr) -> list[Load]:
    return [each for each in subexpressions(expr) if isinstance(each, Load)]


def variables(expr: Expr) -> set[str]:
    return {each.name for each in subexpressions(expr) if isinstance(each, Var)}


def may_trap(expr: Expr) -> bool:
    """Whether this step itself is an integer division by something that may be 0 or −1."""
    if not (isinstance(expr, Op) and expr.op in DIVISIONS and expr.dtype in INTEGERS):
        return False
    return not isinstance(divisor := expr.args[-1], Const) or divisor.value in (0, -1)


def children(stmt: Stmt) -> tuple[Stmt, ...]:
    match stmt:
        case For():
            return stmt.body
        case If():
            return stmt.then + stmt.otherwise
        case Block():
            return stmt.init + stmt.body
    return ()


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    for stmt in body:
        yield stmt
        yield from statements(children(stmt))


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """What a statement itself evaluates, without its children or its declarations."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value)
        case For():
            return (stmt.start, stmt.extent)
        case If():
            return (stmt.condition,)
        case Block():
            return (*(axis.binding for axis in stmt.axes), *([stmt.where] if stmt.where else []))


def buffers_read(body: Iterable[Stmt]) -> set[str]:
    return {each.buffer for stmt in statements(body) for expr in expressions(stmt) for each in loads(expr)}


def buffers_written(body: Iterable[Stmt]) -> set[str]:
    return {stmt.buffer for stmt in statements(body) if isinstance(stmt, Store)}


def local_buffers(body: Iterable[Stmt]) -> dict[str, Buffer]:
    """Those that its blocks allocate. In the body of a loop, each iteration has its own."""
    return {b.name: b for stmt in statements(body) if isinstance(stmt, Block) for b in stmt.allocs}


def all_buffers(program: Loops) -> dict[str, Buffer]:
    return {buffer.name: buffer for buffer in (*program.params, *program.allocs)} | local_buffers(
        program.body
    )


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every subexpression, innermost first."""
    if isinstance(expr, Op):
        expr = Op(expr.op, tuple([rewrite(arg, change) for arg in expr.args]), expr.dtype)
    elif isinstance(expr, Load):
        expr = Load(expr.buffer, tuple([rewrite(index, change) for index in expr.indices]), expr.dtype)
    return change(expr)


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    return rewrite(expr, lambda each: values.get(each.name, each) if isinstance(each, Var) else each)


def map_shape(buffer: Buffer, change: Callable[[Expr], Expr]) -> Buffer:
    return replace(buffer, shape=tuple(d if isinstance(d, int) else change(d) for d in buffer.shape))


def map_expressions(body: Iterable[Stmt], change: Callable[[Expr], Expr]) -> tuple[Stmt, ...]:
    """Apply `change` to every whole expression, in declarations too."""

    def regions(declared: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        if declared is None:
            return None
        return tuple(Region(r.buffer, tuple((change(a), change(n)) for a, n in r.ranges)) for r in declared)

    def visit(stmt: Stmt) -> Stmt:
        match stmt:
            case Store():
                return Store(stmt.buffer, tuple(map(change, stmt.indices)), change(stmt.value))
            case For():
                inner = tuple(map(visit, stmt.body))
                return replace(stmt, start=change(stmt.start), extent=change(stmt.extent), body=inner)
            case If():
                then, otherwise = tuple(map(visit, stmt.then)), tuple(map(visit, stmt.otherwise))
                return If(change(stmt.condition), then, otherwise)
            case Block():
                axes = tuple(
                    replace(a, start=change(a.start), extent=change(a.extent), binding=change(a.binding))
                    for a in stmt.axes
                )
                return replace(
                    stmt,
                    axes=axes,
                    body=tuple(map(visit, stmt.body)),
                    init=tuple(map(visit, stmt.init)),
                    where=stmt.where and change(stmt.where),
                    reads=regions(stmt.reads),
                    writes=regions(stmt.writes),
                    allocs=tuple(map_shape(buffer, change) for buffer in stmt.allocs),
                )

    return tuple(map(visit, body))


def map_statements(body: Iterable[Stmt], change: Callable[[Stmt], Iterable[Stmt]]) -> tuple[Stmt, ...]:
    """Replace every statement, innermost first, by what `change` returns. Emptied loops are dropped."""
    result: list[Stmt] = []
    for stmt in body:
        match stmt:
            case For():
                stmt = replace(stmt, body=map_statements(stmt.body, change))
                if not stmt.body:
                    continue
            case If():
                then, otherwise = map_statements(stmt.then, change), map_statements(stmt.otherwise, change)
                stmt = If(stmt.condition, then, otherwise)
            case Block():
                init, inner = map_statements(stmt.init, change), map_statements(stmt.body, change)
                stmt = replace(stmt, init=init, body=inner)
        result.extend(change(stmt))
    return tuple(result)


def fresh(name: str, taken: Iterable[str]) -> str:
    """`name`, numbered if it is taken."""
    used = taken if isinstance(taken, set | dict) else set(taken)
    candidate, count = name, 0
    while candidate in used:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def without_temporaries(body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
    """A reduction with several results names each new value, and then stores them all. This stores them directly."""
    values, rest = dict[Expr, Expr](), body
    while (
        len(rest) == 1
        and isinstance(block := rest[0], Block)
        and not (block.axes or block.where or block.init)
    ):
        match block.allocs, block.body:
            case (Buffer(name, (), dtype),), (Store(first, (), value), *others) if first == name:
                values[Load(name, (), dtype)], rest = value, tuple(others)
            case _:
                return body
    stores = [
        Store(x.buffer, x.indices, values[x.value])
        for x in rest
        if isinstance(x, Store) and x.value in values
    ]
    named = {each.buffer for each in values if isinstance(each, Load)}
    is_apart = all(
        buffers_read(stores[k:]).isdisjoint(named | buffers_written(stores[:k])) for k in range(len(stores))
    )
    return tuple(stores) if len(stores) == len(rest) == len(values) > 0 and is_apart else body
