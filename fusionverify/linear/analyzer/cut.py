"""The narrowest cut across all paths from the input to the outputs."""

from typing import NamedTuple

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


def _by_maximum_flow(flow: Flow, sizes: dict[str, int]) -> tuple[str, ...]:
    import networkx as nx  # It takes longer to import than a small chain takes to analyse.

    network = nx.DiGraph()
    for name, size in sizes.items():
        network.add_edge(("out", name), ("in", name), capacity=size)
    network.add_edges_from(
        (("in", node.output), ("out", name)) for node in flow.nodes for name in flow.operands(node)
    )
    network.add_edges_from(("outputs", ("out", name)) for name in flow.graph.outputs)
    # The flow runs backwards, since NetworkX gives the cut that is nearest to the sink.
    _, (late, early) = nx.minimum_cut(network, "outputs", ("in", flow.source), flow_func=nx.flow.edmonds_karp)
    return tuple(name for name in flow.widths if ("out", name) in late and ("in", name) in early)


def narrowest_cut(flow: Flow) -> Cut:
    """Of several narrowest cuts, the one nearest to the input."""
    capacities = {name: _capacity(flow, name) for name in flow.widths}
    sizes = {name: size for name, (size, _, _) in capacities.items()}
    is_path = len(flow.graph.outputs) == 1 and all(len(flow.operands(node)) == 1 for node in flow.nodes)
    values = (min(sizes, key=sizes.__getitem__),) if is_path else _by_maximum_flow(flow, sizes)
    size = sum(sizes[name] for name in values)
    whole: Bound = ("sum", *(capacities[name][1] for name in values))
    steps = [
        *(Deduction((name,), capacities[name][1]) for name in values),
        Deduction(values, whole),
        Deduction(flow.graph.outputs, whole),
    ]
    return Cut(values, size, " and ".join(capacities[name][2] for name in values), tuple(steps))
