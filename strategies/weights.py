"""Weights from one seed. Drawing each element with Hypothesis would be up to 300 times slower."""

from collections.abc import Sequence

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type


class Weights:
    """Exact weights are small multiples of a power of two, so that folding them needs no rounding."""

    def __init__(self, seed: int, dtype: str, realistic: bool = False) -> None:
        self._random, self.dtype, self._realistic = np.random.default_rng(seed), dtype, realistic

    def values(self, shape: Sequence[int]) -> Array:
        """In float64, to be changed before `stored` rounds them."""
        if self._realistic and self.dtype in FLOATS:
            return np.asarray(
                self._random.standard_normal(shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)
            )
        choices = [-2, -1, 1, 2, 3, *([0.5, -0.5] if self.dtype in FLOATS else [])]
        return np.asarray(self._random.choice(choices, shape), np.float64)

    def stored(self, values: Array) -> Array:
        limit = FLOATS[self.dtype].largest if self.dtype in FLOATS else 100
        return np.asarray(np.clip(values, -limit, limit)).astype(numpy_type(self.dtype))

    def __call__(self, *shape: int) -> Array:
        return self.stored(self.values(shape))
