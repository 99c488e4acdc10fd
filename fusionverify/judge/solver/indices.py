"""Index conditions as integer arithmetic. This runs in the solver's process."""

import operator
from collections.abc import Sequence
from typing import Any

import z3

from fusionverify.ir.dtypes import holds
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Const, Expr, Op, Var
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.walk import variables
from fusionverify.judge.solver.equalities import solve


def _floor(a: Any, b: Any) -> Any:
    return z3.If(b > 0, a / b, -a / -b)


def _truncated(a: Any, b: Any) -> Any:
    return z3.If((a >= 0) == (b > 0), _floor(a, b), -_floor(-a, b))


_OPERATIONS: dict[str, Any] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", *COMPARISONS)},
    "and": z3.And,
    "or": z3.Or,
    "not": z3.Not,
    "select": z3.If,
    "if": z3.If,
    "floordiv": _floor,
    "floormod": lambda a, b: a - b * _floor(a, b),
    "div": _truncated,
    "mod": lambda a, b: a - b * _truncated(a, b),
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a > b, a, b),
}


def _encode(expr: Expr) -> Any:
    match expr:
        case Var(name):
            return z3.Int(name)
        case Const(value, dtype):
            return z3.BoolVal(bool(value)) if dtype == "bool" else z3.IntVal(value)
        case Op("cast", (inner,), dtype) if "bool" not in (dtype, inner.dtype) and holds(dtype, "int32"):
            return _encode(inner)
        case Op(op, args) if op in _OPERATIONS:
            return z3.simplify(_OPERATIONS[op](*map(_encode, args)))
    raise Unsupported("this index")


def satisfy(conditions: Sequence[Expr], work: int) -> dict[str, int] | bool | None:
    try:
        result, model = solve([_encode(condition) for condition in conditions], work)
    except (Unsupported, z3.Z3Exception):
        return None
    if model is None:
        return False if result == z3.unsat else None
    return {name: model.eval(z3.Int(name), True).as_long() for each in conditions for name in variables(each)}
