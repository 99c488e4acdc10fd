"""From the verdicts of the regions to what can be said of the two graphs."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Self, TypeAlias

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import SIDES, Backend, BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.ir.symbols import is_symbolic
from fusionverify.judge.effort import Effort
from fusionverify.judge.native.inputs import Purpose, whole_inputs
from fusionverify.judge.native.noise import inner_values
from fusionverify.judge.obligations.accumulators import excused_types
from fusionverify.judge.pair import Pair, is_coarser
from fusionverify.judge.regions.cutting import Change, Cutter
from fusionverify.judge.regions.values import Sample, samples_of
from fusionverify.judge.verdict import Equal, Obligation, RegionVerdict, Verdict, contradicted
from fusionverify.workers.progress import post

Decide: TypeAlias = Callable[[Program, Program, Effort], Verdict]
Samples: TypeAlias = tuple[dict[str, Sample], dict[str, Sample]]
_MOST_RETRIED = 8
_DEEPEST_RETRY = 3
_MOST_NAMED = 6
# One region may use this share of the time that is left, so that the others and the whole runs get theirs.
_SHARE, _SHORTEST = 0.4, 0.2


def labels(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(node.label or f"{node.op.rpartition('.')[2]} → {node.output}" for node in nodes)
    )


def as_one_region(verdict: Verdict, before: Graph, after: Graph) -> Verdict:
    old, new = ({replace(node, label=""): node for node in graph.nodes} for graph in (before, after))
    changed = [node for key, node in (old | new).items() if not (key in old and key in new)] or before.nodes
    return replace(verdict, regions=(RegionVerdict(verdict.verdict, labels(changed), verdict.detail),))


def _is_typed(graph: Graph) -> bool:
    types = typing_of(graph).types
    return all(
        name in types and not is_symbolic(*types[name].shape)
        for node in graph.nodes
        for name in node.outputs
        if name
    )


def _off_centre(values: Array) -> Array:
    """Standard normal values look like their own normalisation."""
    return (
        np.asarray(1.5 * widest(values) + 0.25).astype(values.dtype)
        if values.dtype.name in FLOATS
        else values
    )


def _samples(graphs: tuple[Graph, Graph], inputs: Sequence[Array], backend: Backend | None) -> Samples:
    """Only the backend knows what follows from a node without a model. Raises `BackendFailure`."""
    if backend and backend.shows_values and any(typing_of(graph).gap for graph in graphs):
        old, new = (
            {name: Sample.of(values) for name, values in inner_values(backend, side, graph, inputs).items()}
            for side, graph in zip(SIDES, graphs, strict=True)
        )
        return old, new
    return samples_of(graphs[0], inputs), samples_of(graphs[1], inputs)


class Regions:
    def __init__(
        self, graphs: tuple[Graph, Graph], inputs: list[Array], seen: Samples, effort: Effort, decide: Decide
    ) -> None:
        model_types = effort.model_types.union(*excused_types(graphs[0]))

        @cache
        def decide_form(old: Graph, new: Graph, cut: frozenset[int]) -> Verdict:
            deadline = time.monotonic() + _SHARE * (effort.deadline - time.monotonic())
            if deadline <= time.monotonic() + _SHORTEST:
                return Verdict("unknown", Reason.TIMEOUT, "the time limit ran out")
            part = Effort(
                patient=False,
                strict_ieee=effort.strict_ieee,
                strict_stability=False,
                deadline=deadline,
                cut=cut,
                model_types=model_types,
            )
            return decide(old, new, part)

        self._graphs, self._inputs = graphs, inputs
        self._cutter = Cutter(graphs, seen, decide_form)
        self._all = self._without_rounding_under_steps(_settled(self._cutter))
        self._failing = [region for region in self._all if region.verdict.failed]
        count = sum(region.verdict.verdict == "proved" for region in self._all)
        forms = decide_form.cache_info().currsize
        self.summary = f"{count} of {len(self._all)} changed regions are proved, from {forms} distinct forms"
        self.summary = self.summary if self._all else "no region is changed"
        self.listed = tuple(RegionVerdict(r.verdict.verdict, _nodes(r), r.verdict.detail) for r in self._all)

    @classmethod
    def of(
        cls, pair: Pair, backend: Backend | None, effort: Effort, decide: Decide, examples_first: bool = False
    ) -> Self | None:
        """None if the values cannot be seen."""
        assert isinstance(pair.before, Graph) and isinstance(pair.after, Graph)
        graphs = (pair.before, pair.after)
        if not (backend and backend.shows_values) and not all(map(_is_typed, graphs)):
            return None
        # On an example such as all ones, values look alike that are not. It serves where nothing else runs.
        draws = list(
            itertools.islice(whole_inputs(pair.inputs, graphs, effort.examples), len(effort.examples) + 3)
        )
        for draw in (
            draws if examples_first else sorted(draws, key=lambda each: each.purpose == Purpose.EXAMPLE)
        ):
            inputs = [*map(_off_centre, draw.inputs)] if draw.purpose == Purpose.ORDINARY else draw.inputs
            try:
                return cls(graphs, inputs, _samples(graphs, inputs, backend), effort, decide)
            except BackendFailure:
                continue
        return None

    def _without_rounding_under_steps(self, regions: list[Change]) -> list[Change]:
        """A last bit can move a floor by a whole step, or take a root out of its domain, even far downstream."""
        values, places, feeding = self._cutter.values, self._cutter.places, set[str]()
        for node in reversed(self._graphs[1].nodes):
            own = (values[places[name]] for name in node.outputs if name)
            if any(
                value.constant is None and (self._cutter.effects[node] & {"step", "fail"} or name in feeding)
                for value, name in zip(own, filter(None, node.outputs), strict=True)
            ):
                feeding.update(node.inputs)
        excuse = Verdict(
            "tested",
            None,
            "equal but for a rounded constant, which a later floor, comparison, cast or root may show",
        )
        return [
            r._replace(verdict=excuse) if r.verdict.epsilon and r.tensors[1] in feeding else r
            for r in regions
        ]

    def _new_traps(self) -> bool:
        """Whether *after* has a node that nothing uses, that *before* lacks, and that may stop the program."""
        cutter, after = self._cutter, self._graphs[1]
        dead = set(after.nodes).difference(after.with_nodes(after.nodes).nodes)
        return any("trap" in cutter.effects[node] and node in cutter.new_nodes for node in dead)

    @property
    def is_whole(self) -> bool:
        """Whether there is one region that holds everything, so that nothing is left to try."""
        return (
            len(self._all) == 1
            and len(self._all[0].nodes[0]) == len(self._graphs[0].nodes)
            and len(self._graphs[0].outputs) == 1
        )

    def equal(self) -> Equal | None:
        """Each region is proved on any values at its inputs, so in their order they prove the whole."""
        if any(region.verdict.verdict != "proved" for region in self._all) or self._new_traps():
            return None
        epsilon = max((region.verdict.epsilon or 0.0 for region in self._all), default=0.0)
        methods = sorted(
            {region.verdict.detail for region in self._all if "Schwartz" in region.verdict.detail}
        )
        shows = frozenset({Obligation.DEFINED, Obligation.EXACT, Obligation.MEMORY})
        return Equal("; ".join([self.summary, *methods[:1]]), shows, epsilon, regions=self.listed)

    def hints(self) -> tuple[bool, bool]:
        """Whether *after* is coarser than *before*, and whether it may be undefined."""
        values, first = self._cutter.values, self._cutter.first_new
        old, new = (
            {v.ranged.dtype for v in part if v.ranged and not v.constant}
            for part in (values[:first], values[first:])
        )
        narrowed = any(region.verdict.reason == Reason.PRECISION for region in self._failing)
        doubtful = [region for region in self._all if region.verdict.verdict != "proved"]
        risky = any("fail" in self._cutter.effects[node] for node in self._cutter.new_nodes)
        return narrowed or is_coarser(old, new), bool(self._failing or (doubtful and risky))

    def aimed(self) -> Iterator[tuple[list[Array], Change]]:
        """The witnesses of the regions that read the model's inputs, as inputs of the model."""
        names = [each.name for each in self._graphs[0].inputs]
        for region in self._failing[:_MOST_RETRIED]:
            witness = {region.inputs.get(key): x for key, x in (region.verdict.witness or {}).items()}
            if not witness.keys().isdisjoint(names):
                yield (
                    [witness.get(name, x).copy() for name, x in zip(names, self._inputs, strict=True)],
                    region,
                )

    def at_the_outputs(self) -> Iterator[tuple[list[Array], int, Verdict]]:
        """A region that reaches from the inputs to an output has that output's bound on rounding, and its witness."""
        before, after = self._graphs
        names, outputs = (
            {each.name for each in before.inputs},
            list(zip(before.outputs, after.outputs, strict=True)),
        )
        # Past another region in doubt, what has the name of an input may be another value.
        is_alone = sum(region.verdict.verdict != "proved" for region in self._all) == 1
        for inputs, region in self.aimed() if is_alone else ():
            if region.tensors in outputs and names.issuperset(region.inputs.values()):
                yield inputs, outputs.index(region.tensors), region.verdict

    def blamed(self, found: Verdict) -> Verdict:
        """A difference at the outputs, with the region that it comes from."""
        doubtful = [region for region in self._all if region.verdict.verdict != "proved"]
        suspects = self._failing + doubtful
        if not found.failed or not suspects:
            if found.reason == Reason.VALUES and not any(graph.unread for graph in self._graphs):
                found = contradicted(f"every changed region is proved, and yet {found.detail}")
            return replace(found, regions=self.listed)
        guilty = next(
            (region for region in doubtful if self._cutter.differs_on_sample(region.tensors)), suspects[0]
        )
        reason = (
            guilty.verdict.reason
            if guilty.verdict.verdict == "refuted" and found.reason not in (Reason.LOWERING, Reason.STABILITY)
            else found.reason
        )
        listed = tuple(
            replace(each, verdict="refuted") if r is guilty else each
            for each, r in zip(self.listed, self._all, strict=True)
        )
        found = replace(
            found,
            reason=reason,
            detail=f"{found.detail}; {_describe(guilty)}",
            nodes=_nodes(guilty),
            regions=listed,
        )
        return found.noting(
            *(f"also, {_describe(other)}" for other in self._failing[:_MOST_NAMED] if other is not guilty)
        )

    def unshown(self, runs: int) -> Verdict | None:
        """The verdict if a region differs and the whole was not shown to."""
        differing = self._failing or [
            region for region in self._all if region.verdict.reason == Reason.NOT_SHOWN
        ]
        if not differing:
            return None
        detail = f"{_describe(differing[0])}: {differing[0].verdict.detail}; the model was not shown to on {runs} inputs"
        return Verdict("unknown", Reason.REGION_DIFFERS, detail, nodes=_nodes(differing[0]))


def _settled(cutter: Cutter) -> list[Change]:
    """A region also differs if its name was reused for another value. Then a larger one around it agrees."""
    regions, ignored, listed = list[Change](), set[str](), list[RegionVerdict]()
    for region in cutter.regions():
        regions.append(region)
        # A region that differs may yet turn out to be a part of a larger one that does not.
        listed.append(
            RegionVerdict(
                region.verdict.verdict if region.verdict.passed else "unknown",
                _nodes(region),
                region.verdict.detail,
            )
        )
        post(regions=listed)
    for suspect in [region for region in regions if not region.verdict.passed][:_MOST_RETRIED]:
        if suspect.verdict.reason in (Reason.NOT_MODELLED, Reason.TIMEOUT):
            continue
        known = {region.tensors: region.verdict for region in regions}
        trial, doubtful = set(ignored), [suspect]
        for _ in range(_DEEPEST_RETRY * (suspect in regions)):
            trial |= {region.tensors[1] for region in doubtful}
            others = list(cutter.regions(trial))
            changed = (
                r for r in others if r.tensors == suspect.tensors or known.get(r.tensors) is not r.verdict
            )
            if not (doubtful := [region for region in changed if not _supersedes(cutter, region, suspect)]):
                regions, ignored = others, trial
                break
    return regions


def _supersedes(cutter: Cutter, larger: Change, suspect: Change) -> bool:
    """A test of the larger region is enough where the sample shows that the suspect's two values were not the same."""
    if larger.verdict.verdict != "tested":
        return larger.verdict.verdict == "proved"
    is_undone = 2 * cutter.distance_on_sample(larger.tensors) < cutter.distance_on_sample(suspect.tensors)
    return is_undone or cutter.differs_on_sample(suspect.tensors)


def _nodes(region: Change) -> tuple[str, ...]:
    return labels([*region.nodes[0], *region.nodes[1]])


def _describe(region: Change) -> str:
    def listed(nodes: Sequence[Node]) -> str:
        names = labels(nodes)
        return (
            ", ".join(names[:_MOST_NAMED])
            + f" and {len(names) - _MOST_NAMED} more" * bool(names[_MOST_NAMED:])
            or "none"
        )

    old, new = map(listed, region.nodes)
    return f"the region that gives {region.tensors[0]} differs (nodes before: {old}; after: {new})"
