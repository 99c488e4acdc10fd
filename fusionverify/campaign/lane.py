"""Working through batches: build each case, run it, count it, and hand what fails to triage."""

import itertools
from collections.abc import Iterator
from typing import Any

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.subject import Subject
from fusionverify.adapters.target import Target
from fusionverify.campaign import sweeps
from fusionverify.campaign.batch import Batch, BatchResult, Job, digest
from fusionverify.campaign.case_runner import CaseResult, CaseRunner
from fusionverify.campaign.confirmation import Confirmer
from fusionverify.campaign.drawing import draw, steered
from fusionverify.campaign.firing import essence, fired_passes
from fusionverify.campaign.known_causes import KnownCauses
from fusionverify.campaign.source import as_case
from fusionverify.campaign.triage import Triage
from fusionverify.campaign.trials import trial_for
from fusionverify.campaign.verdict_cache import VerdictCache
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits import is_edit
from fusionverify.strategies.space import Recipe
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.workers import cpu_seconds

_PREPARED, _LONGEST_HISTORY = 30, 2000


class Lane:
    """One core's worth of workers."""

    def __init__(self, job: Job) -> None:
        self._job, self._native = job, NativeRunner()
        self._states: dict[str, _TargetState] = {}

    def __call__(self, batch: Batch) -> BatchResult:
        started = cpu_seconds()
        if batch.target not in self._states:
            target = next(target for target in self._job.targets if target.name == batch.target)
            self._states[batch.target] = _TargetState(self._job, target, self._native)
        result = _BatchRunner(self._job, self._states[batch.target], batch).run()
        result.tally.cpu_seconds = cpu_seconds() - started
        return result

    def close(self) -> None:
        self._native.close()
        for state in self._states.values():
            state.trial.restart()


class _TargetState:
    """What a lane keeps of a target from one batch to the next. `fired` are the passes seen to change a program."""

    def __init__(self, job: Job, target: Target, native: NativeRunner) -> None:
        self.target, self.trial = target, trial_for(target, job.limits, native)
        self.source = job.source(target)
        self.passes = target.passes() if target.passes and target.examples else ()
        self.fired: set[str] = set()
        self.verdicts = VerdictCache()


class _BatchRunner:
    def __init__(self, job: Job, state: _TargetState, batch: Batch) -> None:
        self._job, self._state, self._batch, self._source = job, state, batch, state.source
        self._runner = CaseRunner(job, state.target, state.trial, batch)
        self._result = self._runner.result
        self._known = KnownCauses(batch.known, batch.failure_modes)
        self._confirmer = Confirmer(self._runner, state.source, self._known)
        self._triage = Triage(self._runner, state.source, self._known, self._confirmer)

    def run(self) -> BatchResult:
        batch, trial = self._batch, self._state.trial
        if len(trial.sandbox.calls) > _LONGEST_HISTORY:
            trial.restart()
        try:
            if batch.replays:
                for finding in batch.replays:
                    self._confirmer.replay(finding)
            elif batch.recipes:
                self._run_recipes(iter(batch.recipes))
            elif space := self._source.space if batch.near is None else self._source.edited(batch.near):
                self._run_recipes(steered(self._job, space, batch))
            else:
                self._run_draws()
        except OutOfTime as late:
            self._result.cut = True
            if late.args and not batch.number and not self._result.tally.cases:
                self._result.tally.count(Verdict("unknown", Reason.TIMEOUT, f"{late}; give the run more"))
        return self._result

    def _run_recipes(self, recipes: Iterator[Recipe]) -> None:
        source, cache, is_drawn = self._source, self._state.verdicts, not self._batch.recipes
        while chunk := list(itertools.islice(recipes, _PREPARED)):
            cases = [source.build(source.home(recipe), recipe) for recipe in chunk]
            verdicts = [cache.recall(case) if is_drawn else None for case in cases]
            rows = list(zip(chunk, cases, verdicts, strict=True))
            self._state.trial.prepare(
                [
                    case
                    for recipe, case, cached in rows
                    if case is not None and cached is None and not self._known.first_in(recipe)
                ]
            )
            for recipe, case, verdict in rows:
                if case is None:
                    self._result.invalid += 1
                    outcome = sweeps.INVALID
                else:
                    if verdict is None:
                        verdict = self._run_recipe(recipe, case)
                        cache.remember(case, verdict)
                    self._result.tally.count(verdict, source.counted(recipe))
                    outcome = sweeps.DECLINED if verdict.verdict == "declined" else sweeps.FIRED
                if len(recipe) < 2 and not is_drawn:
                    self._note_single(recipe, outcome)

    def _run_recipe(self, recipe: Recipe, case: Any) -> Verdict:
        seen = self._runner.run(case, recipe, hurried=self._known.first_in(recipe) is not None)
        is_plain = len(recipe) < 2 and not any(is_edit(name) for name, _ in recipe)
        if self._state.passes and self._batch.recipes and is_plain and isinstance(case, Program):
            self._note_fired(seen)
        if seen.verdict.failed:
            return self._triage.of_recipe(self._source.home(recipe), recipe, seen)
        return seen.verdict

    def _run_draws(self) -> None:
        cases = map(as_case, draw(self._source.strategy, self._batch.seed, self._batch.draws))
        distinct = {str(case.frozen if isinstance(case, Subject) else case): case for case in cases}
        for text, case in distinct.items():
            if self._job.owns(text):
                seen = self._runner.run(case, text)
                verdict = self._triage.of_draw(self._batch, seen) if seen.verdict.failed else seen.verdict
                self._result.tally.count(verdict, [])

    def _note_single(self, recipe: Recipe, outcome: int) -> None:
        self._result.singles[digest(recipe)] = outcome
        if self._source.is_users and outcome != sweeps.FIRED and not any(is_edit(name) for name, _ in recipe):
            self._result.tally.idle_examples.append(recipe[0][0] if recipe else "that it was given")

    def _note_fired(self, seen: CaseResult) -> None:
        state = self._state
        if isinstance(trial := state.trial, RewriteTrial) and seen.attempt and seen.attempt.programs:
            before, after = seen.attempt.programs

            def result_without(off: tuple[str, ...]) -> object:
                return essence(
                    trial.result(seen.case, self._runner.deadline, off) or before if off else after
                )

            state.fired |= self._batch.fired
            state.fired.update(fired_passes(state.passes, state.fired, result_without))
            self._result.tally.fired_passes = sorted(state.fired)
