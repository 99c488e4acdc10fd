"""Holding a fused graph against its source."""

import numpy as np

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.graph import Graph
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.inquiry import Inquiry
from fusionverify.linear.checks.nullspace import LONG, tolerance_of
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.clock import until
from fusionverify.linear.facts import Check
from fusionverify.linear.rings import Doubles

_LOOSEST = 1e-6


def check_fused(graph: Graph, fused: Graph, effort: Effort) -> Check:
    """The `numeric` check. Raises `OutOfTime` at the deadline."""
    if len(graph.nodes) > LONG and not graph.unread:
        with until(effort.deadline):
            if check := _on_a_basis(Structure(graph), Structure(fused)):
                return check
    inquiry = Inquiry(graph, fused, None, effort)
    inquiry.decide()
    if not (verdict := inquiry.confirm()).passed:
        verdict = inquiry.explain()
    if verdict.reason == Reason.TIMEOUT:
        raise OutOfTime
    return Check("numeric", None if verdict.verdict == "unknown" else not verdict.failed, str(verdict))


def _on_a_basis(source: Structure, fused: Structure) -> Check | None:
    """Two affine maps are equal if they agree at zero and at each unit vector. None leaves it to the judge.

    The judge bounds rounding by the sizes of all terms, which in a long chain outgrow the product itself.
    """
    if not (source.chain_widths and source.has_weights and fused.chain_widths == [source.n, source.m]):
        return None
    sides = [
        np.vstack([each.change(Doubles(), np.eye(source.n)), each.at(Doubles(), np.zeros((1, source.n)))])
        for each in (source, fused)
    ]
    noise, gap = tolerance_of(source), np.abs(sides[0] - sides[1])
    allowed = FLOATS[source.types[source.input].dtype].unit * np.abs(sides[0]) + noise
    if not (noise < _LOOSEST * np.abs(sides[0][:-1]).max() and (gap <= allowed).all()):
        return None
    return Check(
        "numeric",
        True,
        f"at zero and at each unit vector the two differ by {gap.max():.2g} at most, which is one rounding",
        ("an affine map is fixed by its values there",),
    )
