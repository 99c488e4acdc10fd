"""The sizes past which `analyze` leaves work out."""

from fusionverify.ir.graph import Graph
from fusionverify.linear.fusion import linear_runs

# Each is three or four seconds on one core. They count multiplications, not seconds,
# so that what is decided does not depend on the machine's load.
_MOST_FUSING, _MOST_OBSERVING = 55 * 10**8, 5 * 10**9
_PER_ELEMENT = 600


def too_dear_to_fuse(graph: Graph) -> str | None:
    """The reason, if forming the products and judging them is past the limit."""
    weights, work = graph.weights, 0
    for run in linear_runs(graph):
        first, *others = (weights[node.inputs[1]] for node in run)
        work += sum(
            len(first) * each.size + _PER_ELEMENT * (each.size + len(first) * each.shape[1])
            for each in others
        )
        work += _PER_ELEMENT * first.size * bool(others)
    return _reason("forming and judging the product", work) if work > _MOST_FUSING else None


def too_dear_to_observe(graph: Graph, cut: int) -> str | None:
    """The reason, if a decomposition as wide as the narrowest cut is past the limit."""
    work = cut * sum(constant.size for constant in graph.constants)
    return _reason(f"a decomposition of rank {cut}", work) if work > _MOST_OBSERVING else None


def _reason(what: str, work: int) -> str:
    return f"left out: {what} takes about {work / 10**9:,.0f} billion steps; --thorough does it"
