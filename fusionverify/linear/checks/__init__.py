"""Auditing what an analyzer says. Nothing here shares code with our analyzer."""

from collections.abc import Iterator

from fusionverify.ir.graph import Graph
from fusionverify.judge.effort import Effort
from fusionverify.linear.checks.claims import (
    check_form,
    check_guarantees,
    check_preservation,
    check_tightness,
)
from fusionverify.linear.checks.factors import check_chain, check_reading
from fusionverify.linear.checks.nullspace import check_null_direction, check_observed, check_unreachable
from fusionverify.linear.checks.rank import check_with_z3
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.clock import until
from fusionverify.linear.facts import Analysis, Check

__all__ = ["Check", "check_chains", "check_facts", "check_preservation", "each_check"]


def check_facts(graph: Graph, analysis: Analysis, effort: Effort) -> list[Check]:
    """Every check that applies to what was claimed."""
    return list(each_check(graph, analysis, effort))


def each_check(
    graph: Graph, analysis: Analysis, effort: Effort, left_out: str | None = None
) -> Iterator[Check]:
    """Raises `OutOfTime` at the deadline. `left_out` is a reason not to decompose the weights."""
    stored = Structure(graph)
    source = Structure(stored.unfused()) if graph.origins() else stored

    def in_time(*groups: Iterator[Check]) -> Iterator[Check]:
        for group in groups:
            with until(effort.deadline):
                found = list(group)
            yield from found

    yield from in_time(
        check_form(stored, analysis), check_guarantees(source, analysis), check_tightness(source, analysis)
    )
    yield from check_with_z3(stored, source, analysis, effort)
    if left_out:
        if analysis.guaranteed("many_to_one"):
            yield Check("null-space", None, left_out)
        if analysis.guaranteed("surjective") is False and stored.affine:
            yield Check("unreachable-output", None, left_out)
        return
    yield from in_time(
        check_null_direction(stored, source, analysis),
        check_unreachable(stored, analysis),
        check_observed(stored, analysis),
    )


def check_chains(graph: Graph, analysis: Analysis) -> list[Check]:
    """For a drawn program that has facts only about its chains."""
    checks = [check_reading(graph, analysis.chains)]
    for chain in analysis.chains:
        own = (name for name in analysis if name.rpartition("/")[0] == chain.output)
        checks += check_chain(chain, {name.rpartition("/")[2]: analysis[name] for name in own})
    return checks
