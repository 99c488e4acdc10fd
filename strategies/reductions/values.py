"""What the epilogue computes from the reduction's result."""

from collections.abc import Callable
from typing import Any, TypeAlias

from fusionverify.ir.build import cast, const, op
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.loops import Expr
from fusionverify.ir.walk import loads
from fusionverify.strategies.reductions.draft import Draft, literal

Operand: TypeAlias = Callable[[str, str], Expr]
"""Gives the element of the tensor with this name and type that belongs to the current point."""

_WIDER = {
    "float16": "float32",
    "float32": "float64",
    "float64": "float64",
    "int32": "int64",
    "int64": "int64",
}
_NARROWER = {"float64": "float32", "float32": "float16", "int64": "int32", "int32": "int8", "int16": "int8"}


def _divide(a: Expr, b: Expr) -> Expr:
    return op("div" if a.dtype in FLOATS else "floordiv", a, b)


def _activate(name: str, value: Expr) -> Expr:
    if name == "relu":
        return op("max", value, 0)
    x = value if value.dtype in FLOATS else cast(value, "float32")
    if name == "gelu":
        return op("mul", op("mul", x, 0.5), op("add", op("erf", op("mul", x, 0.5**0.5)), 1))
    return op(name, x)


def _narrower(value: Expr) -> Expr:
    return cast(value, _NARROWER.get(value.dtype, value.dtype))


def epilogue_value(
    draft: Draft, result: Expr, neighbour: Expr, operand: Operand, bias: Callable[[str], Expr]
) -> Expr:
    value = cast(result, draft.dtype)
    if draft["result-twice"] == "neighbour":
        value = op("add", value, cast(neighbour, draft.dtype))
    elif "result-twice" in draft:
        value = op(draft["result-twice"], value, value)
    if "widening-cast" in draft:
        value = cast(
            value, "float32" if draft["widening-cast"] == "to-float" else _WIDER.get(value.dtype, "int32")
        )
    if draft["narrowing-cast"] == "result":
        value = _narrower(value)
    value = _add_terms(draft, value, operand, bias)
    value = _finish(draft, value, operand)
    if "expression-tree" in draft:
        tree = _grow(draft["expression-tree"], value, operand)
        value = tree if set(loads(result)) <= set(loads(tree)) else op("add", value, tree)
    if draft["narrowing-cast"] == "quantise":
        return cast(
            op("max", op("min", value, literal(127, value.dtype)), literal(-127, value.dtype)), "int8"
        )
    return _narrower(value) if draft["narrowing-cast"] == "output" else value


def _add_terms(draft: Draft, value: Expr, operand: Operand, bias: Callable[[str], Expr]) -> Expr:
    dtype = value.dtype
    if "no-bias" not in draft:
        term = bias(dtype)
        if "bias-expression" in draft:
            other = operand("Y", dtype)
            term = op("mul", term, other) if draft["bias-expression"] == "product" else _divide(term, other)
        swapped = "bias-first" in draft or draft["subtraction"] == "result"
        joined = "sub" if draft["subtraction"] in ("bias", "result") else "add"
        value = op(joined, term, value) if swapped else op(joined, value, term)
    if "second-addend" in draft:
        other = operand("X", dtype)
        value = op("add", value, other) if draft["second-addend"] == "tensor" else op("add", other, value)
    if "constant-addend" in draft:
        value = op("add", value, literal(draft["constant-addend"], dtype))
    return op("sub", value, literal(1e-7, dtype)) if draft["subtraction"] == "tiny" else value


def _finish(draft: Draft, value: Expr, operand: Operand) -> Expr:
    dtype, zero = value.dtype, const(0, value.dtype)
    if "scale" in draft:
        factor = operand("Y", dtype) if draft["scale"] == "tensor" else const(3, dtype)
        value = _divide(value, factor) if draft["scale"] == "divide" else op("mul", value, factor)
    if "shift" in draft:
        value = _shift(draft["shift"], value)
    match draft["select"]:
        case "leaky":
            value = op("select", op("gt", value, 0), value, _divide(value, const(4, dtype)))
        case "guarded-division":
            divisor = operand("Y", dtype)
            value = op("if", op("ne", divisor, 0), _divide(value, divisor), zero)
        case "at-zero":
            value = op("select", op("eq", operand("Y", dtype), 0), zero, value)
    if "relu" in draft:
        value = _activate("relu", value)
    if "clip" in draft:
        low = literal(-draft["clip"], dtype) if dtype != "uint8" else zero
        value = op("min", op("max", value, low), literal(draft["clip"], dtype))
    return _activate(draft["activation"], value) if "activation" in draft else value


def _shift(direction: str, value: Expr) -> Expr:
    return op("mul", value, 0.5) if value.dtype in FLOATS else op(direction, value, 1)


def _grow(tree: Any, result: Expr, operand: Operand) -> Expr:
    """An expression of the result's type, from nested tuples."""
    dtype = result.dtype
    if isinstance(tree, str):
        return result if tree == "result" else operand(tree, dtype)
    if not isinstance(tree, tuple | list):
        return literal(tree, dtype)
    name, args = tree[0], [_grow(branch, result, operand) for branch in tree[1:]]
    if not any(map(loads, args)):  # TVM would fold it, and refuses a result that is out of range.
        args[0] = operand("X", dtype)
    match name:
        case "select":
            return op("select", op("lt", args[0], args[1]), operand("Y", dtype), args[0])
        case "div":
            return _divide(args[0], op("max", args[1], 1) if isinstance(tree[2], tuple | list) else args[1])
        case "cast":
            return cast(_narrower(args[0]), dtype)
        case "shift":
            return _shift("shr", args[0])
    if len(args) == 2:
        return op(name, *args)
    return _activate(name if dtype in FLOATS else "relu", args[0])
