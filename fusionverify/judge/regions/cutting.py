"""Cutting two graphs at the tensors that they share. Every cut is judged, so a wrong guess proves nothing.

Values of *after* are taken in order. One is replaced by its counterpart in *before* only together with a region that
compares the two, on any values at the region's inputs. If all regions are proved, the outputs are equal by induction.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.reasons import Reason
from fusionverify.judge.regions.values import Sample, Value, Values
from fusionverify.judge.verdict import Verdict

# How far back a region may grow to give both sides the same inputs.
_REACH = 4
_SAME = 1e-3
_UNSEEN = Verdict("unknown", Reason.NOT_MODELLED, "a value that is not a tensor of numbers is not modelled")
_STILL_DIFFERS = Verdict("unknown", Reason.REGION_DIFFERS, "a larger region differs on the sample too")


class Change(NamedTuple):
    """`tensors` and `nodes` have one entry for each side. `inputs` maps the judged names to the model's."""

    tensors: tuple[str, str]
    nodes: tuple[Sequence[Node], Sequence[Node]]
    inputs: Mapping[str, str]
    verdict: Verdict


class Cutter:
    """`samples` has a sample of each side's values. `judge` is asked once for each distinct form.

    `effects` says what each node of *after* can do, in the words of `RangeEngine`, and `new_nodes` are not in *before*.
    """

    def __init__(
        self,
        graphs: tuple[Graph, Graph],
        samples: tuple[Mapping[str, Sample], Mapping[str, Sample]],
        judge: Callable[[Graph, Graph, frozenset[int]], Verdict],
    ) -> None:
        (self._before, self._after), self._samples, self._judge = graphs, samples, judge
        self.values = values = Values()
        self._old = values.start(self._before, samples[0])
        for node in self._before.nodes:
            self._old |= values.add(node, self._old, samples[0], self._before.opset)
        self.first_new = len(values)
        self._by_type: dict[object, list[int]] = {}
        for place, value in enumerate(values):
            if value.sample is not None and not value.static:
                self._by_type.setdefault(value.sample[:2], []).append(place)
        self.places: dict[str, int] = {}
        self.effects: dict[Node, frozenset[str]] = {}
        self.new_nodes: set[Node] = set()

    def differs_on_sample(self, tensors: tuple[str, str]) -> bool:
        old, new = (side.get(name) for side, name in zip(self._samples, tensors, strict=True))
        return old is not None and new is not None and not old.looks_like(new)

    def distance_on_sample(self, tensors: tuple[str, str]) -> float:
        old, new = (side.get(name) for side, name in zip(self._samples, tensors, strict=True))
        return old.distance(new) if old and new and old.shape == new.shape else math.inf

    def regions(self, ignored: Collection[str] = ()) -> Iterator[Change]:
        """The changed regions in order. Past one that differs, the two sides are taken to agree again."""
        values = self.values
        places = self.places = values.start(self._after, self._samples[1])
        common = set(places.values())
        for node in self._after.nodes:
            made = values.add(node, places, self._samples[1], self._after.opset)
            self.effects[node] = values.effects
            for name, new in made.items():
                self.new_nodes.update([node] * (new >= self.first_new))
                is_open = new >= self.first_new and not values[new].static and name not in ignored
                if is_open and (old := self._counterpart(name)) is not None:
                    yield self._region(old, new, common, (values[old].name, name), ignored)
                    new = old
                places[name] = new
                if new < self.first_new and not values[new].static:
                    common.add(new)
        for names in zip(self._before.outputs, self._after.outputs, strict=True):
            if self._old[names[0]] != places[names[1]]:
                yield self._region(self._old[names[0]], places[names[1]], common, names, ignored)

    def _counterpart(self, name: str) -> int | None:
        """A guess: the value of the same name, unless another one looks like it on the sample."""
        if (sample := self._samples[1].get(name)) is None:
            return None
        candidates = self._by_type.get(sample[:2], [])
        # Only a run could tell whether what follows from a node without a model has kept its meaning with its name.
        named = [place for place in candidates if place == self._old.get(name) and not sample.is_made_up]
        telling = sample.dtype != "bool" and len(set(sample.some.tolist())) > (
            1 if sample.dtype in FLOATS else 3
        )
        alike = {
            place: theirs.distance(sample)
            for place in (*named, *(candidates if telling else ()))
            if (theirs := self.values[place].sample) and theirs.looks_like(sample)
        }
        # In 16 bits a value can look like its own source. The first that is about as near as any other is taken.
        near = 2 * min(alike.values(), default=0) + _SAME
        return next((place for place, distance in alike.items() if distance <= near), next(iter(named), None))

    def _is_truth(self, place: int) -> bool:
        """A mask that was made a number. To cut there would forget that it is 0 or 1."""
        value = self.values[place]
        sources = (
            [self.values[at] for at in self.values.operands(place)]
            if value.node and value.node.op == "cast"
            else []
        )
        masks = {each.name for each in self._before.inputs if each.within}
        return any(
            (each.ranged and each.ranged.dtype == "bool") or (not each.node and each.name in masks)
            for each in sources
        )

    def _stops(self, roots: tuple[int, int], common: Collection[int]) -> set[int]:
        """The common values, less those that one side reads and the other computes again from their sources."""
        values, stops = (
            self.values,
            {at for at in common if not self.values[at].static and not self._is_truth(at)},
        )
        while True:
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
    ) -> Change:
        """A region may differ only on values that its inputs never take, so its sources are tried too."""
        values, stops = self.values, self._stops((old, new), common)
        is_enlarged = any(
            values[at].name in ignored for at in values.cone(new, stops) if at >= self.first_new
        )
        if is_enlarged and self.differs_on_sample(tensors):
            return Change(tensors, ((), ()), {}, _STILL_DIFFERS)
        region = self._cut(old, new, stops, tensors)
        was_lopsided = self._is_lopsided(old, new, stops)
        is_open = region.verdict.failed or region.verdict.verdict == "tested"
        for _ in range(_REACH if is_open and not self.differs_on_sample(tensors) else 0):
            edge = stops.intersection(values.cone(old, stops) + values.cone(new, stops))
            if not (opened := {at for at in edge if values[at].node and values[at].modelled}):
                break
            stops = stops - opened
            if (wider := self._cut(old, new, stops, tensors)).verdict.verdict == "proved":
                return wider
            if (
                wider.verdict.passed
                and region.verdict.failed
                and was_lopsided
                and not self._is_lopsided(old, new, stops)
            ):
                region = wider
            if wider.verdict.failed:  # Its witness is nearer to the model's inputs.
                region = wider._replace(nodes=region.nodes) if region.verdict.failed else wider
        return region

    def _is_lopsided(self, old: int, new: int, stops: set[int]) -> bool:
        """Whether one side reads a value that the other does not, and may compute again. Taken as free, the two differ."""
        first, second = (stops.intersection(self.values.cone(root, stops)) for root in (old, new))
        return first != second

    def _cut(self, old: int, new: int, stops: Collection[int], tensors: tuple[str, str]) -> Change:
        values = self.values
        cones = [values.cone(root, stops) for root in (old, new)]
        free = [
            at
            for at in dict.fromkeys(cones[0] + cones[1])
            if at in stops or not (values[at].node or values[at].constant)
        ]
        # Weights that both sides share are taken as inputs, which gives every layer of a model one form.
        # An input is finite, so it cannot stand for a mask of infinities.
        shared = [
            at
            for at in cones[0]
            if (constant := values[at].constant)
            and constant.dtype in FLOATS
            and constant.size > 1
            and not values[at].may_be_nan
            and at in cones[1]
        ]
        verdict = _UNSEEN
        if all(values[at].ranged is not None for at in free):
            partial = frozenset(k for k, at in enumerate(free) if values[at].may_be_nan)
            verdict = self._judge(*self._graphs(cones, free + shared), partial)
            if shared and verdict.failed:
                verdict = self._judge(*self._graphs(cones, free), partial)
        a, b = ([node for at in cone if at not in stops and (node := values[at].node)] for cone in cones)
        return Change(tensors, (a, b), {f"i{k}": values[at].name for k, at in enumerate(free)}, verdict)

    def _graphs(self, cones: Sequence[Sequence[int]], free: Sequence[int]) -> tuple[Graph, Graph]:
        values, inputs, graphs = self.values, [], []
        ranges = {each.name: each.within for each in self._before.inputs}
        for k, at in enumerate(free):
            like = values[at].ranged
            assert like is not None
            inputs.append(
                Input(
                    f"i{k}",
                    like.shape,
                    like.dtype,
                    ranges.get(values[at].name) if values[at].node is None else None,
                )
            )
        for cone, whole in zip(cones, (self._before, self._after), strict=True):
            names: dict[int | None, str] = {at: f"v{k}" for k, at in enumerate(cone)}
            names |= {at: each.name for at, each in zip(free, inputs, strict=True)}
            own = [(names[at], values[at]) for at in cone if at not in free]
            constants = (replace(c, name=name) for name, v in own if (c := v.constant))
            nodes = (
                _giving(name, v, tuple(names.get(arg, "") for arg in v.args)) for name, v in own if v.node
            )
            graphs.append(
                Graph(tuple(inputs), tuple(constants), tuple(nodes), (names[cone[-1]],), opset=whole.opset)
            )
        return graphs[0], graphs[1]


def _giving(name: str, value: Value, inputs: tuple[str, ...]) -> Node:
    """The node of a value, with that output alone."""
    assert value.node is not None
    first, *more = (name if k == value.position else "" for k in range(len(value.node.outputs)))
    return replace(value.node, inputs=inputs, output=first, more=tuple(more), label="", origin=None)
