"""Random edits of TVM programs. The mutant is written back as a module, so that our lifter is tested too."""

import random
from collections.abc import Iterator

from msgspec.structs import replace

from fusionverify.ir.build import cast, const, op
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.graph import Graph
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Const, Expr, Load, Loops, Op, Stmt, Store
from fusionverify.ir.programs import Program
from fusionverify.ir.walk import map_statements, rewrite, statements, subexpressions

_SIBLINGS = {
    "add": "sub",
    "sub": "add",
    "mul": "add",
    "max": "min",
    "min": "max",
    "gt": "ge",
    "lt": "le",
    "if": "select",
}


def _variants(expr: Expr) -> Iterator[Expr]:
    """What could stand in this expression's place. Some of it is equal."""
    if expr.dtype != "bool":
        yield from (op("add", expr, 0), op("mul", expr, 1), op("min", expr, 100))
        yield from (cast(cast(expr, dtype), expr.dtype) for dtype in ("float16", "float64"))
    match expr:
        case Const(value, dtype) if dtype != "bool" and abs(value) < 1e4:
            yield const(value + 1, dtype)
        case Load(indices=(first, *rest)):
            yield replace(expr, indices=(*rest, first))
        case Op(name, args, dtype) if name in _SIBLINGS:
            yield Op(_SIBLINGS[name], args, dtype)
            yield Op(name, (*args[:-2], args[-1], args[-2]), dtype)
            yield from (arg for arg in args if arg.dtype == dtype)


def _with_store(program: Loops, old: Store, value: Expr) -> Loops:
    def change(stmt: Stmt) -> tuple[Stmt]:
        return (replace(old, value=value) if stmt is old else stmt,)

    return replace(program, body=map_statements(program.body, change))


def masked(program: Program, chance: random.Random) -> Program:
    """For both sides: one stored value gets a bias, and a huge fill where it is negative."""
    if isinstance(program, Graph):
        return program
    store = [stmt for stmt in statements(program.body) if isinstance(stmt, Store)][-1]
    if store.value.dtype not in FLOATS:
        return program
    fill = const(chance.choice([-1e4, -FLOATS[store.value.dtype].largest]), store.value.dtype)
    return _with_store(program, store, op("if", op("gt", store.value, 0), op("add", store.value, 0.3), fill))


def mutant(program: Program, chance: random.Random) -> Program:
    if isinstance(program, Graph):
        node = chance.choice(program.nodes)
        options = [
            replace(node, inputs=node.inputs[::-1]),
            replace(node, op=_SIBLINGS.get(node.op, node.op)),
            replace(node, op="identity", inputs=node.inputs[:1], attrs=(), program=None),
        ]
        new = chance.choice(options)
        return program.with_nodes(new if each is node else each for each in program.nodes)
    store, old, new_expr = chance.choice(
        [
            (stmt, expr, variant)
            for stmt in statements(program.body)
            if isinstance(stmt, Store)
            for expr in subexpressions(stmt.value)
            if expr is stmt.value or not is_static(expr)
            for variant in _variants(expr)
        ]
    )
    return _with_store(program, store, rewrite(store.value, lambda expr: new_expr if expr == old else expr))
