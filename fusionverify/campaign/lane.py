"""Working through batches: build each case, examine it, and shrink what is new."""

import itertools
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Batch, Cause, Harvest, Tally, cause_within, digest
from fusionverify.campaign.drawing import draw, smallest
from fusionverify.campaign.examine import Examiner, Outcome
from fusionverify.campaign.examiners import examiner_for
from fusionverify.campaign.finding import Evidence, Finding, evidence
from fusionverify.campaign.job import Job
from fusionverify.campaign.shrink import shrink
from fusionverify.campaign.steering import steered
from fusionverify.checks.effort import OutOfTime
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.steps import Case
from fusionverify.strategies.space import Recipe, Space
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
                examiner_for(target, replace(self._job.limits, remarks=False), self._native),
            )
        harvest = self._hunts[batch.target].run(batch)
        harvest.tally.cpu_seconds = cpu_seconds() - started
        return harvest

    def close(self) -> None:
        self._native.close()
        for hunt in self._hunts.values():
            hunt.examiner.close()


class _Hunt:
    def __init__(self, job: Job, target: Target, examiner: Examiner) -> None:
        self._job, self._target, self.examiner = job, target, examiner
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
        self.examiner.close()
        outcome = self._examine(stored.program, thorough=True, grace=GRACE)
        _count(self._harvest.tally, outcome.verdict, [])
        self._harvest.replayed[stored.id] = outcome.verdict.verdict
        if outcome.verdict.failed:
            variants = {name: stored.variants.get(name, True) for name in stored.cause}
            self._harvest.found.append(self._evidence(stored.program, outcome, variants, stored.category))

    def _evidence(self, case: Any, outcome: Outcome, variants: dict[str, Any], category: str) -> Evidence:
        passes: tuple[str, ...] = ()
        # A finding is worth having without the name of its pass.
        with suppress(OutOfTime):
            passes = self.examiner.guilty_passes(outcome, self._deadline + GRACE)
        return evidence(self._target, case, outcome, variants, category, passes)

    def _build(self, space: Space, recipe: Recipe) -> Any:
        try:
            return space.build(recipe)
        except Exception as error:
            raise UsageError(
                f"building the program with traits {dict(recipe)} raised {one_line(error)}"
            ) from None

    def _examine(self, case: Any, thorough: bool, grace: float = 0.0) -> Outcome:
        if time.monotonic() > self._deadline + grace:
            raise OutOfTime
        if not isinstance(case, Case):
            raise UsageError(
                f"the strategy must give fusionverify programs, and gave a {type(case).__name__}"
            )
        try:
            outcome = self.examiner.examine(case, thorough, self._deadline + grace)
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

    def _first_look(self, case: Any, key: object) -> tuple[Verdict, bool]:
        """The verdict, and whether it took the backend to see it. A fixed sample of passing cases is run."""
        verdict = self._examine(case, thorough=False).verdict
        plain = self._is_sweep and isinstance(key, tuple) and len(key) <= self._target.native_traits
        sampled = plain or digest(key) % self._target.native_every == 0
        only_natively = verdict.reason == "not-modelled"
        if not only_natively and (verdict.verdict not in ("proved", "tested") or not sampled):
            return verdict, False
        self._harvest.tally.native_runs += 1
        verdict = self._examine(case, thorough=True).verdict
        if verdict.backend_fault:
            self._harvest.tally.backend_faults[str(key)[:200]] = verdict.backend_fault
        return verdict, True

    def _run_recipes(self, space: Space, recipes: Iterator[Recipe]) -> None:
        while chunk := list(itertools.islice(recipes, _PREPARED)):
            cases = [self._build(space, recipe) for recipe in chunk]
            self.examiner.prepare(cases, self._deadline)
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
                    seen[repr(smaller)] = self._examine(
                        self._build(space, smaller), natively, GRACE
                    ).verdict.failed
                return seen[repr(smaller)]

            cause = shrink(space, recipe, fails)
            categories = [trait.category for trait in space.traits if trait.name in dict(cause)]
            verdict = self._confirm(
                self._build(space, cause), dict(cause), next(iter(categories), "base"), verdict
            )
        _count(self._harvest.tally, verdict, [name for name, _ in recipe])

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
            _count(self._harvest.tally, verdict, [])

    def _shrink_drawn(self, batch: Batch, reason: str | None, natively: bool) -> Any:
        def fails(case: Any) -> bool:
            with suppress(OutOfTime):
                verdict = self._examine(case, natively).verdict
                return verdict.failed and verdict.reason == reason
            return False

        return smallest(self._strategy, batch.seed, batch.draws, fails)

    def _confirm(self, case: Any, variants: dict[str, Any], category: str, suspected: Verdict) -> Verdict:
        with suppress(OutOfTime):
            case = self.examiner.minimise(case, self._deadline)
        self.examiner.close()
        outcome = self._examine(case, thorough=True, grace=GRACE)
        if not outcome.verdict.failed:
            detail = (
                f"{suspected.verdict} ({suspected.reason}) did not recur in a fresh process on the backend"
            )
            return Verdict("unknown", "not-confirmed", detail)
        found = self._evidence(case, outcome, variants, category)
        self._harvest.found.append(found)
        self._known.append(found.finding.cause)
        return suspected


def _count(tally: Tally, verdict: Verdict, traits: list[str]) -> None:
    tally.cases += 1
    tally.verdicts[verdict.verdict] = tally.verdicts.get(verdict.verdict, 0) + 1
    if verdict.reason == "refused" and (verdict.detail in tally.refusals or len(tally.refusals) < 3):
        tally.refusals[verdict.detail] = tally.refusals.get(verdict.detail, 0) + 1
    if verdict.verdict == "unknown":
        tally.undecided[verdict.detail] = tally.undecided.get(verdict.detail, 0) + 1
    for key in (*traits, *map("+".join, itertools.combinations(traits, 2))):
        tally.reached(key, 1, verdict.verdict != "declined")
