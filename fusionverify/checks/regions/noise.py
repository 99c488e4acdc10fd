"""How far rounding moves the values of a whole model.

A derived bound is vacuous after a few layers, and there is none for an operator without a model. So it is
measured: the model runs several times with each float disturbed by more than its operator can round.
"""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from fusionverify.checks.witness import ORDER_MARGIN, distance
from fusionverify.ir.backend import Backend, Side
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.graph import Graph

_RUNS = 8
_ROUNDINGS = 8
# These are computed through exp or a polynomial, so their error near zero is absolute.
_APPROXIMATED = re.compile(r"sigmoid|tanh|erf|(?<!r)elu|softplus|mish|swish|log|sin|cos", re.IGNORECASE)
# The largest deviation in a tensor counts for all its elements, unless it is that of one this much above the median.
_OUTLIER = 1e4


def _spread(values: Array, deviation: Array) -> Array:
    size = np.abs(widest(values))
    usual = size <= _OUTLIER * np.median(size[size > 0]) if size.any() else np.ones(size.shape, bool)
    return np.asarray(
        ORDER_MARGIN * np.maximum(deviation, deviation[usual & np.isfinite(deviation)].max(initial=0))
    )


def least_noise(values: Array) -> Array:
    """What `noise` gives at the least. It needs no run."""
    kind = FLOATS.get(values.dtype.name)
    size = np.nan_to_num(np.abs(widest(values), dtype=np.float64), posinf=0)
    return _spread(size, np.asarray(size * (kind.unit * _ROUNDINGS if kind else 0)))


def _strengths(graph: Graph, values: Mapping[str, Array]) -> dict[str, tuple[float, float]]:
    """The relative and the absolute disturbance of each float. Whole numbers, such as sizes, are exact."""
    shapes = {each.name: each.shape for each in graph.constants} | {k: v.shape for k, v in values.items()}
    makers, found = {node.output: node for node in graph.nodes}, {}
    for name, value in values.items():
        if (kind := FLOATS.get(value.dtype.name)) is None or (
            size := np.abs(widest(value)).max(initial=0)
        ) > kind.largest / 2:
            continue
        node = makers.get(name)
        is_approximate = bool(node and _APPROXIMATED.search(node.op))
        if not is_approximate and size < 2 ** (kind.precision // 2) and not (widest(value) % 1).any():
            continue
        operands = [shapes.get(each, ()) for each in (node.inputs if node else ())]
        terms = max((max(*s, math.prod(s) // max(value.size, 1), 1) for s in operands), default=1)
        summing = math.sqrt(terms) * min(kind.unit, FLOATS["float32"].unit)
        found[name] = (max(_ROUNDINGS * kind.unit, summing), is_approximate * _ROUNDINGS * kind.unit)
    return found


def noise(
    backend: Backend, side: Side, graph: Graph, values: Mapping[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """For each wanted value, the most that rounding is taken to move each element. `values` is a plain run."""
    random, strengths = np.random.default_rng(0), _strengths(graph, values)
    deviations = {name: np.zeros(values[name].shape) for name in wanted}

    def around(centre: int, strength: float, like: Array) -> Array:
        return np.asarray(centre + strength * random.uniform(-1, 1, like.shape if strength else ())).astype(
            like.dtype
        )

    for _ in range(_RUNS):
        shaken = {
            name: (around(1, relative, values[name]), around(0, absolute, values[name]))
            for name, (relative, absolute) in strengths.items()
        }
        inputs = [
            np.asarray(values[i.name] * shaken.pop(i.name)[0]) if i.name in shaken else values[i.name]
            for i in graph.inputs
        ]
        for name, result in zip(wanted, backend(side, inputs, wanted, shaken), strict=True):
            plain = values[name]
            if result.shape != plain.shape:
                deviations[name] += np.inf
                continue
            both_lost = ~np.isfinite(widest(plain)) & ~np.isfinite(widest(result))
            moved = np.where(both_lost, 0, np.nan_to_num(distance(plain, result), nan=np.inf))
            deviations[name] = np.maximum(deviations[name], moved)
    return {
        name: np.maximum(
            _spread(np.nan_to_num(widest(values[name])), np.asarray(moved)), least_noise(values[name])
        )
        for name, moved in deviations.items()
    }
