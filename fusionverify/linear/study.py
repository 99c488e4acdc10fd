"""Analysing and fusing Linear chains, with every check."""

import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace as with_fields

from fusionverify.adapters.registry import compiler, form_of_file
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Declined, Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.inference import types_of
from fusionverify.ir.layers import as_layers
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.effort import Effort
from fusionverify.judge.ladder import judge
from fusionverify.judge.refute.inputs import fit
from fusionverify.judge.verdict import Verdict
from fusionverify.linear import analyzer as analysis
from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.checks import Check, check_facts, check_preservation
from fusionverify.linear.cost import graph_cost
from fusionverify.linear.facts import Analysis
from fusionverify.linear.fusion import fuse_linear, linear_runs
from fusionverify.linear.models import Model, read_model, write_verified
from fusionverify.linear.records import FoundChain, Study, Survey, study_of
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.graphs import evaluate, run_machine
from fusionverify.trial.isolated import check_pair
from fusionverify.trial.outcome import Limits
from fusionverify.trial.supplied import Supplied

# Beyond this width the observed facts come from the factors, not from their product.
_WIDE = 128


def as_graph(program: Program) -> Graph:
    if not isinstance(program, Graph):
        raise UsageError("expected a graph of Linear layers, and got a loop program")
    return as_layers(program)


def analyze(model: object) -> Analysis:
    """The facts about a graph of Linear layers, given as a program, a compiler's object or a path."""
    return analysis.analyze(as_graph(read_model(model).program))


def study(
    name: str,
    model: Model,
    when: Literal["always", "pays"] = "always",
    batch: int = 1,
    inputs: Mapping[str, Array] | None = None,
    measure: bool = False,
) -> tuple[Graph, Study]:
    """Fuse, analyse both sides, and check all of it."""
    graph, notes, effort = as_graph(model.program), list(model.notes), Effort()
    layers = _layer_outputs(graph, inputs) if inputs is not None else {}
    before = analysis.analyze(graph, model.has_weights)
    try:
        fused = fuse_linear(graph, when, batch)
    except Declined as refusal:
        fused = graph
        notes.append(f"not fused: {refusal}")
    with np.errstate(all="ignore"):
        after, checks = before, check_facts(graph, before, effort)
        if fused is not graph:
            wide = max(max(constant.shape, default=0) for constant in graph.constants) > _WIDE
            after = analysis.analyze(fused, model.has_weights and not wide)
            verdict = judge(graph, fused, None, effort)
            numeric = Check(
                "numeric", None if verdict.verdict == "unknown" else not verdict.failed, str(verdict)
            )
            on_fused = [
                check._replace(name=f"fused {check.name}") for check in check_facts(fused, after, effort)
            ]
            checks = [numeric, check_preservation(before, after), *checks, *on_fused]
            observed = {key: fact for key, fact in before.items() if wide and fact.level == "observed"}
            after = replace(after, facts={**after.facts, **observed})
    costs = {"before": graph_cost(graph, batch)._asdict(), "after": graph_cost(fused, batch)._asdict()}
    if measure:
        for side, seconds in zip(costs, _latencies((graph, fused), batch), strict=True):
            costs[side]["measured_seconds"] = seconds
    notes += dict.fromkeys(before.notes + after.notes)
    return fused, study_of(name, graph, fused, after, checks, costs, batch, layers, notes, model.has_weights)


def _layer_outputs(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    given = {}
    for each in graph.inputs:
        alone = len(inputs) == 1 and each is graph.inputs[0]
        values = next(iter(inputs.values())) if alone else inputs.get(each.name)
        if values is None:
            raise UsageError(f"--inputs has no array named {each.name!r}")
        if values.shape[-1:] != each.shape[-1:] or values.dtype.kind not in "biuf":
            raise UsageError(
                f"--inputs: {each.name} is {values.dtype}{list(values.shape)}, "
                f"and the model takes rows of {each.shape[-1]} numbers"
            )
        given[each.name] = Tensor(values.shape, each.dtype, fit(values, each.dtype))
    found = evaluate(graph, MachineEngine(), given, {node.output for node in graph.nodes})
    return {name: tensor.data for name, tensor in found.items()}


def _latencies(graphs: Sequence[Graph], batch: int) -> list[float]:
    """The median time of a NumPy run of each, taken in turns."""
    inputs = tuple(
        with_fields(i, shape=(batch, i.shape[-1])) if i is graphs[0].inputs[0] or i.dtype == "bool" else i
        for i in graphs[0].inputs
    )
    sized = [with_fields(graph, inputs=inputs) for graph in graphs]
    data = [
        fit(np.ones(tensor.shape), tensor.dtype)
        for tensor in (types_of(sized[0])[each.name] for each in sized[0].inputs)
    ]
    times: list[list[float]] = [[] for _ in graphs]
    for _ in range(15):
        for graph, samples in zip(sized, times, strict=True):
            started = time.perf_counter()
            run_machine(graph, data)
            samples.append(time.perf_counter() - started)
    return [statistics.median(samples) for samples in times]


def _alone(graph: Graph, run: Sequence[Node]) -> Graph:
    matrix = graph.weights[run[0].inputs[1]]
    source = Input(run[0].inputs[0], (1, matrix.shape[0]), matrix.dtype.name)
    return Graph((source,), graph.constants, (), (run[-1].output,)).with_nodes(run)


def _chain(graph: Graph, run: Sequence[Node], batch: int, measure: bool) -> FoundChain:
    alone = _alone(graph, run)
    matrices = [alone.weights[node.inputs[1]] for node in run]
    widths = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]
    bounds = [origin.structural_rank_upper_bound for origin in alone.origins().values()]
    chain = FoundChain(run[0].inputs[0], run[-1].output, widths, min(widths + bounds))
    if len(run) == 1 and not bounds:
        return chain
    best = alone
    with suppress(Declined):
        best = fuse_linear(alone, "pays", batch)
    return with_fields(
        chain,
        study=study(chain.output, Model(alone), "always", batch, None, measure)[1],
        pays=best is not alone,
        flops_saved=graph_cost(alone, batch).flops - graph_cost(best, batch).flops,
    )


def survey(
    name: str,
    graph: Graph,
    when: Literal["always", "pays"],
    batch: int,
    inputs: Mapping[str, Array] | None,
    measure: bool,
) -> Survey:
    """A model of row-wise layers alone is also studied as a whole."""
    graph = as_layers(graph.with_nodes(graph.nodes))
    chains = [_chain(graph, run, batch, measure) for run in linear_runs(graph)]
    notes = list(graph.notes)
    if graph.defaults:
        notes.append("an initializer that is also an input can be overridden, so its layer is in no chain")
    try:
        Flow(graph)
    except (UsageError, Unsupported, Malformed) as obstacle:
        reason = f"{obstacle} is not modelled" if isinstance(obstacle, Unsupported) else obstacle
        return Survey(name, None, chains, [*notes, f"no facts about the model as a whole: {reason}"])
    return Survey(name, study(name, Model(graph), when, batch, inputs, measure)[1], chains, notes)


def write_fused_model(
    source: Path, graph: Graph, out: Path, when: Literal["always", "pays"], batch: int, given: Supplied
) -> Verdict:
    """Every node outside the fused chains is kept as it is. With nothing to fuse, the file is a copy."""
    tool, layers = compiler(form_of_file(source)), as_layers(graph)
    original, fused = tool.read(source, None), fuse_linear(layers, when, batch)
    if fused is layers:
        why = "no two Linear layers follow one another" if when == "always" else "no fusion pays"
        return write_verified(tool.write(original), out, lambda _: Verdict("declined", "unchanged", why))

    def verify(draft: Path) -> Verdict:
        stored = read_model(draft, partial=True).program
        if not isinstance(stored, Graph) or stored.origins() != fused.origins():
            return Verdict("invalid", "interface", "the rank metadata is lost")
        return check_pair(source, draft, Limits(check=600, supplied=given)).verdict

    return write_verified(tool.write(tool.replace_entry(original, fused)), out, verify)
