"""Element types and their limits."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float


@dataclass(frozen=True)
class FloatType:
    precision: int
    largest: float
    smallest_normal: float
    smallest: float

    @property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one rounding."""
        return 2.0**-self.precision


@cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, which takes longer than most operations on a small array."""
    return dtype.name


def _float_type(dtype: str) -> FloatType:
    info = ml_dtypes.finfo(numpy_type(dtype))
    return FloatType(info.nmant + 1, float(info.max), float(info.tiny), float(info.smallest_subnormal))


FLOATS = {name: _float_type(name) for name in ("float16", "bfloat16", "float32", "float64")}
INTEGERS = {"bool": (0, 1)} | {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
}
DTYPES = frozenset(FLOATS) | frozenset(INTEGERS)


def bits(dtype: str) -> int:
    """The width of an integer type."""
    low, high = INTEGERS[dtype]
    return (high - low).bit_length()


def limits(dtype: str) -> tuple[Number, Number]:
    """The least and the greatest finite value."""
    return INTEGERS.get(dtype) or (-FLOATS[dtype].largest, FLOATS[dtype].largest)


def wrap(value: int, dtype: str) -> int:
    low, high = INTEGERS[dtype]
    return (value - low) % (high - low + 1) + low


@cache
def holds(wide: str, narrow: str) -> bool:
    """Whether every value of `narrow` is a value of `wide`, both being floats or both integers."""
    if wide in FLOATS:
        a, b = FLOATS[wide], FLOATS[narrow]
        return a.precision >= b.precision and a.largest >= b.largest
    return INTEGERS[wide][0] <= INTEGERS[narrow][0] and INTEGERS[wide][1] >= INTEGERS[narrow][1]


def stored(value: Number, dtype: str) -> Number:
    """The value that a variable of this type holds after `value` is assigned to it."""
    if dtype == "bool":
        return int(bool(value))
    if dtype in INTEGERS:
        return wrap(int(value), dtype)
    if isinstance(value, int) and abs(value) <= 256:
        return float(value)
    with np.errstate(over="ignore"):
        return float(numpy_type(dtype).type(value))


def widest(values: Array) -> Array:
    """The same values as float64 or int64."""
    return values.astype(np.int64 if values.dtype.kind in "biu" else np.float64)
