"""Trying one case of a batch, within the time that the run has left."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fusionverify.adapters.registry import runtime
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Batch, BatchResult, Job, digest
from fusionverify.campaign.firing import essence
from fusionverify.campaign.novelty import kind_of_result
from fusionverify.findings.finding import versions
from fusionverify.findings.guards.inference import Neighbour
from fusionverify.ir.errors import UsageError, located
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.ir.steps import Case, Scheduled
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.attempt import RewriteTrial, Steps
from fusionverify.trial.outcome import Outcome
from fusionverify.trial.protocol import Attempt, Trial

# A failure seen just before the end of the run may still be confirmed.
GRACE = 2.0


class CaseResult(NamedTuple):
    """The first run of a case. `natively` says that the backend had a say."""

    case: Any
    verdict: Verdict
    attempt: Attempt | None
    natively: bool


class CaseRunner:
    """Serves one batch. What it sees beside a verdict, such as a native run, goes into `result`."""

    def __init__(self, job: Job, target: Target, trial: Trial, batch: Batch) -> None:
        self._job, self._batch = job, batch
        self.target, self.trial = target, trial
        self.result = BatchResult(versions=versions())
        self.deadline = time.monotonic() + batch.seconds
        self._is_quick = runtime(target.form).is_quick

    def guarded(self, work: Callable[[float], Outcome], grace: float = 0.0, hurried: bool = False) -> Outcome:
        """`work` gets its deadline. An error of ours leaves one case undecided, and the run goes on."""
        if time.monotonic() > self.deadline + grace:
            raise OutOfTime
        self.trial.sandbox.hurried = hurried
        try:
            outcome = work(self.deadline + grace)
        except BadBefore as defect:
            raise UsageError(f"the strategy gave a malformed program: {defect}") from None
        except (OutOfTime, UsageError):
            raise
        except Exception as error:
            if self._job.limits.in_process:
                raise
            return Outcome(
                Verdict("unknown", Reason.INTERNAL_ERROR, f"an error in fusionverify: {located(error)}")
            )
        finally:
            self.trial.sandbox.hurried = False
        if outcome.verdict.reason == Reason.TIMEOUT and time.monotonic() > self.deadline:
            raise OutOfTime
        return outcome

    def verdict(self, case: Any, natively: bool, without: tuple[str, ...] = ()) -> Verdict:
        def work(deadline: float) -> Outcome:
            attempt = self.trial.decide(case, deadline, without)
            return Outcome(attempt.confirm() if natively else attempt.verdict)

        return self.guarded(work, GRACE, hurried=True).verdict

    def neighbour(self, case: Case, natively: bool) -> Neighbour:
        """Of a schedule, what counts is the program that its last step gets."""
        seen = case

        def work(deadline: float) -> Outcome:
            nonlocal seen
            attempt = self.trial.decide(case, deadline)
            verdict = attempt.confirm() if natively else attempt.verdict
            if isinstance(case, Scheduled) and isinstance(attempt, Steps):
                seen = attempt.last_call or case
                verdict = verdict if attempt.last_call else Verdict("unknown")
            return Outcome(verdict)

        with suppress(OutOfTime):
            verdict = self.guarded(work, GRACE, hurried=True).verdict
            return Neighbour(seen, "wrong" if verdict.failed else verdict.verdict)
        return Neighbour(seen, "unknown")

    def _is_run(self, attempt: Attempt, key: object) -> bool:
        """Whether a passing case also runs on the backend. Of each batch, one new kind of result does."""
        batch, target, result = self._batch, self.target, self.result
        is_plain = bool(batch.recipes) and isinstance(key, tuple) and len(key) <= target.native_traits
        if self._is_quick or digest((self._job.seed, key)) % target.native_every == 0:
            return True
        if (
            not result.familiar
            and attempt.programs
            and (kind := kind_of_result(*attempt.programs)) not in batch.familiar
        ):
            result.familiar.append(kind)
            return True
        return is_plain

    def run(self, case: Any, key: object, hurried: bool = False) -> CaseResult:
        attempt, natively = None, False

        def work(deadline: float) -> Outcome:
            nonlocal attempt, natively
            verdict = (attempt := self.trial.decide(case, deadline)).verdict
            natively = (
                verdict.reason in (Reason.NOT_MODELLED, Reason.TOO_LARGE, Reason.NOT_SHOWN)
                or (verdict.passed and self._is_run(attempt, key))
                or verdict.verdict == "tested"
            )
            return Outcome(attempt.confirm() if natively else verdict)

        verdict = self.guarded(work, hurried=hurried).verdict
        self.result.tally.native_runs += natively
        if verdict.backend_fault:
            self.result.tally.backend_faults[str(key)[:200]] = verdict.backend_fault
        return CaseResult(case, verdict, attempt, natively)

    def fails_again(self, case: Any, outcome: Outcome, natively: bool) -> bool:
        """The same result as the last time needs no second verdict, unless it took a run to show the fault."""
        last = outcome.after.program if outcome.after and not (natively or outcome.after.others) else None

        def work(deadline: float) -> Outcome:
            attempt = self.trial.decide(case, deadline)
            if isinstance(last, Program) and last in attempt.programs[1:]:
                return outcome
            return Outcome(attempt.confirm() if natively else attempt.verdict)

        return self.guarded(work, GRACE, hurried=True).verdict.failed

    def fails_after(self, seen: CaseResult, calls: Sequence[Any]) -> bool:
        self.trial.restart()
        for case in calls:
            self.verdict(case, False)
        return self.verdict(seen.case, seen.natively).failed

    def fires(self, passes: tuple[str, ...], program: Program) -> bool:
        if not passes or not isinstance(trial := self.trial, RewriteTrial):
            return True
        on, off = (essence(trial.result(program, self.deadline + GRACE, each)) for each in ((), passes))
        return on != off
