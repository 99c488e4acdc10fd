"""The size of an error in a program's results, and how large an error its rounding explains.

An error is measured in five ways, since each hides some fault: the root mean square of all elements, that of the worst
row, that of the worst column, the worst element, and the slope of the error against the result. Rounding is not
correlated with the result, so the slope shows a wrong scale that is smaller than the noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.backend import disturbance
from fusionverify.ir.dtypes import FLOATS, Array, type_name, widest
from fusionverify.semantics.domain import Element

WHOLE, SLOPE = 0, 4
# The least limit of each measure, in disturbances of the result's type.
_LEAST = np.array([0.75, 0.75, 0.75, 1.5, 1.5])
# A disturbed run exaggerates already. The error of a plain run is a single sample.
_OVER_DISTURBED, _OVER_PLAIN = 1.5, 3.0
# A rounded constant errs alike in all elements, by up to this share of the noise of a disturbed run.
_SYSTEMATIC = 0.4
# Elements of this size that dwarf all the others by this factor are the fill of a mask, and do not set the scale.
_LEAST_FILL, _DWARFING = 2.0**13, 256
# Kernels may flush what is far below this to zero.
_LEAST_SCALE = 2.0**-100


def root_mean_square(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))
    return largest * math.sqrt(np.mean(np.square(values / largest))) if 0 < largest < math.inf else largest


def scale_of(result: Array) -> float:
    """The size of an ordinary element."""
    size = np.abs(widest(result), dtype=np.float64)
    is_fill = size >= _LEAST_FILL
    if is_fill.any() and 0 < _DWARFING * size[~is_fill].max(initial=0) < size[is_fill].min():
        size = size[~is_fill]
    return root_mean_square(size)


class _Gauge:
    """For one output. The error of an element is relative to its size, or to the scale if that is larger."""

    def __init__(self, result: Array, least_scale: float) -> None:
        kind = FLOATS.get(type_name(result.dtype))
        least = max(kind.smallest_normal, _LEAST_SCALE) if kind else 1.0
        values = widest(result).astype(np.float64)
        self.sizes = np.maximum(np.abs(values), max(scale_of(result), least, least_scale))
        self._direction = values / self.sizes
        self._length = float(np.square(self._direction).sum())
        self._columns = next((size for size in reversed(result.shape) if size > 1), 1)

    def __call__(self, error: Array) -> Array:
        if not error.any():
            return np.zeros(len(_LEAST))
        relative = error / self.sizes
        squares = np.square(relative).reshape(-1, self._columns)
        means = [squares.mean(), squares.mean(1).max(), squares.mean(0).max(), squares.max()]
        slope = abs((relative * self._direction).sum()) / max(self._length, squares.size / 64)
        return np.nan_to_num([*np.sqrt(means), slope], nan=np.inf, posinf=np.inf)


class Excess(NamedTuple):
    """The output at `position` errs by this many `times` its limit, in this `measure`."""

    times: float
    position: int
    measure: int


class Allowance:
    """The limits for the results of one run. They start at the rounding of the results themselves, and only grow.

    `limits` and all errors have a row for each output and a column for each measure.
    Differences far below the `least_scales` of the outputs count as small, however small the result is.
    """

    def __init__(self, results: Sequence[Array], least_scales: Sequence[float] = ()) -> None:
        scales = least_scales or [0.0] * len(results)
        self._gauges = [_Gauge(*each) for each in zip(results, scales, strict=True)]
        names = [type_name(each.dtype) for each in results]
        self.limits = np.outer([disturbance(name) if name in FLOATS else 0 for name in names], _LEAST)

    def measured(self, differences: Sequence[Array]) -> Array:
        errors = [gauge(each) for gauge, each in zip(self._gauges, differences, strict=True)]
        return np.reshape(errors, self.limits.shape)

    def admit_disturbed(self, differences: Sequence[Array]) -> None:
        errors = self.measured(differences)
        self.limits = np.maximum(self.limits, _OVER_DISTURBED * errors)
        self.limits[:, SLOPE] = np.maximum(self.limits[:, SLOPE], _SYSTEMATIC * errors[:, WHOLE])

    def admit_plain(self, errors: Array) -> None:
        self.limits = np.maximum(self.limits, _OVER_PLAIN * errors)

    def excess(self, errors: Array, least: Array | float = 0.0) -> Excess | None:
        """None if they are all within their limits, or within `least`."""
        limits = np.maximum(self.limits, least)
        times = np.where(errors > limits, errors / np.maximum(limits, 1e-100), 0)
        if not times.any():
            return None
        position, measure = map(int, np.unravel_index(times.argmax(), times.shape))
        return Excess(float(times[position, measure]), position, measure)

    def rejects(self, position: int, difference: Array) -> bool:
        return bool((self._gauges[position](difference) > self.limits[position]).any())

    def worst(self, position: int, difference: Array) -> tuple[Element, float]:
        """The element that differs most, and a part of its difference that is enough for rounding."""
        sizes = self._gauges[position].sizes
        index = tuple(map(int, np.unravel_index(np.abs(difference / sizes).argmax(), difference.shape)))
        bound = min(self.limits[position].max() * sizes[index], abs(difference[index]) / 2, sizes[index])
        return (position, index), float(bound)
