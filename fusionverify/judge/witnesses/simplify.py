"""Shrinking a witness to small, mostly zero values that a person can check by hand. Each step must still fail."""

from collections.abc import Callable

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.judge.witnesses.probe import Probe

_PARTS = 48
# Each round costs two passes over the probe's terms.
_WORK, _FEWEST_ROUNDS = 150_000, 4


def _rounded(values: Array) -> Array:
    scale = 10.0 ** np.floor(np.log10(np.abs(values).astype(np.float64) + 1e-300))
    return np.asarray(np.rint(values / scale) * scale)


_STEPS: list[Callable[[Array], Array]] = [
    np.zeros_like,
    lambda values: np.where(values == 0, 0, 1),
    np.sign,
    lambda values: 2 * np.sign(values),
    np.rint,
    _rounded,
    np.abs,
]


def _complexity(values: Array) -> Array:
    plain = values == np.rint(values)
    return np.asarray(
        (values != 0) * (1 + (np.abs(values) > 1) + (np.abs(values) > 2) + ~plain + 0.5 * (values < 0))
    )


def simplify(probe: Probe, which: int, column: Array) -> Array:
    if (rounds := _WORK // len(probe.cone)) < _FEWEST_ROUNDS:
        return column
    column = probe.fitted(column)
    exact = probe.assess(column)[1][which, 0] == 0

    def still_fails(batch: Array) -> Array:
        hits, bounds, _ = probe.assess(batch)
        return np.asarray(hits[which] & ((bounds[which] == 0) | ~exact))

    for step in _STEPS * 2:
        while rounds > 0:
            simpler = probe.fitted(np.asarray(step(column), column.dtype))
            rows = np.flatnonzero((simpler != column) & (_complexity(simpler) <= _complexity(column)))
            if not len(rows):
                break
            rounds -= 1
            better = _best_change(column, simpler, rows, still_fails)
            if better is None:
                break
            column = better
    return column


def _best_change(column: Array, simpler: Array, rows: Array, fails: Callable[[Array], Array]) -> Array | None:
    """Try each part of the rows alone, then as many of the parts that worked as work together."""
    parts = np.array_split(rows, min(len(rows), _PARTS))
    changes = np.zeros((len(column), len(parts)), bool)
    for k, part in enumerate(parts):
        changes[part, k] = True
    changes = changes[:, fails(np.where(changes, simpler, column))]
    if not changes.size:
        return None
    together = np.where(np.logical_or.accumulate(changes, axis=1), simpler, column)
    return together[:, np.flatnonzero(fails(together))[-1], None]
