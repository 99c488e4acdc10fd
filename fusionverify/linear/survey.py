"""All the chains of a model, each with its facts and checks, and fusing those of a compiler's file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.judge.effort import OutOfTime
from fusionverify.linear.analyzer.chains import find_chains
from fusionverify.linear.analyzer.factors import facts_of_chain
from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.checks.factors import check_chain
from fusionverify.linear.clock import OUT_OF_TIME, until
from fusionverify.linear.facts import RANK_BOUND, Chain
from fusionverify.linear.fusion import linear_runs
from fusionverify.linear.models import Model
from fusionverify.linear.records import NO_WHOLE, CheckRecord, FoundChain, Study, Survey
from fusionverify.linear.study import as_graph, change_of_cost, study


def examined(chain: Chain, deadline: float = float("inf")) -> FoundChain:
    """Past the deadline, only its bound is given."""
    found = FoundChain(
        chain.input, chain.output, chain.widths, min(chain.widths), kind=chain.kind, is_guess=chain.is_guess
    )
    try:
        with until(deadline):
            facts = facts_of_chain(chain)
            checks = [CheckRecord(*check[:4]) for check in check_chain(chain, facts)]
    except OutOfTime:
        return replace(found, checks=[CheckRecord("numeric", None, OUT_OF_TIME, ())])
    rank, sigma = (
        facts[name].value if name in facts else None for name in ("matrix_rank", "singular_values")
    )
    return replace(
        found, bottleneck=facts[RANK_BOUND].value, rank=rank, singular_values=sigma or [], checks=checks
    )


def _all_examined(chains: Iterable[Chain], deadline: float) -> list[FoundChain]:
    """The factors are thin, so more threads would only wait for each other."""
    with threadpool_limits(1):
        return [examined(chain, deadline) for chain in chains]


def survey_of_chains(
    name: str, chains: Iterable[Chain], notes: Sequence[str], deadline: float = float("inf")
) -> Survey:
    """For a model without a graph. Each chain is dropped before the next is read."""
    return Survey(name, None, _all_examined(chains, deadline), list(notes))


def _alone(graph: Graph, run: Sequence[Node]) -> Graph:
    matrix = graph.weights[run[0].inputs[1]]
    source = Input(run[0].inputs[0], (1, matrix.shape[0]), matrix.dtype.name)
    return Graph((source,), graph.constants, (), (run[-1].output,)).with_nodes(run)


def _with_study(chain: FoundChain, result: Study) -> FoundChain:
    rank, sigma = (
        result.facts[n].value if n in result.facts else None for n in ("matrix_rank", "singular_values")
    )
    return replace(chain, study=result, rank=rank, singular_values=(sigma or [])[: chain.bottleneck])


def _run(
    model: Model,
    run: Sequence[Node],
    batch: int,
    measure: bool,
    deadline: float,
    thorough: bool,
    whole: Study | None,
) -> FoundChain:
    """`whole` is the study of the model, if this run is all of it."""
    alone = _alone(as_graph(model.program), run)
    matrices = [alone.weights[node.inputs[1]] for node in run]
    widths = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]
    bounds = [origin.structural_rank_upper_bound for origin in alone.origins().values()]
    chain = FoundChain(run[0].inputs[0], run[-1].output, widths, min(widths + bounds))
    if len(run) == 1 and not bounds:
        return chain
    own = Model(alone, has_weights=model.has_weights)
    result = whole or study(chain.output, own, "always", batch, None, measure, deadline, thorough)[1]
    change = change_of_cost(alone, run, "pays", batch)
    pays = change.kernel_launches < 0 and result.costs["after"] != result.costs["before"]
    return replace(_with_study(chain, result), pays=pays, flops_saved=-change.flops * pays)


def _refuse_empty_layers(graph: Graph) -> None:
    shapes = {each.name: each.shape for each in graph.inputs}
    shapes |= {each.name: each.shape for each in graph.constants}
    for node in graph.nodes:
        if node.op == "linear" and 0 in (shape := shapes.get(node.inputs[1], ())):
            raise UsageError(
                f"the layer {node.output} has a width of 0, since {node.inputs[1]} has the shape {shape}; "
                "no input reaches its output, so there is nothing to analyze"
            )


def survey(
    name: str,
    model: Model,
    when: Literal["always", "pays"] = "always",
    batch: int = 1,
    inputs: Mapping[str, Array] | None = None,
    measure: bool = False,
    deadline: float = float("inf"),
    thorough: bool = False,
) -> Survey:
    """A model of row-wise layers alone is also studied as a whole."""
    graph = as_graph(model.program)
    _refuse_empty_layers(graph)
    model = model._replace(program=(graph := graph.with_nodes(graph.nodes)))
    notes, runs, whole, found = [*model.notes, *graph.notes], linear_runs(graph), None, list[Chain]()
    if graph.defaults:
        notes.append("an initializer that is also an input can be overridden, so its layer is in no chain")
    try:
        Flow(graph)
    except (UsageError, Unsupported, Malformed) as obstacle:
        reason = f"{obstacle} is not modelled" if isinstance(obstacle, Unsupported) else obstacle
        notes.append(f"{NO_WHOLE}: {reason}")
    else:
        whole = study(name, model, when, batch, inputs, measure, deadline, thorough)[1]
    is_one_run = [len(run) for run in runs] == [len(graph.nodes)]
    try:
        plain = {tuple(node.output for node in run) for run in runs}
        found = (
            []
            if is_one_run
            else [c for c in find_chains(graph) if c.kind != "layers" or c.steps not in plain]
        )
    except Malformed as defect:
        notes.append(
            f"only plain runs of layers are listed, since the model needs other sizes than 2: {defect}"
        )
    inside = {step for chain in found if chain.kind == "layers" for step in chain.steps}
    own = whole if is_one_run and when == "always" else None
    listed = (_run(model, run, batch, measure, deadline, thorough, own) for run in runs)
    chains = [each for each in listed if each.study or each.output not in inside]
    return Survey(name, whole, chains + _all_examined(found, deadline), notes)
