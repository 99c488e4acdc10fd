"""Holding a verdict against plain runs of the two programs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, widest
from fusionverify.ir.programs import Port

Run = Callable[[Mapping[str, Array]], Sequence[Array]]


def probes(ports: Sequence[Port], seed: int, large: bool = True) -> Iterator[dict[str, Array]]:
    """Small whole numbers of each sign, on which most sums are exact, and then `large` multiples of 41."""
    random = np.random.default_rng(seed)
    for low, high, factor in ((-2, 3, 1), (0, 2, 1), (1, 4, 1), (1, 2, 1), (-3, 0, 1), (0, 3, 41))[
        : 5 + large
    ]:
        yield {
            p.name: np.asarray(random.integers(low, high, p.shape) * factor).astype(numpy_type(p.dtype))
            for p in ports
        }


def _try(run: Run, inputs: Mapping[str, Array]) -> Sequence[Array] | None:
    try:
        return run({name: values.copy() for name, values in inputs.items()})
    except Exception:
        return None


def differ(before: Run, after: Run, inputs: Mapping[str, Array], exactly: bool = False) -> bool | None:
    """None where *before* is not defined. Unless `exactly`, floats may differ by far more than they round."""
    old = _try(before, inputs)
    if old is None or not all(np.isfinite(widest(np.asarray(each))).all() for each in old):
        return None
    new = _try(after, inputs)
    return (
        new is None
        or len(old) != len(new)
        or any(_unlike(np.asarray(a), np.asarray(b), exactly) for a, b in zip(old, new, strict=True))
    )


def _unlike(a: Any, b: Any, exactly: bool) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return True
    if exactly or a.dtype.name not in FLOATS:
        return not np.array_equal(a, b)
    tolerance = max(64 * FLOATS[a.dtype.name].unit, 1e-4)
    return not np.allclose(
        widest(a), widest(b), tolerance, tolerance * max(1, np.median(np.abs(widest(a))) if a.size else 0)
    )
