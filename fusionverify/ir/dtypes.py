"""Element types and their limits."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float


SMALL_FLOATS = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
SMALL_INTEGERS = ("int2", "int4", "uint2", "uint4")
FOREIGN = frozenset({"bfloat16", *SMALL_FLOATS, *SMALL_INTEGERS})
"""The types that NumPy has only through ml_dtypes."""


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
    return np.dtype(getattr(ml_dtypes, dtype) if dtype in FOREIGN else dtype)


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, which takes longer than most operations on a small array."""
    return dtype.name


def _float_type(dtype: str) -> FloatType:
    info = ml_dtypes.finfo(numpy_type(dtype))
    return FloatType(info.nmant + 1, float(info.max), float(info.tiny), float(info.smallest_subnormal))


FLOATS = {name: _float_type(name) for name in ("float16", "bfloat16", "float32", "float64", *SMALL_FLOATS)}
INTEGERS = {"bool": (0, 1)} | {
    name: (int(ml_dtypes.iinfo(numpy_type(name)).min), int(ml_dtypes.iinfo(numpy_type(name)).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", *SMALL_INTEGERS)
}
NUMBERS = frozenset(FLOATS) | frozenset(INTEGERS)
DTYPES = NUMBERS.difference(SMALL_FLOATS, SMALL_INTEGERS)
"""The types that have a model. A program with any other of the `NUMBERS` is run and compared."""


def is_narrow(dtype: str) -> bool:
    """Whether it is a float of 16 bits or fewer."""
    return dtype in FLOATS and FLOATS[dtype].precision < FLOATS["float32"].precision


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
    is_integer = values.dtype.kind in "biu" or (
        values.dtype.kind == "V" and type_name(values.dtype) in SMALL_INTEGERS
    )
    return values.astype(np.int64 if is_integer else np.float64)
