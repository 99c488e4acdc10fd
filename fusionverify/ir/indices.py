"""Integer expressions that do not depend on data: indices, extents and predicates."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from fusionverify.ir.dtypes import INTEGERS, wrap
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Const, Expr, Load, Op, Var

Env: TypeAlias = dict[str, int]
Index: TypeAlias = tuple[int, ...]


def truncating_div(a: int, b: int) -> int:
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


INTEGER_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": truncating_div,
    "mod": lambda a, b: a - b * truncating_div(a, b),
    "floormod": operator.mod,
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
}


def is_static(expr: Expr) -> bool:
    """Whether the loop variables alone decide the value."""
    if isinstance(expr, Op):
        return expr.dtype in INTEGERS and all(map(is_static, expr.args))
    return not isinstance(expr, Load) and expr.dtype in INTEGERS


def compile_index(expr: Expr) -> Callable[[Env], int]:
    if isinstance(expr, Var):
        return operator.itemgetter(expr.name)
    if isinstance(expr, Const) and expr.dtype in INTEGERS:
        number = int(expr.value)
        return lambda env: number
    if isinstance(expr, Op) and expr.dtype in INTEGERS:
        return _compile_op(expr.op, [compile_index(arg) for arg in expr.args], expr.dtype)
    raise Unsupported("an extent, a binding or a stored index that depends on data")


def _compile_op(name: str, args: list[Callable[[Env], int]], dtype: str) -> Callable[[Env], int]:
    a, b = args[0], args[-1]
    if name == "cast":
        return (lambda env: int(a(env) != 0)) if dtype == "bool" else (lambda env: wrap(a(env), dtype))
    if name in ("select", "if"):
        return lambda env: args[1](env) if a(env) else b(env)
    function = INTEGER_OPS[name]
    if len(args) == 1:
        return lambda env: function(a(env))
    if dtype == "bool":
        return lambda env: function(a(env), b(env))
    low, high = INTEGERS[dtype]

    def wrapping(env: Env) -> int:
        value: int = function(a(env), b(env))
        return value if low <= value <= high else wrap(value, dtype)

    return wrapping


def compile_indices(exprs: tuple[Expr, ...]) -> Callable[[Env], Index]:
    names = [expr.name for expr in exprs if isinstance(expr, Var)]
    if len(names) == len(exprs) > 1:
        return operator.itemgetter(*names)
    parts = [compile_index(expr) for expr in exprs]
    return lambda env: tuple([part(env) for part in parts])


def value_of(size: int | Expr, env: Mapping[str, int] | None = None) -> int:
    return size if isinstance(size, int) else int(compile_index(size)(dict(env or {})))


Interval: TypeAlias = tuple[int, int]
Ranges: TypeAlias = Mapping[str, Interval]


def interval(expr: Expr, ranges: Ranges) -> Interval:
    """The least and the greatest value, both included."""
    whole = INTEGERS.get(expr.dtype, INTEGERS["int64"])
    match expr:
        case Var(name):
            return ranges.get(name, whole)
        case Const(value) if math.isfinite(value) and expr.dtype in INTEGERS:
            return int(value), int(value)
        case Op(op, args) if all(arg.dtype in INTEGERS for arg in args):
            low, high = _apply(op, [interval(arg, ranges) for arg in args]) or whole
            return (low, high) if whole[0] <= low and high <= whole[1] else whole
    return whole


def _apply(op: str, args: list[Interval]) -> Interval | None:
    (a, b), (c, d) = args[0], args[-1]
    match op:
        case "cast":
            return a, b
        case "select" | "if":
            return args[1] if a else args[2] if not b else (min(args[1][0], c), max(args[1][1], d))
        case "not":
            return 1 - b, 1 - a
        case "floormod" | "mod" if c > 0 and (a >= 0 or op == "floormod"):
            return (a % c, b % c) if c == d and a // c == b // c else (0, d - 1)
        case "floordiv" | "div" if c <= 0:
            return None
        case (
            "add"
            | "sub"
            | "mul"
            | "min"
            | "max"
            | "floordiv"
            | "div"
            | "lt"
            | "le"
            | "gt"
            | "ge"
            | "and"
            | "or"
        ):
            corners = [int(INTEGER_OPS[op](x, y)) for x in (a, b) for y in (c, d)]
            return min(corners), max(corners)
    return None


def loop_range(start: Expr, extent: Expr, ranges: Ranges) -> Interval:
    first = interval(start, ranges)
    return first[0], first[1] + interval(extent, ranges)[1] - 1
