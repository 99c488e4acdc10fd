"""Whole native runs of two models, and the differences in them that rounding does not explain."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from fusionverify.checks.effort import Effort
from fusionverify.checks.regions.noise import least_noise, noise
from fusionverify.checks.verdict import Difference
from fusionverify.checks.witness import distance
from fusionverify.ir.backend import Backend, BackendFailure, Side
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.printing import show_element

Sample: TypeAlias = tuple[dict[str, Array], dict[str, Array]]
"""Every value of each side on one input, by name."""
SIDES: tuple[Side, Side] = ("before", "after")


class AfterStops(Exception):
    """*Before* runs on these inputs and *after* does not."""

    def __init__(self, inputs: dict[str, Array], failure: BackendFailure) -> None:
        super().__init__(f"before runs, and after does not: {failure}")
        self.inputs = inputs


def draws(graph: Graph, given: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Inputs for a whole model. Integers start as 0 and 1, which suits tokens and masks alike."""
    random, defaults = np.random.default_rng(0), {each.name: each for each in graph.defaults}
    ways: list[tuple[Callable[[int], Array], Callable[[int], Array]]] = [
        (lambda n: random.standard_normal(n), lambda n: (np.arange(n) % 4 != 2) * 1),
        (lambda n: random.random(n) + 0.05, lambda n: np.ones(n)),
        (lambda n: random.integers(-3, 4, n), lambda n: random.integers(0, 2, n)),
        (lambda n: random.standard_normal(n) * 10, lambda n: random.integers(-3, 4, n)),
        (lambda n: -random.random(n) - 0.05, lambda n: np.zeros(n)),
        (lambda n: np.zeros(n), lambda n: np.zeros(n)),
    ]
    for number, way in enumerate(ways):
        inputs = {}
        for each in graph.inputs:
            is_float, shape = each.dtype in FLOATS, tuple(map(int, each.shape))
            if each.name in given and (number == 0 or not is_float):
                inputs[each.name] = given[each.name]
            elif each.name in defaults and (number < 2 or not is_float):
                inputs[each.name] = defaults[each.name].array
            else:
                values = way[not is_float](int(np.prod(shape)))
                inputs[each.name] = values.astype(each.dtype).reshape(shape)
        yield inputs


class ModelRuns:
    def __init__(self, graphs: tuple[Graph, Graph], backend: Backend, effort: Effort) -> None:
        self._graphs, self._backend, self._effort = graphs, backend, effort
        self.outputs = list(zip(graphs[0].outputs, graphs[1].outputs, strict=True))
        self.obstacle = "before gives NaN or infinity on every input that was tried"

    def _values(self, which: int, inputs: Sequence[Array]) -> dict[str, Array]:
        graph = self._graphs[which]
        self._effort.remaining()
        found = dict(zip((each.name for each in graph.inputs), inputs, strict=True))
        names = list(dict.fromkeys([*graph.outputs, *(node.output for node in graph.nodes)]))
        with suppress(BackendFailure):  # The runtime cannot hand out every type.
            found |= zip(names, self._backend(SIDES[which], inputs, names), strict=True)
            return {name: value for name, value in found.items() if value.dtype != object}
        self._effort.remaining()
        return found | dict(zip(graph.outputs, self._backend(SIDES[which], inputs), strict=True))

    def sample(self, inputs: dict[str, Array]) -> Sample | None:
        """None if *before* is not defined on these inputs. Raises `Malformed` and `AfterStops`."""
        sides: list[dict[str, Array]] = []
        for which, side in enumerate(SIDES):
            try:
                sides.append(self._values(which, list(inputs.values())))
            except BackendFailure as failure:
                self._effort.remaining()
                if side == "after" and failure.stage == "load":
                    raise Malformed("does-not-load", failure.detail) from None
                if side == "after" and failure.stage == "run":
                    raise AfterStops(inputs, failure) from None
                self.obstacle = f"the backend cannot run {side}: {failure}"
                return None
            results = [sides[which].get(name) for name in self._graphs[which].outputs]
            if any(each is None or each.dtype == object for each in results):
                self.obstacle = f"an output of {side} is not a tensor of numbers"
                return None
            if side == "before" and not all(np.isfinite(widest(np.asarray(each))).all() for each in results):
                return None
        for old, new in self.outputs:
            a, b = (show_element(x.dtype.name, x.shape) for x in (sides[0][old], sides[1][new]))
            if a != b:
                raise Malformed("interface", f"{old} changes from {a} to {b}")
        return sides[0], sides[1]

    def differences(
        self, sample: Sample, tensors: Sequence[tuple[str, str]], narrowed: bool = False
    ) -> dict[tuple[str, str], Difference]:
        """With `narrowed`, *after* gets no more allowance for rounding than *before*."""
        gaps = {
            (old, new): np.nan_to_num(distance(sample[0][old], sample[1][new]), nan=np.inf)
            * np.isfinite(widest(sample[0][old]))
            for old, new in tensors
            if old in sample[0] and new in sample[1] and sample[0][old].shape == sample[1][new].shape
        }
        if not (
            open_ := [pair for pair, gap in gaps.items() if (gap > least_noise(sample[0][pair[0]])).any()]
        ):
            return {}
        old_noise, new_noise = (
            noise(
                self._backend,
                SIDES[k],
                self._graphs[k],
                sample[k],
                list(dict.fromkeys(pair[k] for pair in open_)),
            )
            for k in (0, 1)
        )
        found = {}
        for old, new in open_:
            bounds = old_noise[old] + (old_noise[old] if narrowed else new_noise[new])
            beyond = np.where(gaps[old, new] > bounds, gaps[old, new], 0)
            if beyond.any():
                index = tuple(map(int, np.unravel_index(beyond.argmax(), beyond.shape)))
                position = self.outputs.index((old, new)) if (old, new) in self.outputs else -1
                values = (widest(sample[0][old])[index].item(), widest(sample[1][new])[index].item())
                dtype = sample[0][old].dtype.name
                found[old, new] = Difference(old, position, index, dtype, *values, float(bounds[index]))
        return found
