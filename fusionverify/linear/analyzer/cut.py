"""The narrowest cut across all paths from the input to the outputs."""

from typing import NamedTuple

import networkx as nx

from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.facts import Bound, Deduction


class Cut(NamedTuple):
    values: tuple[str, ...]
    size: int
    reason: str
    derivation: tuple[Deduction, ...]


def _capacity(flow: Flow, name: str) -> tuple[int, Bound, str]:
    """The most that a value can carry, as a number, as a bound, and in words."""
    width, origin, label = flow.widths[name], flow.origins.get(name), flow.label(name)
    if origin and origin.structural_rank_upper_bound < width:
        rank = origin.structural_rank_upper_bound
        return (
            rank,
            ("fused", name),
            f"{label} was fused from {origin.source_linear_count} layers that narrow to {rank}",
        )
    return width, name, f"{label} {'narrows to' if width < flow.inputs else 'has width'} {width}"


def narrowest_cut(flow: Flow) -> Cut:
    """Of several narrowest cuts, the one nearest to the input."""
    network = nx.DiGraph()
    capacities = {name: _capacity(flow, name) for name in flow.widths}
    for name, (size, _, _) in capacities.items():
        network.add_edge(("out", name), ("in", name), capacity=size)
    network.add_edges_from(
        (("in", node.output), ("out", name)) for node in flow.nodes for name in flow.operands(node)
    )
    network.add_edges_from(("outputs", ("out", name)) for name in flow.graph.outputs)
    # The flow runs backwards, since NetworkX gives the cut that is nearest to the sink.
    size, (late, early) = nx.minimum_cut(
        network, "outputs", ("in", flow.source), flow_func=nx.flow.edmonds_karp
    )
    values = tuple(name for name in flow.widths if ("out", name) in late and ("in", name) in early)
    whole: Bound = ("sum", *(capacities[name][1] for name in values))
    steps = [
        *(Deduction((name,), capacities[name][1]) for name in values),
        Deduction(values, whole),
        Deduction(flow.graph.outputs, whole),
    ]
    return Cut(values, size, " and ".join(capacities[name][2] for name in values), tuple(steps))
