"""Ranges of index expressions. A range may be too wide, but never too narrow."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.indices import INTEGER_OPS
from fusionverify.ir.loops import Const, Expr, Op, Var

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
