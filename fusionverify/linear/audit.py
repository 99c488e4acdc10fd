"""Auditing an analyzer, and the fusion whose results it must still understand, on one chain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.subject import Subject, capture
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.layers import as_layers
from fusionverify.ir.reasons import Reason
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import Inquiry
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.checks import Check, check_chains, check_facts, check_preservation
from fusionverify.linear.facts import Analysis, as_analysis
from fusionverify.linear.shrinking import smaller_graphs
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.trial.reducer import minimise
from fusionverify.trial.sandbox import Sandbox, failure_of

OUR_FUSION = "fusionverify.linear.fusion:fuse_linear"


class _Calls:
    """What happens in the sandbox."""

    def __init__(self, target: Target, limits: Limits) -> None:
        fusion = target.fusion or OUR_FUSION
        self._functions = {
            "analyzer": rewrite_of(target),
            "fusion": load_object(fusion) if isinstance(fusion, str) else fusion,
        }
        self._limits = limits

    def __call__(self, request: tuple[str, Graph]) -> Analysis | Graph | Verdict:
        role, graph = request
        try:
            result = self._functions[role](graph)
        except BaseException as error:
            return failure_of(error, f"the {role}", self._limits)
        if role == "fusion" and not isinstance(result, Graph | None):
            raise UsageError(f"a fusion must return a Graph, and returned a {type(result).__name__}")
        return as_analysis(result) if role == "analyzer" else result or graph


class AuditAttempt(NamedTuple):
    """The `Attempt` of an audit. It has no backend."""

    graph: Graph
    verdict: Verdict
    fused: Graph | None = None
    history: Sequence[Graph] = ()

    @property
    def programs(self) -> Sequence[Graph]:
        return ()

    def hold(self) -> None:
        """It has all that it needs."""

    def confirm(self) -> Verdict:
        return self.verdict

    def explain(self) -> Outcome:
        return Outcome(
            self.verdict, capture("graph", self.graph), capture("graph", self.fused) if self.fused else None
        )


class AuditTrial:
    def __init__(self, target: Target, limits: Limits) -> None:
        self.sandbox = Sandbox(_Calls, target, limits)

    def prepare(self, cases: Sequence[Case]) -> None:
        """An audit takes far longer than a turn with the child."""

    def restart(self) -> None:
        self.sandbox.restart()

    def decide(self, case: Case | Subject, deadline: float, without: tuple[str, ...] = ()) -> AuditAttempt:
        if not isinstance(case, Graph):
            raise UsageError("an analyzer is audited on graphs: use strategies.linear_chains()")
        history = [graph for role, graph in self.sandbox.calls if role == "analyzer"]
        with np.errstate(all="ignore"):
            return AuditAttempt(case, *self._audit(case, Effort(patient=False, deadline=deadline)), history)

    def _ask(self, role: str, graph: Graph, deadline: float) -> Any:
        return self.sandbox.ask((role, graph), deadline, f"the {role}")

    def _audit(self, graph: Graph, effort: Effort) -> tuple[Verdict, Graph | None]:
        before = self._ask("analyzer", graph, effort.deadline)
        if isinstance(before, Verdict):
            return before, None
        if before.chains:
            return _conclude(check_chains(graph, before), graph), None
        checks = check_facts(as_layers(graph), before, effort)
        fused = graph if _failure(checks, graph) is not None else self._ask("fusion", graph, effort.deadline)
        if isinstance(fused, Verdict) and fused.failed:
            return fused, None
        if isinstance(fused, Verdict) or fused == graph:
            return _conclude(checks, graph), None
        if (inquiry := Inquiry(graph, fused, None, effort)).decide().failed:
            return inquiry.explain(), fused
        after = self._ask("analyzer", fused, effort.deadline)
        if isinstance(after, Verdict):
            return after, fused
        return _conclude(
            [*checks, check_preservation(before, after), *check_facts(as_layers(fused), after, effort)], graph
        ), fused

    def minimised(self, graph: Graph, deadline: float) -> Graph:
        """A failing chain made smaller than dropping its traits can make it."""
        first = self.decide(graph, deadline).verdict

        def fails(smaller: Graph) -> bool:
            verdict = self.decide(smaller, deadline).verdict
            return verdict.failed and _subject(verdict) == _subject(first)

        return graph if first.reason in (None, Reason.HANG) else minimise(graph, smaller_graphs, fails)


def _subject(verdict: Verdict) -> tuple[str | None, str]:
    """The check that failed, and the fact with which its message starts."""
    return verdict.reason, verdict.detail.partition(" ")[0]


def _failure(checks: list[Check], graph: Graph) -> Verdict | None:
    failed = next((check for check in checks if check.passed is False), None)
    return failed and Verdict(
        "refuted", Reason(failed.name), failed.detail, witness=failed.witness or graph.weights
    )


def _conclude(checks: list[Check], graph: Graph) -> Verdict:
    if (failure := _failure(checks, graph)) is not None:
        return failure
    doubt = next((check for check in checks if check.passed is None and check.name == "guarantees"), None)
    if doubt:
        return Verdict("unknown", Reason.GUARANTEES, doubt.detail)
    passed = dict.fromkeys(check.name for check in checks if check.passed and check.name != "preservation")
    return (
        Verdict("tested", None, f"passed: {', '.join(passed)}")
        if passed
        else Verdict("declined", Reason.NO_CLAIMS)
    )
