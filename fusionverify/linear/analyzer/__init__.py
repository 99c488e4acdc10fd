"""The semantic analyzer: what a graph of Linear layers is guaranteed to do, may do, and does."""

from fusionverify.ir.errors import Unsupported, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.layers import as_layers
from fusionverify.linear.analyzer.chains import find_chains
from fusionverify.linear.analyzer.cut import narrowest_cut
from fusionverify.linear.analyzer.factors import facts_of_chain
from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.analyzer.guarantees import facts_of_form, facts_of_rank
from fusionverify.linear.analyzer.observe import observe
from fusionverify.linear.facts import Analysis


def analyze(graph: Graph, weights: bool = True) -> Analysis:
    """Without `weights`, or if they are inputs, nothing is observed."""
    graph = as_layers(graph)
    try:
        flow = Flow(graph)
    except (UsageError, Unsupported):
        if not (chains := find_chains(graph)):
            raise
        facts = {f"{c.output}/{name}": fact for c in chains for name, fact in facts_of_chain(c).items()}
        return Analysis(facts, (), graph.notes, tuple(chains))
    cut = narrowest_cut(flow)
    observed = observe(flow, cut) if weights and flow.affine and flow.has_weights else {}
    rank = observed["matrix_rank"].value if observed else None
    stale = [node for node in graph.nodes if node.origin and node.output not in flow.origins]
    notes = graph.notes + tuple(
        f"the weights of {flow.label(node.output)} have changed since it was fused, so its rank bound is dropped"
        for node in stale
        if node.output in flow.widths
    )
    facts = facts_of_form(flow) | facts_of_rank(flow, cut, rank, notes) | observed
    return Analysis(facts, cut.derivation if flow.affine else (), notes)
