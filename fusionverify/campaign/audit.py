"""Auditing an analyzer, and the fusion whose results it must still understand, on one chain."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusionverify.adapters.form import capture
from fusionverify.adapters.loading import load_object
from fusionverify.adapters.target import Target
from fusionverify.campaign.examine import Limits, Outcome
from fusionverify.campaign.minimise import minimise
from fusionverify.campaign.rewriting import MEMORY
from fusionverify.campaign.targets import rewrite_of
from fusionverify.checks.effort import Effort, OutOfTime
from fusionverify.checks.equivalence import judge
from fusionverify.checks.facts import Check, check_facts, check_preservation
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import Declined, UsageError, one_line
from fusionverify.ir.facts import Analysis, as_analysis
from fusionverify.ir.graph import Graph
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

OUR_FUSION = "fusionverify.fusion.linear:fuse_linear"


class AnalyzerExaminer:
    def __init__(self, target: Target, limits: Limits) -> None:
        fusion = target.fusion or OUR_FUSION
        self._analyzer, self._fusion = (
            rewrite_of(target),
            load_object(fusion) if isinstance(fusion, str) else fusion,
        )
        self._limits, self._worker = limits, Worker(self._answer, MEMORY)

    def prepare(self, cases: Sequence[Any], deadline: float) -> None:
        """An audit takes far longer than a turn with the child."""

    def close(self) -> None:
        self._worker.close()

    def _answer(self, request: tuple[str, Graph]) -> Analysis | Graph | Verdict:
        role, graph = request
        function: Callable[[Graph], Any] = self._analyzer if role == "analyzer" else self._fusion
        try:
            result = function(graph)
        except Declined as refusal:
            return Verdict("declined", "refused", one_line(refusal))
        except Exception as error:
            return Verdict("crashed", "exception", f"the {role} raised {one_line(error)}")
        if role == "fusion" and not isinstance(result, Graph | None):
            raise UsageError(f"a fusion must return a Graph, and returned a {type(result).__name__}")
        return as_analysis(result) if role == "analyzer" else result or graph

    def _ask(self, role: str, graph: Graph, deadline: float) -> Any:
        left = deadline - time.monotonic()
        try:
            return (
                self._answer((role, graph))
                if self._limits.in_process
                else self._worker((role, graph), min(self._limits.rewrite, left))
            )
        except WorkerDied as death:
            if isinstance(death, WorkerTimedOut) and left < self._limits.rewrite:
                raise OutOfTime from None
            return Verdict(
                "crashed", "hang" if isinstance(death, WorkerTimedOut) else "died", f"the {role}: {death}"
            )

    def examine(self, case: Any, thorough: bool, deadline: float) -> Outcome:
        if not isinstance(case, Graph):
            raise UsageError("an analyzer is audited on graphs: use strategies.linear_chains()")
        with np.errstate(all="ignore"):
            verdict, fused = self._audit(case, Effort(thorough, deadline=deadline))
        return Outcome(
            verdict, capture("graph", case, thorough), capture("graph", fused, thorough) if fused else None
        )

    def _audit(self, graph: Graph, effort: Effort) -> tuple[Verdict, Graph | None]:
        before = self._ask("analyzer", graph, effort.deadline)
        if isinstance(before, Verdict):
            return before, None
        checks = check_facts(graph, before, effort)
        fused = graph if _failure(checks, graph) else self._ask("fusion", graph, effort.deadline)
        if isinstance(fused, Verdict) and fused.failed:
            return fused, None
        if isinstance(fused, Verdict) or fused == graph:
            return _conclude(checks, graph), None
        if (numeric := judge(graph, fused, None, effort)).failed:
            return numeric, fused
        after = self._ask("analyzer", fused, effort.deadline)
        if isinstance(after, Verdict):
            return after, fused
        return _conclude(
            [*checks, check_preservation(before, after), *check_facts(fused, after, effort)], graph
        ), fused

    def guilty_passes(self, outcome: Outcome, deadline: float) -> tuple[str, ...]:
        return ()

    def minimise(self, case: Any, deadline: float) -> Any:
        first = self.examine(case, False, deadline).verdict

        def fails(smaller: Graph) -> bool:
            verdict = self.examine(smaller, False, deadline).verdict
            return verdict.failed and _subject(verdict) == _subject(first)

        return case if first.reason in (None, "hang") else minimise(case, fails)


def _subject(verdict: Verdict) -> tuple[str | None, str]:
    """The check that failed, and the fact with which its message starts."""
    return verdict.reason, verdict.detail.partition(" ")[0]


def _failure(checks: list[Check], graph: Graph) -> Verdict | None:
    failed = next((check for check in checks if check.passed is False), None)
    return failed and Verdict("refuted", failed.name, failed.detail, witness=failed.witness or graph.weights)


def _conclude(checks: list[Check], graph: Graph) -> Verdict:
    if failure := _failure(checks, graph):
        return failure
    doubt = next((check for check in checks if check.passed is None and check.name == "guarantees"), None)
    if doubt:
        return Verdict("unknown", doubt.name, doubt.detail)
    passed = dict.fromkeys(check.name for check in checks if check.passed and check.name != "preservation")
    return (
        Verdict("tested", None, f"passed: {', '.join(passed)}")
        if passed
        else Verdict("declined", "no-claims")
    )
