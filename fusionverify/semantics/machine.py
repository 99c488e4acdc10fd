"""The domain of machine arithmetic: NumPy arrays of the program's own types, rounded at every step."""

import math
from collections.abc import Sequence

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, numpy_type
from fusionverify.ir.scalars import compute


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
        return pick(args[0], args[1:]) if op == "pick" else compute(op, dtype, args)
