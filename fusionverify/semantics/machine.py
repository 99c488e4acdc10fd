"""The domain of machine arithmetic: NumPy arrays of the program's own types, rounded at every step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, numpy_type


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), np.float64, np.size(x)).reshape(np.shape(x))


REAL_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    **{n: getattr(np, n) for n in ("exp", "exp2", "log", "log2", "log1p", "sqrt", "tanh", "sin", "cos")},
    **{n: getattr(np, n) for n in ("floor", "ceil", "trunc")},
    "atan": np.arctan,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _erf,
}


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.name in FLOATS else (a - np.fmod(a, b)) // b


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "mod": np.fmod,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "pow": np.power,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select": np.where,
    "cast": lambda x: x,
}


def pick(index: Array, choices: Sequence[Array]) -> Array:
    """`choices[index]`, element by element. An index out of range takes the nearest choice."""
    index, *choices = np.broadcast_arrays(index, *choices)
    inside = np.clip(index.astype(np.int64), 0, len(choices) - 1)
    return np.asarray(np.take_along_axis(np.stack(choices), np.asarray(inside)[None], 0)[0])


class Machine:
    def const(self, value: Number, dtype: str) -> Array:
        return np.asarray(value, numpy_type(dtype))

    def undefined(self, dtype: str, reason: str, detail: str) -> Array:
        return self.const(math.nan if dtype in FLOATS else 0, dtype)

    def apply(self, op: str, dtype: str, args: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            if op == "pick":
                return pick(args[0], args[1:])
            if op in REAL_FUNCTIONS:
                result = REAL_FUNCTIONS[op](args[0].astype(np.float64))
            else:
                result = OPERATIONS[op](*args)
            return np.asarray(result).astype(numpy_type(dtype), copy=False)
