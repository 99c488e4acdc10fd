"""Analysing and fusing Linear chains, with every check."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec.structs import replace as with_fields

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Declined, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import types_of
from fusionverify.ir.layers import as_layers
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.effort import Effort
from fusionverify.judge.ladder import judge
from fusionverify.judge.refute.inputs import fit
from fusionverify.linear import analyzer as analysis
from fusionverify.linear.checks import Check, check_facts, check_preservation
from fusionverify.linear.cost import graph_cost
from fusionverify.linear.facts import Analysis
from fusionverify.linear.fusion import fuse_linear
from fusionverify.linear.models import Model, read_model
from fusionverify.linear.records import Study, study_of
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.graphs import evaluate, run_machine

# Beyond this width the observed facts come from the factors, not from their product.
_WIDE = 128


def as_graph(program: Program) -> Graph:
    if not isinstance(program, Graph):
        raise UsageError("expected a graph of Linear layers, and got a loop program")
    return as_layers(program)


def analyze(model: object) -> Analysis:
    """The facts about a graph of Linear layers, given as a program, a compiler's object or a path."""
    return analysis.analyze(as_graph(read_model(model, partial=True).program))


def study(
    name: str,
    model: Model,
    when: Literal["always", "pays"] = "always",
    batch: int = 1,
    inputs: Mapping[str, Array] | None = None,
    measure: bool = False,
    deadline: float = float("inf"),
) -> tuple[Graph, Study]:
    """Fuse, analyse both sides, and check all of it."""
    graph, notes, effort = as_graph(model.program), list(model.notes), Effort(deadline=deadline)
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
