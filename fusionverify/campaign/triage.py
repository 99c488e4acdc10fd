"""What becomes of a failing case: it repeats a known cause, or it is shrunk and handed on to be confirmed."""

from contextlib import suppress
from functools import partial
from typing import Any

from fusionverify.campaign.batch import Batch, kind_of_failure
from fusionverify.campaign.case_runner import CaseResult, CaseRunner
from fusionverify.campaign.confirmation import Confirmer, FailingCase
from fusionverify.campaign.drawing import smallest
from fusionverify.campaign.known_causes import KnownCauses
from fusionverify.campaign.shrinking import simpler_recipes
from fusionverify.campaign.source import Source, as_case
from fusionverify.findings.finding import BY_CHANCE, BY_HISTORY
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits import is_edit, program_of
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.space import Recipe, Space
from fusionverify.trial.reducer import minimise


class Triage:
    """Each method takes a case that failed, and gives the verdict under which it is counted."""

    def __init__(self, runner: CaseRunner, source: Source, known: KnownCauses, confirmer: Confirmer) -> None:
        self._runner, self._source, self._known, self._confirmer = runner, source, known, confirmer

    def of_recipe(self, space: Space, recipe: Recipe, seen: CaseResult) -> Verdict:
        if self._is_repeat(seen, self._fails_as_known(seen, recipe)):
            return seen.verdict
        shrunk = self._described(space, self._shrink_recipe(space, recipe, seen), recipe, seen)
        if tuple(shrunk.variants) in self._known:
            self._runner.result.tally.repeats += 1
            return seen.verdict
        is_edited = any(map(is_edit, shrunk.variants))
        if is_edited and not accepted(self._runner.target.form, program_of(shrunk.case), True):
            return Verdict("declined", Reason.INVALID_CASE, "the program does not run without the rewrite")
        return self._confirmer.confirm(seen, shrunk, self._described(space, recipe, recipe, seen))

    def of_draw(self, batch: Batch, seen: CaseResult) -> Verdict:
        """A strategy without traits: Hypothesis shrinks, and the reason of the failure stands for its cause."""
        reason = str(seen.verdict.reason)
        if self._is_repeat(seen, (reason,) in self._known):
            return seen.verdict
        whole = FailingCase(seen.case, {reason: True}, "other")
        shrunk = whole._replace(case=self._shrink_draw(batch, seen) or seen.case)
        return self._confirmer.confirm(seen, shrunk, whole)

    def _is_repeat(self, seen: CaseResult, is_known: bool) -> bool:
        """If it is not, the result is fetched, since it may never come again."""
        if not is_known and seen.attempt:
            with suppress(RuntimeError):  # Explaining the failure meets the same error, and reports it.
                seen.attempt.hold()
            is_unstable = (BY_HISTORY,) in self._known or (BY_CHANCE,) in self._known
            is_known = is_unstable and not all(self._runner.fails_after(seen, ()) for _ in range(3))
        self._runner.result.tally.repeats += is_known
        return is_known

    def _fails_as_known(self, seen: CaseResult, recipe: Recipe) -> bool:
        """A known cause must not hide another fault, which fails in another way or in another pass."""
        kind = kind_of_failure(seen.verdict)
        alike = [mode for mode in self._known.modes_of(recipe) if mode is None or mode.kind == kind]
        if not alike:
            return seen.verdict.reason == Reason.HANG and self._known.first_in(recipe) is not None
        if not all(mode and mode.passes for mode in alike):
            return True
        return not self._runner.verdict(seen.case, seen.natively, self._known.guilty_passes(recipe)).failed

    def _shrink_recipe(self, space: Space, recipe: Recipe, seen: CaseResult) -> Recipe:
        """While the program fails in any way. Behind a known cause, only another failure counts."""
        is_behind, tried = self._known.first_in(recipe) is not None, dict[str, bool]()

        def fails(smaller: Recipe) -> bool:
            if (built := self._source.build(space, smaller)) is None:
                return False
            result = CaseResult(built, self._runner.verdict(built, seen.natively), None, seen.natively)
            return result.verdict.failed and not (is_behind and self._fails_as_known(result, smaller))

        def fails_cached(smaller: Recipe) -> bool:
            if (key := repr(smaller)) not in tried:
                tried[key] = fails(smaller)
            return tried[key]

        return minimise(recipe, partial(simpler_recipes, space), fails_cached)

    def _described(self, space: Space, cause: Recipe, recipe: Recipe, seen: CaseResult) -> FailingCase:
        """A second fault behind a known cause is told from it by the way in which it fails."""
        case = seen.case if cause == recipe else self._source.build(space, cause)
        variants = dict(cause)
        category = next((trait.category for trait in space.traits if trait.name in variants), "base")
        if tuple(variants) in self._known:
            variants[f"fails-{kind_of_failure(seen.verdict).partition(':')[0]}"] = True
        return FailingCase(case, variants, category)

    def _shrink_draw(self, batch: Batch, seen: CaseResult) -> Any:
        def fails(case: Any) -> bool:
            with suppress(OutOfTime):
                verdict = self._runner.verdict(as_case(case), seen.natively)
                return verdict.failed and verdict.reason == seen.verdict.reason
            return False

        found = smallest(self._source.strategy, batch.seed, batch.draws, fails)
        return None if found is None else as_case(found)
