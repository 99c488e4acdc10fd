"""The domain of rounding bounds: a reference value, and how far a machine's result can be from it.

The bound is a running error analysis (Higham, Accuracy and Stability of Numerical Algorithms, §3.3).
It is zero wherever no step has to round, and infinite or NaN wherever nothing can be said.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, bits, holds, widest
from fusionverify.ir.scalars import COMPARISONS, OPERATIONS, REAL_FUNCTIONS, STEPS
from fusionverify.semantics.machine import pick

UNDEFINED, WRAPPED, OUT_OF_BOUNDS, UNWRITTEN = 1, 2, 4, 8
FLAGS = {"out-of-bounds": UNDEFINED | OUT_OF_BOUNDS, "unwritten": UNDEFINED | UNWRITTEN}

# A tensor with more elements than this gets one grain for all of them, to save memory.
_LARGE = 2**20
# Libraries are within a few units in the last place; this leaves room for their fast approximations.
_FUNCTION_ROUNDINGS = 16
# These are usually computed through exp or a polynomial, so their error near zero is absolute.
_ABSOLUTE_ERROR = frozenset({"tanh", "sigmoid", "erf", "sin", "cos", "atan", "log", "log2", "log1p"})
_DOMAINS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("log", "log2", "rsqrt"), lambda x: x > 0),
    "log1p": lambda x: x > -1,
    "sqrt": lambda x: x >= 0,
}


class Bounded(NamedTuple):
    """Each field but `dtype` is an array or a scalar, and they broadcast together.

    As a sum of products, the value has terms whose sizes add up to `mass` and that are all multiples
    of `grain`. While mass/grain fits the type's precision, every order of evaluation is exact.
    """

    dtype: str
    value: Any
    error: Any
    mass: Any
    grain: Any
    flags: Any


def grain_of(value: Any) -> Any:
    """The largest power of two that divides a float; infinite for zero."""
    fraction, exponent = np.frexp(np.where(np.isfinite(value), value, 0))
    digits = (fraction * 2.0**53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits).astype(np.float64), exponent - 53))


def _integer(dtype: str, value: Any, error: Any, flags: Any) -> Bounded:
    return Bounded(dtype, value, error, 0.0, 1.0, flags)


def _unsure(doubt: Any) -> Any:
    return np.where(doubt, np.inf, 0.0)


class Bounds:
    """With `any_order`, the bound also allows for a backend that reassociates sums.

    `slack` grants a relative error to the constants that may be folded ones: all, or those of these sizes.
    Call it under `np.errstate(all="ignore")`.
    """

    def __init__(self, any_order: bool = False, slack: bool | Collection[Number] = False) -> None:
        self._any_order, self._saw_infinity = any_order, False
        self._slack = slack if isinstance(slack, bool) else list(slack)

    def exact(self, values: Array, dtype: str, each_grain: bool = False) -> Bounded:
        value = widest(values)
        if dtype in INTEGERS:
            return _integer(dtype, value, 0.0, 0)
        if each_grain or value.size <= _LARGE:
            return Bounded(dtype, value, 0.0, np.abs(value), grain_of(value), 0)
        parts = np.array_split(value.ravel(), value.size // _LARGE)
        return Bounded(dtype, value, 0.0, np.abs(value), min(grain_of(part).min() for part in parts), 0)

    def literal(self, values: Array, dtype: str) -> Bounded:
        result = self.exact(values, dtype)
        if dtype in INTEGERS:
            return result
        self._saw_infinity |= bool(np.isinf(result.value).any())
        if self._slack:
            kind = FLOATS[dtype]
            error = np.where(np.isfinite(result.value), result.mass, 0)
            error *= 4 * kind.unit
            error += (result.mass > 0) * kind.smallest
            result = result._replace(
                error=error if self._slack is True else error * np.isin(result.mass, self._slack)
            )
        missing = np.isnan(result.value)
        return result._replace(flags=missing * UNDEFINED) if missing.any() else result

    def const(self, value: Number, dtype: str) -> Bounded:
        return self.literal(np.asarray(value, np.float64 if dtype in FLOATS else np.int64), dtype)

    def undefined(self, dtype: str, reason: str, detail: str) -> Bounded:
        return self.const(0, dtype)._replace(flags=FLAGS[reason])

    def apply(self, op: str, dtype: str, args: Sequence[Bounded]) -> Bounded:
        result = self._apply(op, dtype, args)
        if not self._saw_infinity or dtype not in FLOATS or op in ("select", "pick", "min", "max"):
            return result
        # An infinite constant, as in a mask, gives an exact result whatever the rounding of the other operand.
        absorbs = reduce(np.logical_or, (np.isinf(arg.value) & (arg.error == 0) for arg in args))
        absorbs = absorbs & reduce(np.logical_and, (np.isfinite(arg.error) for arg in args))
        if op in ("mul", "div"):
            absorbs = absorbs & reduce(
                np.logical_and, ((np.abs(arg.value) > arg.error) | (arg.error == 0) for arg in args)
            )
        return result._replace(
            error=np.where(absorbs, 0.0, result.error),
            mass=np.where(absorbs, np.abs(result.value), result.mass),
            grain=np.where(absorbs, grain_of(result.value), result.grain),
            flags=result.flags | (absorbs & np.isnan(result.value)) * UNDEFINED,
        )

    def _apply(self, op: str, dtype: str, args: Sequence[Bounded]) -> Bounded:
        if op == "select":
            return _select(*args)
        if op == "pick":
            return _pick(args[0], args[1:])
        flags = args[0].flags | args[-1].flags
        if op in COMPARISONS:
            return _compare(op, args[0], args[1], flags)
        if op == "cast":
            return self._cast(args[0], dtype)
        if dtype in INTEGERS:
            return _integer_operation(op, dtype, args, flags)
        if op in REAL_FUNCTIONS:
            return _function(op, args[0])
        return self._float_operation(op, dtype, args[0], args[-1], flags)

    def rounded(self, result: Bounded, roundings: Any = 1) -> Bounded:
        """Account for storing a result in its type, where `result.error` came from the operands."""
        dtype, value, error, mass, grain, flags = result
        kind = FLOATS[dtype]
        exact = (error == 0) & (mass < grain * 2.0**kind.precision) & (grain >= kind.smallest)
        size = mass if self._any_order else np.abs(value)
        error = np.where(exact, 0.0, error + roundings * (kind.unit * (size + error) + kind.smallest))
        return Bounded(
            dtype, value, np.where(size + error <= kind.largest, error, np.inf), mass, grain, flags
        )

    def _float_operation(self, op: str, dtype: str, a: Bounded, b: Bounded, flags: Any) -> Bounded:
        value = OPERATIONS[op](a.value) if op == "abs" else OPERATIONS[op](a.value, b.value)
        match op:
            case "add" | "sub":
                grain = np.minimum(a.grain, b.grain)
                return self.rounded(Bounded(dtype, value, a.error + b.error, a.mass + b.mass, grain, flags))
            case "mul":
                error = np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error
                return self.rounded(Bounded(dtype, value, error, a.mass * b.mass, a.grain * b.grain, flags))
            case "div":
                return self._divide(a, b, value, flags)
            case "abs":
                return a._replace(value=value)
            case "pow":
                return _power(a, b, value, flags)
        first = value == a.value
        clear = np.abs(a.value - b.value) > a.error + b.error
        error = np.where(clear, np.where(first, a.error, b.error), np.maximum(a.error, b.error))
        mass, grain = np.where(first, a.mass, b.mass), np.where(first, a.grain, b.grain)
        return Bounded(dtype, value, error, mass, grain, flags)

    def _divide(self, a: Bounded, b: Bounded, value: Any, flags: Any) -> Bounded:
        size = np.abs(b.value)
        error = np.where(size > b.error, (a.error + np.abs(value) * b.error) / (size - b.error), np.inf)
        # A backend may multiply by the reciprocal, so only a power of two divides exactly.
        grain = np.where((size == b.grain) | (a.mass == 0), a.grain / size, 0.0)
        flags = flags | ((size == 0) & (b.error == 0)) * UNDEFINED
        return self.rounded(Bounded(a.dtype, value, error, a.mass / size, grain, flags), 2)

    def _cast(self, a: Bounded, dtype: str) -> Bounded:
        if dtype == "bool":
            return _compare("ne", a, self.const(0, a.dtype), a.flags)
        if dtype in INTEGERS:
            if a.dtype in INTEGERS:
                return _integer(dtype, _wrapped(a.value, dtype), a.error, a.flags)
            low, high = np.trunc(a.value - a.error), np.trunc(a.value + a.error)
            outside = (high < INTEGERS[dtype][0]) | (low >= float(INTEGERS[dtype][1] + 1))
            value = np.where(outside | (low != high), 0, low).astype(np.int64)
            return _integer(dtype, value, _unsure(low != high), a.flags | outside * UNDEFINED)
        if a.dtype in FLOATS and holds(dtype, a.dtype):
            return a._replace(dtype=dtype)
        value = np.asarray(a.value, np.float64)
        grain = (
            grain_of(value)
            if a.dtype in FLOATS
            else np.where(a.value == 0, np.inf, np.abs(a.value & -a.value))
        )
        return self.rounded(Bounded(dtype, value, a.error, np.abs(value), np.abs(grain), a.flags))


def _wrapped(value: Any, dtype: str) -> Any:
    return np.asarray(value).astype(dtype).astype(np.int64)


def _compare(op: str, a: Bounded, b: Bounded, flags: Any) -> Bounded:
    error = a.error + b.error
    sure = (error == 0) | (np.abs(np.subtract(a.value, b.value, dtype=np.float64)) > error)
    return _integer("bool", OPERATIONS[op](a.value, b.value).astype(np.int64), _unsure(~sure), flags)


def _select(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    value, error, mass, grain, flags = (
        np.where(condition.value, x, y) for x, y in zip(a[1:], b[1:], strict=True)
    )
    flags = np.where(condition.error == 0, flags, 0) | condition.flags
    return Bounded(a.dtype, value, error + condition.error, mass, grain, flags)


def _pick(index: Bounded, choices: Sequence[Any]) -> Bounded:
    value, error, mass, grain, flags = (
        pick(index.value, [c[field] for c in choices]) for field in range(1, 6)
    )
    outside = (index.value < 0) | (index.value >= len(choices))
    flags = np.where(index.error == 0, flags | outside * FLAGS["out-of-bounds"], 0) | index.flags
    return Bounded(choices[0].dtype, value, error + index.error, mass, grain, flags)


def _integer_operation(op: str, dtype: str, args: Sequence[Bounded], flags: Any) -> Bounded:
    values = [np.asarray(arg.value) for arg in args]
    error, (low, high) = reduce(np.add, (arg.error for arg in args)), INTEGERS[dtype]
    if op in ("div", "mod", "floordiv", "floormod"):
        bad = (values[1] == 0) | ((values[0] == low) & (values[1] == -1))
    else:
        bad = (values[1] < 0) | (values[1] >= bits(dtype)) if op in ("shl", "shr") else None
    if bad is not None:
        values[1] = np.where(bad, 1, values[1])
        flags = flags | (bad & (error == 0)) * UNDEFINED
    if op in ("add", "sub", "mul", "abs") and low < 0:
        true = OPERATIONS[op](*(value.astype(np.float64) for value in values))
        flags = flags | ((true < low) | (true >= high + 1.0)) * WRAPPED
    return _integer(dtype, _wrapped(OPERATIONS[op](*values), dtype), error, flags)


def _approximate(dtype: str, value: Any, spread: Any, scale: Any, flags: Any) -> Bounded:
    kind = FLOATS[dtype]
    error = spread + _FUNCTION_ROUNDINGS * kind.unit * (scale + spread) + kind.smallest_normal
    error = np.where(np.abs(value) + error <= kind.largest, error, np.inf)
    return Bounded(dtype, value, error, np.abs(value), 0.0, flags)


def _function(op: str, a: Bounded) -> Bounded:
    function, flags = REAL_FUNCTIONS[op], a.flags
    value = function(a.value)
    if op in ("sin", "cos"):
        spread = a.error
    elif not np.any(a.error):
        spread = 0.0
    else:  # The others are monotonic, so the ends of the interval bound them.
        low, high = function(a.value - a.error), function(a.value + a.error)
        spread = np.maximum(np.abs(low - value), np.abs(high - value)) + 0 * a.error
    if op in STEPS:
        return Bounded(a.dtype, value, spread, np.abs(value), grain_of(value), flags)
    if op in _DOMAINS:
        flags = flags | (np.isfinite(a.value + a.error) & ~_DOMAINS[op](a.value + a.error)) * UNDEFINED
    growth = 1 + np.abs(a.value) * math.log(2) / _FUNCTION_ROUNDINGS if op in ("exp", "exp2") else 1
    result = _approximate(a.dtype, value, spread, np.abs(value) * growth + (op in _ABSOLUTE_ERROR), flags)
    return (
        result._replace(error=np.where((value == 0) & (a.error == 0), 0.0, result.error))
        if op == "sqrt"
        else result
    )


def _power(a: Bounded, b: Bounded, value: Any, flags: Any) -> Bounded:
    # Sizes alone, since the slack on a whole exponent would make every power of a negative base NaN.
    corners = [
        np.power(np.abs(a.value) + i * a.error, b.value + j * b.error) for i in (-1, 1) for j in (-1, 1)
    ]
    spread = reduce(np.maximum, (np.abs(corner - np.abs(value)) for corner in corners))
    spread = np.where((np.abs(a.value) > a.error) | (a.error == 0), spread, np.inf)
    outside = ((a.value < 0) & (b.value != np.floor(b.value))) | ((a.value == 0) & (b.value < 0))
    flags = flags | (outside & (a.error + b.error == 0)) * UNDEFINED
    return _approximate(a.dtype, value, spread, np.abs(value) * (1 + np.abs(b.value)), flags)
