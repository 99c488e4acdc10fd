"""Trying one case of a batch, within the time that the run has left."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusionverify.adapters.registry import compiler
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import (
    Batch,
    Harvest,
    Job,
    digest,
)
from fusionverify.campaign.firing import essence
from fusionverify.campaign.novelty import kind_of_result
from fusionverify.ir.errors import UsageError, located
from fusionverify.ir.programs import Program
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Outcome
from fusionverify.trial.protocol import Attempt, Trial

# A failure seen just before the end of the run may still be confirmed.
GRACE = 2.0


class Look(NamedTuple):
    """`natively` says that the backend had a say."""

    case: Any
    verdict: Verdict
    attempt: Attempt | None
    natively: bool


class Examiner:
    """What it sees beside the verdict, such as a native run, goes into the harvest of the current batch."""

    def __init__(self, job: Job, target: Target, trial: Trial) -> None:
        self._job, self._target, self.trial = job, target, trial
        self._is_quick = compiler(target.form).is_quick
        self._deadline, self._batch, self._harvest = 0.0, Batch(target.name, 0, ()), Harvest()

    def _guarded(
        self, work: Callable[[float], Outcome], grace: float = 0.0, hurried: bool = False
    ) -> Outcome:
        """`work` gets its deadline. An error of ours leaves one case undecided, and the run goes on."""
        if time.monotonic() > self._deadline + grace:
            raise OutOfTime
        self.trial.sandbox.hurried = hurried
        try:
            outcome = work(self._deadline + grace)
        except BadBefore as defect:
            raise UsageError(f"the strategy gave a malformed program: {defect}") from None
        except (OutOfTime, UsageError):
            raise
        except Exception as error:
            if self._job.limits.in_process:
                raise
            return Outcome(
                Verdict("unknown", "internal-error", f"an error in fusionverify: {located(error)}")
            )
        finally:
            self.trial.sandbox.hurried = False
        if outcome.verdict.reason == "timeout" and time.monotonic() > self._deadline:
            raise OutOfTime
        return outcome

    def _verdict(self, case: Any, natively: bool, without: tuple[str, ...] = ()) -> Verdict:
        def work(deadline: float) -> Outcome:
            attempt = self.trial.decide(case, deadline, without)
            return Outcome(attempt.confirm() if natively else attempt.verdict)

        return self._guarded(work, GRACE, hurried=True).verdict

    def _is_run(self, attempt: Attempt, key: object) -> bool:
        """Whether a passing case also runs on the backend. Of each batch, one new kind of result does."""
        batch, target, harvest = self._batch, self._target, self._harvest
        is_plain = bool(batch.recipes) and isinstance(key, tuple) and len(key) <= target.native_traits
        if self._is_quick or digest((self._job.seed, key)) % target.native_every == 0:
            return True
        if (
            not harvest.familiar
            and attempt.programs
            and (kind := kind_of_result(*attempt.programs)) not in batch.familiar
        ):
            harvest.familiar.append(kind)
            return True
        return is_plain

    def _first_look(self, case: Any, key: object, hurried: bool = False) -> Look:
        attempt, natively = None, False

        def work(deadline: float) -> Outcome:
            nonlocal attempt, natively
            verdict = (attempt := self.trial.decide(case, deadline)).verdict
            natively = (
                verdict.reason in ("not-modelled", "too-large")
                or (verdict.passed and self._is_run(attempt, key))
                or (
                    verdict.verdict == "tested"
                    and any(getattr(each, "unread", ()) for each in attempt.programs)
                )
            )
            return Outcome(attempt.confirm() if natively else verdict)

        verdict = self._guarded(work, hurried=hurried).verdict
        self._harvest.tally.native_runs += natively
        if verdict.backend_fault:
            self._harvest.tally.backend_faults[str(key)[:200]] = verdict.backend_fault
        return Look(case, verdict, attempt, natively)

    def _fails_again(self, case: Any, outcome: Outcome, natively: bool) -> bool:
        """The same result as the last time needs no second verdict, unless it took a run to show the fault."""
        last = outcome.after.program if outcome.after and not (natively or outcome.after.others) else None

        def work(deadline: float) -> Outcome:
            attempt = self.trial.decide(case, deadline)
            if isinstance(last, Program) and last in attempt.programs[1:]:
                return outcome
            return Outcome(attempt.confirm() if natively else attempt.verdict)

        return self._guarded(work, GRACE, hurried=True).verdict.failed

    def _fails_after(self, look: Look, calls: Sequence[Any]) -> bool:
        self.trial.restart()
        for case in calls:
            self._verdict(case, False)
        return self._verdict(look.case, look.natively).failed

    def _fires(self, passes: tuple[str, ...], program: Program) -> bool:
        if not passes or not isinstance(trial := self.trial, RewriteTrial):
            return True
        on, off = (essence(trial.result(program, self._deadline + GRACE, each)) for each in ((), passes))
        return on != off
