"""Cutting two graphs at the tensors that they share. Every cut is judged, so a wrong guess proves nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fusionverify.checks.regions.values import Values
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.shapes import is_modelled

# How far back a region may grow to give both sides the same inputs.
_REACH = 4
_COMPARED = 256
_UNSEEN = Verdict("unknown", "not-modelled", "a value that is not a tensor of numbers is not modelled")
_STILL_DIFFERS = Verdict("unknown", "region-differs", "a larger region differs on the sample too")


class Region(NamedTuple):
    """`tensors` and `nodes` have one entry for each side. `inputs` maps the judged names to the model's."""

    tensors: tuple[str, str]
    nodes: tuple[Sequence[Node], Sequence[Node]]
    inputs: Mapping[str, str]
    verdict: Verdict


def _alike(a: Array, b: Array) -> bool:
    step = a.size // _COMPARED + 1
    x, y = (each.ravel()[::step].astype(np.float64) for each in (a, b))
    return bool(np.abs(x - y).max(initial=0) <= 1e-3 * np.abs(x).max(initial=0))


class Cutter:
    """`samples` holds each side's values on one input. `judge` is asked once for each distinct form."""

    def __init__(
        self,
        graphs: tuple[Graph, Graph],
        samples: tuple[Mapping[str, Array], Mapping[str, Array]],
        judge: Callable[[Graph, Graph, frozenset[int]], Verdict],
    ) -> None:
        (self._before, self._after), self._samples, self._judge = graphs, samples, judge
        self._values = values = Values()
        self._old = values.start(self._before, samples[0])
        for node in self._before.nodes:
            sample = samples[0].get(node.output)
            self._old[node.output] = values.add(node, self._old, sample, self._before.opset)
        self._first_new = len(values)
        self._by_type: dict[object, list[int]] = {}
        for place, value in enumerate(values):
            if value.sample is not None and not value.static:
                self._by_type.setdefault((value.sample.shape, value.sample.dtype), []).append(place)

    def differs_on_sample(self, tensors: tuple[str, str]) -> bool:
        old, new = (side.get(name) for side, name in zip(self._samples, tensors, strict=True))
        return old is not None and new is not None and not _alike(old, new)

    def regions(self, ignored: Collection[str] = ()) -> Iterator[Region]:
        """The changed regions in order. Past one that differs, the two sides are taken to agree again."""
        values = self._values
        places = values.start(self._after, self._samples[1])
        common = set(places.values())
        for node in self._after.nodes:
            new = values.add(node, places, self._samples[1].get(node.output), self._after.opset)
            is_open = new >= self._first_new and not values[new].static and node.output not in ignored
            if is_open and (old := self._counterpart(node.output)) is not None:
                yield self._region(old, new, common, (values[old].name, node.output), ignored)
                new = old
            places[node.output] = new
            if new < self._first_new and not values[new].static:
                common.add(new)
        for names in zip(self._before.outputs, self._after.outputs, strict=True):
            if self._old[names[0]] != places[names[1]]:
                yield self._region(self._old[names[0]], places[names[1]], common, names, ignored)

    def _counterpart(self, name: str) -> int | None:
        """A guess: the value of the same name, unless another one looks like it on the sample."""
        if (sample := self._samples[1].get(name)) is None:
            return None
        candidates = self._by_type.get((sample.shape, sample.dtype), [])
        named = [place for place in candidates if place == self._old.get(name)]
        telling = sample.dtype.name in FLOATS and sample.size > 1 and sample.min() < sample.max()
        for place in (*named, *(candidates if telling else ())):
            if _alike(np.asarray(self._values[place].sample), sample):
                return place
        return next(iter(named), None)

    def _stops(self, roots: tuple[int, int], common: Collection[int]) -> set[int]:
        """The common values, less those that one side reads and the other computes again from their sources."""
        values, stops = self._values, {at for at in common if not self._values[at].static}
        while self._before.opset == self._after.opset:
            old, new = (stops.intersection(values.cone(root, stops)) for root in roots)
            related = [
                at
                for own, other in ((old, new), (new, old))
                for at in own - other
                if values.ancestors(values.operands(at), _REACH)
                & (other | values.ancestors(other - own, _REACH))
            ]
            if not related:
                break
            stops.remove(max(related))
        return stops

    def _region(
        self, old: int, new: int, common: Collection[int], tensors: tuple[str, str], ignored: Collection[str]
    ) -> Region:
        """A region may differ only on values that its inputs never take, so its sources are tried too."""
        values, stops = self._values, self._stops((old, new), common)
        is_enlarged = any(
            values[at].name in ignored for at in values.cone(new, stops) if at >= self._first_new
        )
        if is_enlarged and self.differs_on_sample(tensors):
            return Region(tensors, ((), ()), {}, _STILL_DIFFERS)
        region = self._cut(old, new, stops, tensors)
        is_open = region.verdict.failed or region.verdict.verdict == "tested"
        for _ in range(_REACH if is_open and not self.differs_on_sample(tensors) else 0):
            edge = stops.intersection(values.cone(old, stops) + values.cone(new, stops))
            if not (opened := {at for at in edge if (node := values[at].node) and is_modelled(node)}):
                break
            stops = stops - opened
            if (wider := self._cut(old, new, stops, tensors)).verdict.verdict == "proved":
                return wider
            if wider.verdict.failed:  # Its witness is nearer to the model's inputs.
                region = wider._replace(nodes=region.nodes) if region.verdict.failed else wider
        return region

    def _cut(self, old: int, new: int, stops: Collection[int], tensors: tuple[str, str]) -> Region:
        values = self._values
        cones = [values.cone(root, stops) for root in (old, new)]
        free = [
            at
            for at in dict.fromkeys(cones[0] + cones[1])
            if at in stops or not (values[at].node or values[at].constant)
        ]
        # Weights that both sides share are taken as inputs, which gives every layer of a model one form.
        shared = [
            at
            for at in cones[0]
            if (constant := values[at].constant)
            and constant.dtype in FLOATS
            and constant.size > 1
            and at in cones[1]
        ]
        verdict = _UNSEEN
        if all(values[at].sample is not None for at in free):
            partial = frozenset(k for k, at in enumerate(free) if values[at].may_be_nan)
            verdict = self._judge(*self._graphs(cones, free + shared), partial)
            if shared and verdict.failed:
                verdict = self._judge(*self._graphs(cones, free), partial)
        a, b = ([node for at in cone if at not in stops and (node := values[at].node)] for cone in cones)
        return Region(tensors, (a, b), {f"i{k}": values[at].name for k, at in enumerate(free)}, verdict)

    def _graphs(self, cones: Sequence[Sequence[int]], free: Sequence[int]) -> tuple[Graph, Graph]:
        values, inputs, graphs = self._values, [], []
        for k, at in enumerate(free):
            like = values[at].constant or np.asarray(values[at].sample)
            inputs.append(Input(f"i{k}", like.shape, str(like.dtype)))
        for cone, whole in zip(cones, (self._before, self._after), strict=True):
            names: dict[int | None, str] = {at: f"v{k}" for k, at in enumerate(cone)}
            names |= {at: each.name for at, each in zip(free, inputs, strict=True)}
            own = [(names[at], values[at]) for at in cone if at not in free]
            constants = (replace(c, name=name) for name, v in own if (c := v.constant))
            nodes = (
                Node(v.node.op, tuple(names.get(arg, "") for arg in v.args), name, v.node.attrs)
                for name, v in own
                if v.node
            )
            graphs.append(
                Graph(tuple(inputs), tuple(constants), tuple(nodes), (names[cone[-1]],), opset=whole.opset)
            )
        return graphs[0], graphs[1]
