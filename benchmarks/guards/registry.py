"""The table of passes, and the conditions under which a pass declines a match."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
# A pass that lacks a guard may match its own result for ever.
MAX_REWRITES = 32


@dataclass(frozen=True)
class Pass:
    """`rewrite(program, removed)` leaves its argument alone, and is sound when no guard is removed."""

    form: Literal["onnx", "relax"]
    example: Callable[[], Any]
    guards: tuple[str, ...]
    rewrite: Callable[[Any, frozenset[str]], Any]


PASSES: dict[str, Pass] = {}


class NoMatch(Exception):
    """The pass does not apply at this node."""


def require(condition: object) -> None:
    """A condition that cannot be removed."""
    if not condition:
        raise NoMatch


class Guarded:
    def __init__(self, removed: frozenset[str]) -> None:
        self._removed = removed

    def guard(self, **conditions: object) -> None:
        """Conditions that can be removed by name."""
        require(all(holds or name in self._removed for name, holds in conditions.items()))


def representable(values: Array, dtype: str) -> bool:
    """Whether rounding to `dtype` has a small relative error, which rules out overflow and subnormals."""
    limits, sizes = np.finfo(dtype), np.abs(values)
    return bool(np.all((sizes == 0) | ((sizes >= limits.tiny) & (sizes <= limits.max))))


def wide(values: Array) -> Array:
    """Folding in float64 must not itself overflow or underflow, so extreme operands are declined."""
    values = np.asarray(values, np.float64)
    require(np.all((values == 0) | ((np.abs(values) > 1e-60) & (np.abs(values) < 1e60))))
    return values


def rounded(values: Array, dtype: str) -> Array:
    require(dtype in FLOATS and representable(values, dtype))
    return np.asarray(values, dtype)


def widens(source: str, target: str) -> bool:
    before, after = np.dtype(source), np.dtype(target)
    return before.kind == after.kind and before.itemsize <= after.itemsize


def along(values: Array, axis: int, rank: int) -> bool:
    """Whether `values`, broadcast against a tensor of this rank, varies along `axis` only."""
    shape = (1,) * (rank - values.ndim) + values.shape
    return len(shape) == rank and all(size == 1 for k, size in enumerate(shape) if k != axis)


def weights(*shape: int, start: float = -1.0) -> Array:
    """Values with no symmetry, so that a mix-up of axes or operands shows."""
    generator = np.random.default_rng([*shape, int(abs(start) * 100)])
    return generator.uniform(start, start + 2, shape).astype(np.float32)
