"""The Linear chains inside a whole ONNX model: what each guarantees, and whether fusing it pays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from fusionverify.adapters.form import adapter
from fusionverify.analysis.flow import Flow
from fusionverify.api.analyzing import study
from fusionverify.api.fusing import write_verified
from fusionverify.api.models import Model, read_model
from fusionverify.campaign.checking import check_pair
from fusionverify.campaign.comparing import Given
from fusionverify.campaign.examine import Limits
from fusionverify.checks.verdict import Verdict
from fusionverify.fusion.cost import graph_cost
from fusionverify.fusion.linear import fuse_linear, linear_runs
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Declined, Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.layers import as_layers
from fusionverify.report.survey import Chain, Survey


def _alone(graph: Graph, run: Sequence[Node]) -> Graph:
    matrix = graph.weights[run[0].inputs[1]]
    source = Input(run[0].inputs[0], (1, matrix.shape[0]), matrix.dtype.name)
    return Graph((source,), graph.constants, (), (run[-1].output,)).with_nodes(run)


def _chain(graph: Graph, run: Sequence[Node], batch: int, measure: bool) -> Chain:
    alone = _alone(graph, run)
    matrices = [alone.weights[node.inputs[1]] for node in run]
    widths = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]
    bounds = [origin.structural_rank_upper_bound for origin in alone.origins().values()]
    chain = Chain(run[0].inputs[0], run[-1].output, widths, min(widths + bounds))
    if len(run) == 1 and not bounds:
        return chain
    best = alone
    with suppress(Declined):
        best = fuse_linear(alone, "pays", batch)
    return replace(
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
    source: Path, graph: Graph, out: Path, when: Literal["always", "pays"], batch: int, given: Given
) -> Verdict:
    """Every node outside the fused chains is kept as it is. With nothing to fuse, the file is a copy."""
    tool, layers = adapter("onnx"), as_layers(graph)
    original, fused = tool.read(source, None), fuse_linear(layers, when, batch)
    if fused is layers:
        why = "no two Linear layers follow one another" if when == "always" else "no fusion pays"
        return write_verified(tool.write(original), out, lambda _: Verdict("declined", "unchanged", why))

    def verify(draft: Path) -> Verdict:
        stored = read_model(draft, partial=True).program
        if not isinstance(stored, Graph) or stored.origins() != fused.origins():
            return Verdict("invalid", "interface", "the rank metadata is lost")
        return check_pair(source, draft, Limits(check=600), given).verdict

    return write_verified(tool.write(tool.replace_entry(original, fused)), out, verify)
