"""Auditing an analyzer."""

from collections.abc import Callable
from typing import Any

from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import locate
from fusionverify.campaign.trials import check_target
from fusionverify.ir.graph import Graph
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import OUR_FUSION
from fusionverify.trial.outcome import Limits


def analyzer_target(analyzer: str | None, fusion: str | None) -> Target:
    name = (analyzer or "reference.analyze") + (f" with {fusion}" if fusion else "")
    rewrite = locate(analyzer) if analyzer else "fusionverify.linear.analyzer:analyze"
    return Target(name, "graph", rewrite, fusion=locate(fusion) if fusion else OUR_FUSION, native_every=50)


def audit_one(graph: Graph, analyzer: Callable[..., Any], fusion: Callable[..., Any]) -> Verdict:
    return check_target(graph, Target("analyzer", "graph", analyzer, fusion=fusion), Limits()).verdict
