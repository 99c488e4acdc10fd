"""From the verdicts of the regions and from whole runs to the verdict on two models of concrete sizes."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from fusionverify.checks.effort import Effort
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.regions.cutting import Cutter, Region
from fusionverify.checks.regions.runs import AfterStops, ModelRuns, Sample, draws
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.backend import Backend, BackendFailure
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.printing import show_element
from fusionverify.ir.shapes import infer

Judge = Callable[[Graph, Graph, Backend | None, Effort], Verdict]
_MOST_RETRIED = 8
_DEEPEST_RETRY = 3
_MOST_NAMED = 6
# One region may use this share of the time that is left, so that the others and the whole runs get theirs.
_SHARE = 0.2


def judge_models(before: Graph, after: Graph, backend: Backend, effort: Effort, judge: Judge) -> Verdict:
    """Raises `Malformed` for a defect of *after*."""
    graphs = (before.with_nodes(before.nodes), after.with_nodes(after.nodes))
    _check_interface(*graphs)
    runs = ModelRuns(graphs, backend, effort)

    @cache
    def judge_form(old: Graph, new: Graph, partial: frozenset[int]) -> Verdict:
        try:
            deadline = time.monotonic() + _SHARE * effort.remaining()
            verdict = judge(old, new, None, Effort(False, effort.strict_ieee, deadline, partial=partial))
        except BadBefore as defect:
            return Verdict("unknown", "not-modelled", str(defect))
        return verdict if verdict.verdict != "invalid" else Verdict("unknown", "not-modelled", verdict.detail)

    try:
        samples = filter(None, map(runs.sample, draws(before, effort.inputs)))
        if (first := next(samples, None)) is None:
            return Verdict("unknown", "never-defined", f"{runs.obstacle}; give --shape or --inputs")
        regions = _settled(Cutter(graphs, first, judge_form))
        aimed = filter(None, map(runs.sample, _aimed(before, first, regions)))
        count = 0
        for sample in itertools.chain([first], aimed, samples):
            count += 1
            if verdict := _shown(before, runs, sample, regions):
                return verdict
    except AfterStops as stop:
        return Verdict("refuted", "undefined", str(stop), witness=stop.inputs, replayed=True)
    except BackendFailure as failure:
        effort.remaining()
        return Verdict(
            "unknown", "not-shown", f"the outputs differ, and rounding cannot be measured: {failure}"
        )
    return _unrefuted(graphs, regions, judge_form.cache_info().currsize, count)


def _check_interface(before: Graph, after: Graph) -> None:
    for word, old, new in (("input", before.inputs, after.inputs), ("output", before.outputs, after.outputs)):
        if len(old) != len(new):
            raise Malformed("interface", f"{len(old)} {word}s become {len(new)}")
    for a, b in zip(before.inputs, after.inputs, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            old_type, new_type = (show_element(each.dtype, each.shape) for each in (a, b))
            raise Malformed("interface", f"{a.name} changes from {old_type} to {new_type}")


def _failing(regions: Sequence[Region]) -> list[Region]:
    return [region for region in regions if region.verdict.failed]


def _settled(cutter: Cutter) -> list[Region]:
    """A region also differs if its name was reused for another value. Then a larger one around it agrees."""
    regions, ignored = list(cutter.regions()), set[str]()
    for suspect in _failing(regions)[:_MOST_RETRIED]:
        known = {region.tensors: region.verdict for region in regions}
        enough = ("proved", "tested") if cutter.differs_on_sample(suspect.tensors) else ("proved",)
        trial, doubtful = set(ignored), [suspect]
        for _ in range(_DEEPEST_RETRY * (suspect in regions)):
            trial |= {region.tensors[1] for region in doubtful}
            others = list(cutter.regions(trial))
            changed = (
                region
                for region in others
                if region.tensors == suspect.tensors or known.get(region.tensors) is not region.verdict
            )
            if not (doubtful := [region for region in changed if region.verdict.verdict not in enough]):
                regions, ignored = others, trial
                break
    return regions


def _aimed(before: Graph, sample: Sample, regions: Sequence[Region]) -> Iterator[dict[str, Array]]:
    """The witnesses of the regions that read the model's inputs."""
    inputs = {each.name: sample[0][each.name] for each in before.inputs}
    for region in _failing(regions)[:_MOST_RETRIED]:
        witness = {region.inputs.get(key): values for key, values in (region.verdict.witness or {}).items()}
        if witness.keys() & inputs.keys():
            yield {name: witness.get(name, values) for name, values in inputs.items()}


def _labels(nodes: Sequence[Node]) -> list[str]:
    return list(
        dict.fromkeys(node.label or f"{node.op.rpartition('.')[2]} → {node.output}" for node in nodes)
    )


def _describe(region: Region) -> str:
    def listed(nodes: Sequence[Node]) -> str:
        labels = _labels(nodes)
        more = f" and {len(labels) - _MOST_NAMED} more" if labels[_MOST_NAMED:] else ""
        return ", ".join(labels[:_MOST_NAMED]) + more or "none"

    old, new = map(listed, region.nodes)
    return f"the region that gives {region.tensors[0]} differs (nodes before: {old}; after: {new})"


def _nodes(region: Region) -> tuple[str, ...]:
    return tuple(_labels([*region.nodes[0], *region.nodes[1]]))


def _shown(before: Graph, runs: ModelRuns, sample: Sample, regions: Sequence[Region]) -> Verdict | None:
    narrowed = any(region.verdict.reason == "precision" for region in _failing(regions))
    if not (at_outputs := runs.differences(sample, runs.outputs, narrowed)):
        return None
    pair, difference = next(iter(at_outputs.items()))
    suspects = [*_failing(regions), *(r for r in regions if r.verdict.verdict in ("tested", "unknown"))]
    if not suspects:
        detail = (
            f"a bug in the backend or in fusionverify: every changed region is proved, and yet {difference}"
        )
        return Verdict("unknown", "backend-disagrees", detail)
    inside = runs.differences(sample, [region.tensors for region in suspects], narrowed)
    differing = [region for region in regions if region.tensors in inside]
    guilty = (_failing(differing) or differing or suspects)[0]
    return Verdict(
        "refuted",
        guilty.verdict.reason if guilty.verdict.failed else "values",
        f"{difference}; {_describe(guilty)}",
        witness={each.name: sample[0][each.name] for each in before.inputs},
        difference=difference,
        results=(sample[0][pair[0]], sample[1][pair[1]]),
        replayed=True,
        notes=("the allowance for rounding at the outputs is measured, not derived",),
        nodes=_nodes(guilty),
    ).noting(
        *(f"also, {_describe(other)}" for other in _failing(regions)[:_MOST_NAMED] if other is not guilty)
    )


def _gap(graphs: Sequence[Graph]) -> str | None:
    try:
        for graph in graphs:
            infer(graph)
    except (Unsupported, Malformed) as gap:
        return f"{gap} is not modelled"
    return None


def _unrefuted(graphs: Sequence[Graph], regions: Sequence[Region], forms: int, runs: int) -> Verdict:
    if failing := _failing(regions):
        detail = f"{_describe(failing[0])}, and the model was not shown to on {runs} inputs"
        return Verdict("unknown", "region-differs", detail, nodes=_nodes(failing[0]))
    proved = [region.verdict for region in regions if region.verdict.verdict == "proved"]
    summary = f"{len(proved)} of {len(regions)} changed regions are proved, from {forms} distinct forms"
    if not regions:
        summary = "no region is changed"
    gap = _gap(graphs)
    if gap is None and len(proved) == len(regions):
        epsilon = max((each.epsilon or 0.0 for each in proved), default=0.0) or None
        return Verdict("proved", None, summary, "shape", "constant-rounding" if epsilon else None, epsilon)
    return Verdict("tested", None, "; ".join(filter(None, (summary, f"{runs} whole runs agree", gap))))
