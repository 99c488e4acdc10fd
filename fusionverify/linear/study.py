"""Analysing and fusing Linear chains, with every check."""

import os
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace as with_fields

from fusionverify.adapters.registry import loaded_compilers
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Declined, UsageError
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import types_of
from fusionverify.ir.layers import as_layers
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.witnesses.trials import fit
from fusionverify.linear import analyzer as analysis
from fusionverify.linear.branches import fuse_layers
from fusionverify.linear.checkpoints import analysis_of, stored_chains
from fusionverify.linear.checks import Check, check_preservation, each_check
from fusionverify.linear.checks.fused import check_fused
from fusionverify.linear.clock import OUT_OF_TIME, until
from fusionverify.linear.cost import Cost, best_grouping, graph_cost, layer_cost, total
from fusionverify.linear.facts import Analysis
from fusionverify.linear.fusion import linear_runs
from fusionverify.linear.gaps import has_gaps
from fusionverify.linear.limits import too_dear_to_fuse, too_dear_to_observe
from fusionverify.linear.models import Model, read_model
from fusionverify.linear.piecewise import study_in_pieces
from fusionverify.linear.records import Study, study_of
from fusionverify.linear.rings import suits_rationals
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.graphs import evaluate, run_machine


def as_graph(program: Program) -> Graph:
    if not isinstance(program, Graph):
        raise UsageError("expected a graph of Linear layers, and got a loop program")
    return as_layers(program)


def analyze(model: object) -> Analysis:
    """The facts about a graph of Linear layers, given as a program, a compiler's object or a path."""
    model = next(filter(None, (tool.layers(model) for tool in loaded_compilers())), model)
    if isinstance(model, str | os.PathLike) and (stored := stored_chains(Path(model))):
        return analysis_of(*stored)
    return analysis.analyze(as_graph(read_model(model, partial=True).program))


def study(
    name: str,
    model: Model,
    when: Literal["always", "pays"] = "always",
    batch: int = 1,
    inputs: Mapping[str, Array] | None = None,
    measure: bool = False,
    deadline: float = float("inf"),
    thorough: bool = True,
) -> tuple[Graph, Study]:
    """Fuse, analyse both sides, and check all of it.

    What the deadline cuts off is undecided. So is what would take long, unless `thorough`.
    """
    graph, notes, effort = as_graph(model.program), list(model.notes), Effort(deadline=deadline)
    if has_gaps(graph):
        if inputs is not None or measure:
            raise UsageError(
                "a chain with an unknown function in a gap cannot be run; name it with --activations"
            )
        return study_in_pieces(
            name, graph, model, lambda piece: study(name, piece, when, batch, None, False, deadline, thorough)
        )
    layers = _layer_outputs(graph, inputs) if inputs is not None else {}
    fused, checks, numeric = graph, list[Check](), list[Check]()
    before = after = analysis.analyze(graph, weights=False)
    cut = before.guaranteed("narrowest_cut") or 0
    unfused = None if thorough else too_dear_to_fuse(graph)
    unobserved = None if thorough else too_dear_to_observe(graph, cut)
    costs = {
        "before": graph_cost(graph, batch)._asdict(),
        "after": _planned_cost(graph, when, batch)._asdict(),
    }
    try:
        with np.errstate(all="ignore"):
            if model.has_weights and not unobserved:
                with until(deadline):
                    before = after = analysis.analyze(graph)
            elif model.has_weights and before.guaranteed("affine"):
                checks.append(Check("observed-rank", None, str(unobserved)))
            for check in each_check(graph, before, effort, unobserved):
                checks.append(check)  # One at a time, so that those before the deadline are kept.
            if unfused:
                checks.append(Check("fusion", None, unfused))
            else:
                with until(deadline):
                    fused = _fused(graph, when, batch, notes)
                    costs["after"] = graph_cost(fused, batch)._asdict()
            if fused is not graph:
                # Only a small product is observed itself. The factors say more, and sooner.
                small = suits_rationals(max(_widths(graph)), len(graph.nodes))
                with until(deadline):
                    own = analysis.analyze(fused, model.has_weights and small)
                observed = {
                    key: fact for key, fact in before.items() if not small and fact.level == "observed"
                }
                after = replace(own, facts={**own.facts, **observed})
                numeric = [check_preservation(before, own)]
                numeric.insert(0, check_fused(graph, fused, effort))
                for check in each_check(fused, own, effort, unobserved):
                    checks.append(check._replace(name=f"fused {check.name}"))
            if measure and not unfused:
                with until(deadline):
                    for side, seconds in zip(costs, _latencies((graph, fused), batch), strict=True):
                        costs[side]["measured_seconds"] = seconds
    except OutOfTime:
        is_judged = any(check.name == "numeric" for check in numeric)
        checks.append(Check("the remaining checks" if is_judged else "numeric", None, OUT_OF_TIME))
        checks += [] if is_judged else [Check("the remaining checks", None, OUT_OF_TIME)]
    notes = list(dict.fromkeys([*notes, *before.notes, *after.notes]))
    checks = numeric + checks
    return fused, study_of(name, graph, fused, after, checks, costs, batch, layers, notes, model.has_weights)


def _fused(graph: Graph, when: Literal["always", "pays"], batch: int, notes: list[str]) -> Graph:
    try:
        return fuse_layers(graph, when, batch)
    except Declined as refusal:
        notes.append(f"not fused: {refusal}")
        return graph


def _widths(graph: Graph) -> list[int]:
    return [size for constant in graph.constants for size in constant.shape] or [1]


def _planned_cost(graph: Graph, when: Literal["always", "pays"], batch: int) -> Cost:
    """The cost once fused, from the shapes alone."""
    costs = [graph_cost(graph, batch)]
    for run in linear_runs(graph):
        costs.append(change_of_cost(graph, run, when, batch))
    return total(costs)


def change_of_cost(graph: Graph, run: Sequence[Node], when: Literal["always", "pays"], batch: int) -> Cost:
    """What fusing this run adds to each cost, if its products can be stored."""
    weights = graph.weights
    matrices, biases = [weights[node.inputs[1]] for node in run], [len(node.inputs) > 2 for node in run]
    widths, itemsize = [len(matrices[0]), *(each.shape[1] for each in matrices)], matrices[0].itemsize

    def cost(groups: Iterable[tuple[int, int]]) -> Cost:
        return total(layer_cost(widths[a], widths[b], any(biases[a:b]), batch, itemsize) for a, b in groups)

    groups = (
        best_grouping(widths, biases, batch, itemsize, lambda *_: True) if when == "pays" else [(0, len(run))]
    )
    old = cost((k, k + 1) for k in range(len(run)))
    return Cost(*(new - each for new, each in zip(cost(groups), old, strict=True)))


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
