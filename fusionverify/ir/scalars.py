"""The scalar operators that both program forms are made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, type_name


class Signature(NamedTuple):
    arity: int
    operands: Literal["any", "float", "integer", "bool"]
    symbol: str | None = None
    precedence: int = 0


COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FUNCTIONS = (
    *("exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "erf"),
    *("sin", "cos", "atan", "floor", "ceil", "trunc", "round"),
)

STEPS = frozenset({"floor", "ceil", "trunc", "round"})
DIVISIONS = frozenset({"div", "mod", "floordiv", "floormod"})

SCALARS: dict[str, Signature] = {
    "add": Signature(2, "any", "+", 8),
    "sub": Signature(2, "any", "-", 8),
    "mul": Signature(2, "any", "*", 9),
    # On integers, `div` and `mod` round towards zero.
    "div": Signature(2, "any", "/", 9),
    "mod": Signature(2, "integer"),
    "floordiv": Signature(2, "integer", "//", 9),
    "floormod": Signature(2, "integer", "%", 9),
    "min": Signature(2, "any"),
    "max": Signature(2, "any"),
    "abs": Signature(1, "any"),
    "pow": Signature(2, "float"),
    "shl": Signature(2, "integer", "<<", 7),
    "shr": Signature(2, "integer", ">>", 7),
    "bitand": Signature(2, "integer", "&", 6),
    "bitxor": Signature(2, "integer", "^", 5),
    "bitor": Signature(2, "integer", "|", 4),
    "and": Signature(2, "bool", "and", 2),
    "or": Signature(2, "bool", "or", 1),
    "not": Signature(1, "bool"),
    "cast": Signature(1, "any"),
    # `select` reads both branches; `if` reads only the chosen one, and so can guard an index.
    "select": Signature(3, "any"),
    "if": Signature(3, "any"),
    **{name: Signature(2, "any", symbol, 3) for name, symbol in COMPARISONS.items()},
    **dict.fromkeys(FUNCTIONS, Signature(1, "float")),
}


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), np.float64, np.size(x)).reshape(np.shape(x))


REAL_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    **{n: getattr(np, n) for n in ("exp", "exp2", "log", "log2", "log1p", "sqrt", "tanh", "sin", "cos")},
    **{n: getattr(np, n) for n in ("floor", "ceil", "trunc")},
    "round": np.rint,
    "atan": np.arctan,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _erf,
}


def _divide(a: Array, b: Array) -> Any:
    return a / b if type_name(a.dtype) in FLOATS else (a - np.fmod(a, b)) // b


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


def compute(op: str, dtype: str, args: Sequence[Array]) -> Array:
    """The result in machine arithmetic, rounded to its type."""
    with np.errstate(all="ignore"):
        result = (
            REAL_FUNCTIONS[op](args[0].astype(np.float64)) if op in REAL_FUNCTIONS else OPERATIONS[op](*args)
        )
        return np.asarray(result).astype(numpy_type(dtype), copy=False)
