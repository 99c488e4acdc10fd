"""How far rounding moves the values of a whole model.

A derived bound is vacuous after a few layers, and there is none for an operator without a model. So it is
measured: the model runs several times with each float disturbed by more than its operator can round.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from fusionverify.ir.backend import Backend, BackendFailure, Side
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.witnesses.probe import ORDER_MARGIN, distance
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.graphs import run, run_machine

_RUNS = 8
_ROUNDINGS = 8
# These are computed through exp or a polynomial, so their error near zero is absolute.
_APPROXIMATED = re.compile(r"sigmoid|tanh|erf|(?<!r)elu|softplus|mish|swish|log|sin|cos", re.IGNORECASE)
# The largest deviation in a tensor counts for all its elements, unless it is that of one this much above the median.
_OUTLIER = 1e4
# In float32, the product of two such numbers has no digits after the point.
_HUGE = 2.0**12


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


def _is_exact(value: Array) -> bool:
    """Whole numbers, such as sizes, are. So is whatever cannot be disturbed without overflowing."""
    if (kind := FLOATS.get(value.dtype.name)) is None or (
        size := np.abs(widest(value)).max(initial=0)
    ) > kind.largest / 2:
        return True
    return bool(size < 2 ** (kind.precision // 2) and not (widest(value) % 1).any())


def _strengths(graph: Graph, values: Mapping[str, Array]) -> dict[str, tuple[float, float]]:
    """The relative and the absolute disturbance of each float."""
    shapes = {each.name: each.shape for each in graph.constants} | {k: v.shape for k, v in values.items()}
    makers, found = {name: node for node in graph.nodes for name in node.outputs}, {}
    for name, value in values.items():
        node = makers.get(name)
        is_approximate = bool(node and _APPROXIMATED.search(node.op))
        if (kind := FLOATS.get(value.dtype.name)) is None or (
            _is_exact(value) and not (is_approximate and (np.abs(widest(value)) <= 1).all())
        ):
            continue
        operands = [shapes.get(each, ()) for each in (node.inputs if node else ())]
        terms = max((max(*s, math.prod(s) // max(value.size, 1), 1) for s in operands), default=1)
        summing = math.sqrt(terms) * min(kind.unit, FLOATS["float32"].unit)
        found[name] = (max(_ROUNDINGS * kind.unit, summing), is_approximate * _ROUNDINGS * kind.unit)
    return found


class _Shaking(MachineEngine):
    """Machine arithmetic in which each step errs by more than it can round."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def shaken(self, value: Array, roundings: float = _ROUNDINGS, absolute: bool = False) -> Array:
        if _is_exact(value):
            return value
        shift = roundings * FLOATS[value.dtype.name].unit * self._random.uniform(-1, 1, value.shape)
        return np.asarray(widest(value) + shift * (np.abs(widest(value)) + absolute)).astype(value.dtype)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        result = super().map(op, dtype, args)
        return (
            result
            if op in ("select", "min", "max", "abs")
            else self.shaken(result, absolute=bool(_APPROXIMATED.search(op)))
        )

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        return self.shaken(
            super().matmul(a, b), max(_ROUNDINGS, math.sqrt(a.shape[-1]) * (a.data.itemsize > 2))
        )

    def reduce(self, op: str, x: Tensor) -> Array:
        return self.shaken(
            super().reduce(op, x), max(_ROUNDINGS, math.sqrt(x.shape[-1]) * (x.data.itemsize > 2))
        )

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Array]:
        return [self.shaken(each) for each in MachineEngine().call(program, args, results)]


def inner_values(backend: Backend, side: Side, graph: Graph, inputs: Sequence[Array]) -> dict[str, Array]:
    """Every value of one run, as far as the backend shows them. Raises `BackendFailure`."""
    found = dict(zip((each.name for each in graph.inputs), inputs, strict=True))
    names = list(
        dict.fromkeys([*graph.outputs, *(name for node in graph.nodes for name in node.outputs if name)])
    )
    with suppress(BackendFailure):  # The runtime cannot hand out every type.
        found |= zip(names, backend(side, inputs, names), strict=True)
        return {name: value for name, value in found.items() if value.dtype != object}
    return found | dict(zip(graph.outputs, backend(side, inputs), strict=True))


def _shaken_runs(
    backend: Backend, side: Side, program: Program, inputs: Sequence[Array]
) -> Iterator[Sequence[Array]]:
    """A plain run, and then the disturbed ones. What the backend hides and we cannot model has only its inputs disturbed."""
    random = np.random.default_rng(0)
    engine = _Shaking(random)

    def around(centre: int, strength: float, like: Array) -> Array:
        return np.asarray(centre + strength * random.uniform(-1, 1, like.shape if strength else ())).astype(
            like.dtype
        )

    if isinstance(program, Graph) and backend.shows_values:
        values = inner_values(backend, side, program, inputs)
        strengths = _strengths(
            program, {name: x for name, x in values.items() if name not in {i.name for i in program.inputs}}
        )
        yield [values[name] for name in program.outputs]
        for _ in range(_RUNS):
            shaken = {
                name: (around(1, a, values[name]), around(0, b, values[name]))
                for name, (a, b) in strengths.items()
            }
            yield backend(side, [engine.shaken(x) for x in inputs], program.outputs, shaken)
    elif (
        isinstance(program, Graph)
        and not typing_of(program).gap
        and all(node.program is None and node.body is None for node in program.nodes)
    ):
        yield run_machine(program, inputs)
        yield from (run(program, engine, [engine.shaken(x) for x in inputs]) for _ in range(_RUNS))
    else:
        # Whole numbers would stay as they are, and hide how sensitive the result is.
        inputs = [
            (widest(x) * (1 + 2.0**-7)).astype(x.dtype) if x.dtype.name in FLOATS else x for x in inputs
        ]
        yield backend(side, inputs)
        yield from (backend(side, [engine.shaken(x, 4 * _ROUNDINGS) for x in inputs]) for _ in range(_RUNS))


def is_measurable(backend: Backend, program: Program, inputs: Sequence[Array]) -> bool:
    """Disturbing only the inputs does not show what a huge product absorbs inside an operator without a model."""
    if backend.shows_values or not (isinstance(program, Graph) and typing_of(program).gap):
        return True
    return all(np.abs(widest(x)).max(initial=0) < _HUGE for x in inputs if x.dtype.name in FLOATS)


def noise(backend: Backend, side: Side, program: Program, inputs: Sequence[Array]) -> list[Array]:
    """For each output, the most that rounding is taken to move each element."""
    runs = _shaken_runs(backend, side, program, inputs)
    plain = [np.asarray(each) for each in next(runs)]
    deviations = [np.zeros(each.shape) for each in plain]
    for results in runs:
        for position, (old, new) in enumerate(zip(plain, map(np.asarray, results), strict=True)):
            both_lost = new.shape == old.shape and ~np.isfinite(widest(old)) & ~np.isfinite(widest(new))
            moved = (
                np.nan_to_num(distance(old, new), nan=np.inf, posinf=np.inf)
                if new.shape == old.shape
                else np.inf
            )
            deviations[position] = np.maximum(deviations[position], np.where(both_lost, 0, moved))
    return [
        np.maximum(_spread(np.nan_to_num(widest(old)), np.asarray(moved)), least_noise(old))
        for old, moved in zip(plain, deviations, strict=True)
    ]
