"""One case from start to verdict."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from fusionverify.adapters.form import Obstacle, Subject
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.campaign.comparing import compare
from fusionverify.campaign.guilt import guilty
from fusionverify.campaign.rewriting import Rewriter
from fusionverify.checks.effort import Effort
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case, Scheduled, Step


@dataclass(frozen=True)
class Limits:
    """Seconds for one call of the rewrite and for one check, and how the two are run."""

    rewrite: float = 10.0
    check: float = 60.0
    strict_ieee: bool = False
    in_process: bool = False
    remarks: bool = True
    by_position: bool = False


class Outcome(NamedTuple):
    verdict: Verdict
    before: Subject | None = None
    after: Subject | None = None
    step: Step | None = None


class Examiner(Protocol):
    def prepare(self, cases: Sequence[Any], deadline: float) -> None:
        """A hint that these cases, 255 at most, are examined next."""

    def examine(self, case: Any, thorough: bool, deadline: float) -> Outcome:
        """A thorough look runs the backend, and keeps both sides."""

    def minimise(self, case: Any, deadline: float) -> Any:
        """A failing case made smaller than dropping its traits can make it."""

    def guilty_passes(self, outcome: Outcome, deadline: float) -> tuple[str, ...]:
        """The passes without which the failure of a thorough look goes away, if the target can tell."""

    def close(self) -> None:
        """The next case starts from a fresh process."""


class RewriteExaminer:
    def __init__(self, target: Target, limits: Limits, native: NativeRunner) -> None:
        self._form, self._limits, self._native = target.form, limits, native
        self._rewriter = Rewriter(target, limits.rewrite, limits.in_process)
        self._passes = target.passes

    def close(self) -> None:
        self._rewriter.restart()

    def prepare(self, cases: Sequence[Any], deadline: float) -> None:
        self._rewriter.prepare([case for case in cases if isinstance(case, Program)], deadline)

    def minimise(self, case: Any, deadline: float) -> Any:
        return case

    def guilty_passes(self, outcome: Outcome, deadline: float) -> tuple[str, ...]:
        if self._passes is None or (before := outcome.before) is None:
            return ()
        # The backend is slow, and is asked only if it took the backend to see the failure.
        thorough = not self._one(before, outcome.step, False, deadline).verdict.failed

        def passes_without(names: tuple[str, ...]) -> bool:
            verdict = self._one(before, outcome.step, thorough, deadline, names).verdict
            return verdict.verdict in ("proved", "tested") or verdict.reason == "unchanged"

        return guilty(self._passes(), passes_without)

    def examine(self, case: Case | Subject, thorough: bool, deadline: float) -> Outcome:
        """Of a schedule, each step is judged on its own, and the first that does not pass gives the outcome."""
        source, (step, *later) = (case.program, case.steps) if isinstance(case, Scheduled) else (case, [None])
        if isinstance(source, Subject):
            before = source
        else:
            before = self._rewriter.before(source) if thorough else Subject(self._form, source)
        outcome = self._one(before, step, thorough, deadline)
        for step in later:
            if outcome.after is None or outcome.verdict.verdict not in ("proved", "tested"):
                break
            outcome = self._one(outcome.after, step, thorough, deadline)
        return outcome

    def _one(
        self,
        before: Subject,
        step: Step | None,
        thorough: bool,
        deadline: float,
        without: tuple[str, ...] = (),
    ) -> Outcome:
        source = before if before.frozen or isinstance(before.program, Obstacle) else before.program
        answer = self._rewriter.after(source, thorough, deadline, step, without)
        if isinstance(answer, Verdict):
            return Outcome(answer, before, None, step)
        interface, after = answer
        before = before if before.interface else replace(before, interface=interface)
        limits = self._limits
        effort = Effort(
            thorough,
            limits.strict_ieee,
            min(deadline, time.monotonic() + limits.check),
            remarks=limits.remarks,
            by_position=limits.by_position,
        )
        return Outcome(
            compare(before, after, self._native if thorough else None, effort), before, after, step
        )
