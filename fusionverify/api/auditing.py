"""Auditing an analyzer."""

from collections.abc import Callable
from typing import Any

from fusionverify.adapters.target import Target
from fusionverify.campaign.audit import OUR_FUSION
from fusionverify.campaign.checking import check_target
from fusionverify.campaign.examine import Limits
from fusionverify.campaign.targets import locate
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.graph import Graph


def analyzer_target(analyzer: str | None, fusion: str | None) -> Target:
    name = (analyzer or "reference.analyze") + (f" with {fusion}" if fusion else "")
    rewrite = locate(analyzer) if analyzer else "fusionverify.analysis:analyze"
    return Target(name, "graph", rewrite, fusion=locate(fusion) if fusion else OUR_FUSION, native_every=50)


def audit_one(graph: Graph, analyzer: Callable[..., Any], fusion: Callable[..., Any]) -> Verdict:
    return check_target(graph, Target("analyzer", "graph", analyzer, fusion=fusion), Limits()).verdict
