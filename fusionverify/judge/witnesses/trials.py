"""Inputs to try. A batch is a matrix with one row for each input element and one column for each trial."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, bits, limits, numpy_type
from fusionverify.ir.programs import Port

Random: TypeAlias = np.random.Generator
# It holds every float64 and, on the usual platforms, every int64.
WIDE = np.longdouble
_MOST_REMEMBERED = 500
NORMAL_DRAW = 1
"""The place among the `plain_inputs` of the one with normal values."""


def fit(values: Array, dtype: str) -> Array:
    """The nearest finite values of a type."""
    if dtype == "bool":
        return np.asarray(values > 0)
    low, high = limits(dtype)
    if dtype == "float8_e8m0fnu":  # It has no sign and no zero.
        values, low = np.abs(values), FLOATS[dtype].smallest
    if dtype in FLOATS:
        return np.asarray(np.clip(values.astype(np.float64), low, high)).astype(numpy_type(dtype))
    whole = np.clip(np.rint((np.abs(values) if low == 0 else values).astype(WIDE)), WIDE(low), WIDE(high))
    return np.asarray(whole).astype(np.int64).astype(numpy_type(dtype))


def small(random: Random, rows: int, trials: int) -> Array:
    """Small integers: signed, positive, negative and sparse, and last all ones and all zeros."""
    values = random.integers(1, 4, (rows, trials))
    signs = random.integers(0, 2, (rows, trials)) * 2 - 1
    signs[:, 1::8], signs[:, 2::8] = 1, -1
    values *= signs
    values[:, 3::4] *= random.random(values[:, 3::4].shape) < 0.6
    values[:, 4::8] *= random.random(values[:, 4::8].shape) < 8 / max(rows, 16)
    values[:, -2:] = (1, 0)
    return np.asarray(values, WIDE)


def realistic(random: Random, rows: int, trials: int) -> Array:
    """Normal values at several scales, a quarter of the trials positive."""
    values = random.standard_normal((rows, trials)) * random.choice([1, 1, 1, 0.02, 10, 300], trials)
    values[:, ::4] = np.abs(values[:, ::4])
    return np.asarray(values, WIDE)


def aimed(random: Random, rows: int, trials: int, pools: list[list[Any]]) -> Array:
    """Plain backgrounds, with a few or many elements taken from one of the pools."""
    values = small(random, rows, trials)
    values[:, ::3] = random.integers(0, 2, (rows, 1 + (trials - 1) // 3))
    values[:, ::9] = 0
    share = random.choice([1 / rows, 2 / rows, 4 / rows, 0.3, 0.7], trials)
    chosen = random.random((rows, trials)) < share
    for column, pool in enumerate(pools):
        part = values[:, column :: len(pools)]
        picked = random.choice(np.array(pool, WIDE), part.shape) * random.choice([1, 1, -1], part.shape)
        np.copyto(part, picked, where=chosen[:, column :: len(pools)])
    return values


def near_constants(constants: Iterable[Number]) -> list[Any]:
    pool: list[Any] = [0.5, 1.5, 0.25, 8, 100]
    for value in sorted({WIDE(value) for value in constants if math.isfinite(value) and value}):
        pool += [value, value, value + 1, value - 1, 2 * value, value / 2, 1 / value]
    return pool


def near_limits(dtypes: Iterable[str]) -> list[Any]:
    pool: list[Any] = [1, 2]
    for dtype in sorted(dtypes):
        if dtype in INTEGERS:
            low, high = INTEGERS[dtype]
            pool += [low, high, high, high - 1, high // 2 + 1, 2 ** (bits(dtype) // 2), bits(dtype)]
        else:
            top = math.frexp(FLOATS[dtype].largest)[1]
            pool += [2.0 ** (sign * top * k // 8) for k in (1, 2, 3, 4, 6, 7) for sign in (1, -1)]
    return pool


def near_precision(dtypes: Iterable[str]) -> list[Any]:
    """Integers that just do not fit these types, or whose products do not: 63·65 is 4095."""
    pool: list[Any] = []
    for dtype in sorted(dtypes):
        precision = FLOATS[dtype].precision
        root = 2 ** (precision // 2 + 1)
        pool += [root - 1, root, root, root + 1, 2**precision, 2**precision + 1]
    return pool


def plain_inputs(inputs: Sequence[Port], outputs: Sequence[Port]) -> Iterable[Sequence[Array]]:
    """They depend on the ports alone, which most cases of a search share. The caller must not change them."""
    longest = max((size for port in (*inputs, *outputs) for size in port.shape), default=1)
    is_small = sum(math.prod(port.shape) for port in inputs) <= _MOST_REMEMBERED
    return _remembered(tuple(inputs), longest) if is_small else _drawn(inputs, longest)


@lru_cache(1024)
def _remembered(inputs: tuple[Port, ...], longest: int) -> list[list[Array]]:
    return list(_drawn(inputs, longest))


def _drawn(inputs: Sequence[Port], longest: int) -> Iterator[list[Array]]:
    random = np.random.default_rng(0)

    def signs(count: int) -> Array:
        return np.asarray(random.integers(0, 2, count, np.int8) * 2 - 1)

    draws: list[Callable[[int], Array]] = [
        lambda count: random.integers(1, 4, count, np.int8) * signs(count),
        lambda count: random.standard_normal(count, np.float32) * 2,
        lambda count: random.integers(1, 4, count, np.int8),
        lambda count: signs(count) * (random.random(count, np.float32) < max(2 / max(longest, 1), 0.01)),
        lambda count: random.integers(0, 2, count, np.int8),
        np.ones,
    ]
    for draw in draws:
        yield [fit(draw(math.prod(port.shape)), port.dtype).reshape(port.shape) for port in inputs]
