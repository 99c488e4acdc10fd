"""Working through batches: build each case, examine it, and shrink what is new."""

import itertools
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Batch, Cause, Harvest, Job, cause_within, digest
from fusionverify.campaign.drawing import draw, smallest, steered
from fusionverify.campaign.shrink import shrink
from fusionverify.campaign.trials import trial_for
from fusionverify.findings.blame import guilty_passes
from fusionverify.findings.finding import Evidence, Finding, evidence
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import AuditTrial
from fusionverify.strategies.space import Recipe, Space
from fusionverify.trial.outcome import Attempt, Outcome, Trial
from fusionverify.workers import cpu_seconds

# A failure seen just before the end of the run may still be confirmed.
GRACE = 2.0
_PREPARED = 30


class Lane:
    """One core's worth of workers."""

    def __init__(self, job: Job) -> None:
        self._job, self._native = job, NativeRunner()
        self._hunts: dict[str, _Hunt] = {}

    def __call__(self, batch: Batch) -> Harvest:
        started = cpu_seconds()
        if batch.target not in self._hunts:
            target = next(target for target in self._job.targets if target.name == batch.target)
            self._hunts[batch.target] = _Hunt(
                self._job,
                target,
                trial_for(target, self._job.limits, self._native),
            )
        harvest = self._hunts[batch.target].run(batch)
        harvest.tally.cpu_seconds = cpu_seconds() - started
        return harvest

    def close(self) -> None:
        self._native.close()
        for hunt in self._hunts.values():
            hunt.trial.restart()


class _Hunt:
    def __init__(self, job: Job, target: Target, trial: Trial) -> None:
        self._job, self._target, self.trial = job, target, trial
        self._strategy, self._space = job.source(target)
        self._deadline, self._is_sweep = 0.0, False
        self._known: list[Cause] = []
        self._harvest = Harvest()

    def run(self, batch: Batch) -> Harvest:
        self._deadline, self._known, self._harvest = (
            time.monotonic() + batch.seconds,
            list(batch.known),
            Harvest(),
        )
        self._is_sweep = bool(batch.recipes)
        try:
            if batch.replays:
                for finding in batch.replays:
                    self._replay(finding)
            elif self._space is None:
                self._run_drawn(batch)
            else:
                self._run_recipes(self._space, iter(batch.recipes or steered(self._job, self._space, batch)))
        except OutOfTime:
            pass
        return self._harvest

    def _replay(self, stored: Finding) -> None:
        self.trial.restart()
        outcome = self._explained(stored.program)
        self._harvest.tally.count(outcome.verdict, [])
        self._harvest.replayed[stored.id] = outcome.verdict.verdict
        if outcome.verdict.failed:
            variants = {name: stored.variants.get(name, True) for name in stored.cause}
            self._harvest.found.append(self._evidence(stored.program, outcome, variants, stored.category))

    def _evidence(self, case: Any, outcome: Outcome, variants: dict[str, Any], category: str) -> Evidence:
        passes: tuple[str, ...] = ()
        # A finding is worth having without the name of its pass.
        with suppress(OutOfTime):
            passes = guilty_passes(self._target, self.trial, outcome, self._deadline + GRACE)
        return evidence(self._target, case, outcome, variants, category, passes)

    def _build(self, space: Space, recipe: Recipe) -> Any:
        try:
            return space.build(recipe)
        except Exception as error:
            raise UsageError(
                f"building the program with traits {dict(recipe)} raised {one_line(error)}"
            ) from None

    def _tried(self, case: Any, then: Callable[[Attempt], Outcome], grace: float = 0.0) -> Outcome:
        """Decide a case, and `then` go as far with it as is wanted."""
        if time.monotonic() > self._deadline + grace:
            raise OutOfTime
        if not isinstance(case, Case):
            raise UsageError(
                f"the strategy must give fusionverify programs, and gave a {type(case).__name__}"
            )
        try:
            outcome = then(self.trial.decide(case, self._deadline + grace))
        except BadBefore as defect:
            raise UsageError(f"the strategy gave a malformed program: {defect}") from None
        except (OutOfTime, UsageError):
            raise
        except Exception as error:
            if self._job.limits.in_process:
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"an error in fusionverify: {one_line(error)} (in {place.name})"
            return Outcome(Verdict("unknown", "internal-error", detail))
        if outcome.verdict.reason == "timeout" and time.monotonic() > self._deadline:
            raise OutOfTime
        return outcome

    def _explained(self, case: Any) -> Outcome:
        return self._tried(case, lambda attempt: attempt.explain(), GRACE)

    def _verdict(self, case: Any, natively: bool, grace: float = 0.0) -> Verdict:
        return self._tried(
            case, lambda attempt: Outcome(attempt.confirm() if natively else attempt.verdict), grace
        ).verdict

    def _first_look(self, case: Any, key: object) -> tuple[Verdict, bool]:
        """The verdict, and whether it took the backend to see it. A fixed sample of passing cases is run."""
        plain = self._is_sweep and isinstance(key, tuple) and len(key) <= self._target.native_traits
        sampled, natively = plain or digest(key) % self._target.native_every == 0, False

        def look(attempt: Attempt) -> Outcome:
            nonlocal natively
            natively = attempt.verdict.reason in ("not-modelled", "too-large") or (
                attempt.verdict.passed and sampled
            )
            return Outcome(attempt.confirm() if natively else attempt.verdict)

        verdict = self._tried(case, look).verdict
        self._harvest.tally.native_runs += natively
        if verdict.backend_fault:
            self._harvest.tally.backend_faults[str(key)[:200]] = verdict.backend_fault
        return verdict, natively

    def _run_recipes(self, space: Space, recipes: Iterator[Recipe]) -> None:
        while chunk := list(itertools.islice(recipes, _PREPARED)):
            cases = [self._build(space, recipe) for recipe in chunk]
            self.trial.prepare(cases, self._deadline)
            for recipe, case in zip(chunk, cases, strict=True):
                self._run_recipe(space, recipe, case)

    def _run_recipe(self, space: Space, recipe: Recipe, case: Any) -> None:
        verdict, natively = self._first_look(case, recipe)
        if verdict.failed and cause_within(recipe, self._known) is not None:
            self._harvest.tally.repeats += 1
        elif verdict.failed:
            seen: dict[str, bool] = {}

            def fails(smaller: Recipe) -> bool:
                if repr(smaller) not in seen:
                    seen[repr(smaller)] = self._verdict(self._build(space, smaller), natively, GRACE).failed
                return seen[repr(smaller)]

            cause = shrink(space, recipe, fails)
            categories = [trait.category for trait in space.traits if trait.name in dict(cause)]
            verdict = self._confirm(
                self._build(space, cause), dict(cause), next(iter(categories), "base"), verdict
            )
        self._harvest.tally.count(verdict, [name for name, _ in recipe])

    def _run_drawn(self, batch: Batch) -> None:
        """A strategy without traits: Hypothesis shrinks, and the reason of the failure stands for its cause."""
        for case in draw(self._strategy, batch.seed, batch.draws):
            if not self._job.owns(str(case)):
                continue
            verdict, natively = self._first_look(case, str(case))
            if verdict.failed and (verdict.reason,) in self._known:
                self._harvest.tally.repeats += 1
            elif verdict.failed:
                shrunk = self._shrink_drawn(batch, verdict.reason, natively) or case
                verdict = self._confirm(shrunk, {str(verdict.reason): True}, "other", verdict)
            self._harvest.tally.count(verdict, [])

    def _shrink_drawn(self, batch: Batch, reason: str | None, natively: bool) -> Any:
        def fails(case: Any) -> bool:
            with suppress(OutOfTime):
                verdict = self._verdict(case, natively)
                return verdict.failed and verdict.reason == reason
            return False

        return smallest(self._strategy, batch.seed, batch.draws, fails)

    def _confirm(self, case: Any, variants: dict[str, Any], category: str, suspected: Verdict) -> Verdict:
        with suppress(OutOfTime):
            case = self.trial.minimised(case, self._deadline) if isinstance(self.trial, AuditTrial) else case
        self.trial.restart()
        outcome = self._explained(case)
        if not outcome.verdict.failed:
            detail = (
                f"{suspected.verdict} ({suspected.reason}) did not recur in a fresh process on the backend"
            )
            return Verdict("unknown", "not-confirmed", detail)
        found = self._evidence(case, outcome, variants, category)
        self._harvest.found.append(found)
        self._known.append(found.finding.cause)
        return suspected
