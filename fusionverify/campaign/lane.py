"""Working through batches: build each case, examine it, and shrink what is new."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.sources import load
from fusionverify.adapters.subject import Subject
from fusionverify.adapters.target import Target
from fusionverify.campaign import sweeps
from fusionverify.campaign.batch import (
    COSTLY,
    Batch,
    Cause,
    Harvest,
    Job,
    Manner,
    cause_within,
    digest,
    kind_of_failure,
)
from fusionverify.campaign.drawing import draw, smallest, steered
from fusionverify.campaign.firing import essence, fired_passes
from fusionverify.campaign.looking import GRACE, Examiner, Look
from fusionverify.campaign.neighbours import Neighbours
from fusionverify.campaign.repeats import Repeats
from fusionverify.campaign.shrinking import simpler_recipes
from fusionverify.campaign.trials import again, trial_for
from fusionverify.campaign.unstable import Instability, investigate
from fusionverify.findings.blame import guilty_passes
from fusionverify.findings.end_to_end import tried_end_to_end
from fusionverify.findings.finding import BY_CHANCE, BY_HISTORY, Finding, evidence, versions
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import AuditTrial
from fusionverify.strategies.edits import is_edit, program_of
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.space import Recipe, Space
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Outcome
from fusionverify.trial.protocol import Trial
from fusionverify.trial.reducer import minimise
from fusionverify.workers import cpu_seconds

_PREPARED, _LONGEST_HISTORY = 30, 2000
_MEMORY_ONCE = (
    "the rewrite ran out of memory once, and not in a fresh process: earlier calls may have leaked it"
)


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


class _Cause(NamedTuple):
    case: Any
    variants: dict[str, Any]
    category: str


def _as_case(value: object) -> Case | Subject:
    try:
        if not isinstance(value, str | os.PathLike):
            return value if isinstance(value, Case) else load(value)
    except UsageError:
        pass
    raise UsageError(
        f"the strategy must give programs, ours or a compiler's, and gave a {type(value).__name__}"
    )


class _Hunt(Examiner):
    def __init__(self, job: Job, target: Target, trial: Trial) -> None:
        super().__init__(job, target, trial)
        self._source, self._fired = job.source(target), set[str]()
        self._passes = target.passes() if target.passes and target.examples else ()
        self._known: list[Cause] = []
        self._manners: dict[Cause, Manner] = {}
        self._repeats = Repeats()

    def run(self, batch: Batch) -> Harvest:
        self._batch, self._known, self._harvest = batch, list(batch.known), Harvest(versions=versions())
        self._deadline, self._manners = time.monotonic() + batch.seconds, dict(batch.manners)
        if len(self.trial.sandbox.calls) > _LONGEST_HISTORY:
            self.trial.restart()
        try:
            if batch.replays:
                for finding in batch.replays:
                    self._replay(finding)
            elif batch.recipes:
                self._run_recipes(iter(batch.recipes))
            elif space := self._source.space if batch.near is None else self._source.edited(batch.near):
                self._run_recipes(steered(self._job, space, batch))
            else:
                self._run_drawn(batch)
        except OutOfTime as late:
            self._harvest.cut = True
            if late.args and not batch.number and not self._harvest.tally.cases:
                self._harvest.tally.count(Verdict("unknown", "timeout", f"{late}; give the run more"))
        return self._harvest

    def _replay(self, stored: Finding) -> None:
        self.trial.restart()
        outcome = self._guarded(lambda deadline: again(self.trial, stored, stored.program, deadline), GRACE)
        self._harvest.tally.count(outcome.verdict, [])
        self._harvest.replayed[stored.id] = outcome.verdict.verdict
        if outcome.verdict.failed and stored.is_unstable:
            self._keep_unstable(
                stored.program, outcome, Instability(stored.cause[0], stored.notes[-1], stored.earlier)
            )
        elif outcome.verdict.failed:
            variants = {name: stored.variants.get(name, True) for name in stored.cause}
            self._keep(stored.program, outcome, variants, stored.category)

    def _keep(self, case: Any, outcome: Outcome, variants: dict[str, Any], category: str) -> bool:
        passes: tuple[str, ...] = ()
        # A finding is worth having without the name of its pass.
        with suppress(OutOfTime):
            passes = guilty_passes(self._target, self.trial, outcome, self._deadline + GRACE)
        found = evidence(self._target, case, outcome, variants, category, passes)
        judged = partial(self._verdict, natively=outcome.verdict.reason == "lowering")
        if outcome.verdict.reason not in COSTLY:
            near = Neighbours(self._source, self._target.form, judged, partial(self._fires, passes))
            found = found._replace(finding=replace(found.finding, guards=near.guards(case, variants)))
        kept = tried_end_to_end(self._target, found, self._deadline + GRACE)
        self._harvest.found += [kept] if kept else []
        self._known.append(tuple(variants))
        self._manners[tuple(variants)] = Manner(kind_of_failure(outcome.verdict), passes)
        return kept is not None

    def _keep_unstable(self, case: Any, outcome: Outcome, why: Instability) -> None:
        noted = outcome._replace(verdict=outcome.verdict.noting(why.note))
        found = evidence(self._target, case, noted, {why.cause: True}, "state")
        self._harvest.found.append(found._replace(finding=replace(found.finding, earlier=why.earlier)))
        self._known.append((why.cause,))

    def _build(self, space: Space, recipe: Recipe) -> Any:
        try:
            built = space.build(recipe)
        except Exception as error:
            raise UsageError(
                f"building the program with traits {dict(recipe)} raised {one_line(error)}"
            ) from None
        return None if built is None and self._source.near else _as_case(built)

    def _run_recipes(self, recipes: Iterator[Recipe]) -> None:
        harvest, is_drawn = self._harvest, not self._batch.recipes
        while chunk := list(itertools.islice(recipes, _PREPARED)):
            cases = [self._build(self._source.home(recipe), recipe) for recipe in chunk]
            rows = [
                (r, c, self._repeats.recall(c) if is_drawn else None)
                for r, c in zip(chunk, cases, strict=True)
            ]
            self.trial.prepare(
                [
                    c
                    for r, c, seen in rows
                    if c is not None and seen is None and not cause_within(r, self._known)
                ]
            )
            for recipe, case, seen in rows:
                if case is None:
                    outcome, harvest.invalid = sweeps.INVALID, harvest.invalid + 1
                else:
                    verdict = (
                        self._run_recipe(self._source.home(recipe), recipe, case) if seen is None else seen
                    )
                    self._repeats.remember(case if seen is None else None, verdict)
                    harvest.tally.count(verdict, self._source.counted(recipe))
                    outcome = sweeps.DECLINED if verdict.verdict == "declined" else sweeps.FIRED
                if len(recipe) < 2 and self._batch.recipes:
                    self._note_single(recipe, outcome)

    def _note_single(self, recipe: Recipe, outcome: int) -> None:
        self._harvest.singles[digest(recipe)] = outcome
        if self._source.is_users and outcome != sweeps.FIRED and not any(is_edit(name) for name, _ in recipe):
            self._harvest.tally.idle_examples.append(recipe[0][0] if recipe else "that it was given")

    def _note_fired(self, look: Look) -> None:
        if isinstance(trial := self.trial, RewriteTrial) and look.attempt and look.attempt.programs:
            before, after = look.attempt.programs

            def result_without(off: tuple[str, ...]) -> object:
                return essence(trial.result(look.case, self._deadline, off) or before if off else after)

            self._fired |= self._batch.fired
            self._fired.update(fired_passes(self._passes, self._fired, result_without))
            self._harvest.tally.fired_passes = sorted(self._fired)

    def _fails_as_known(self, look: Look, recipe: Recipe) -> bool:
        """A known cause must not hide another fault, which fails in another way or in another pass."""
        held = [set(cause) for cause in self._known if cause_within(recipe, [cause]) is not None]
        related = [
            self._manners.get(cause) for cause in self._known if any(each <= set(cause) for each in held)
        ]
        alike = [each for each in related if each is None or each.kind == kind_of_failure(look.verdict)]
        if not alike or not all(each and each.passes for each in alike):
            return bool(alike) or (look.verdict.reason == "hang" and bool(held))
        return not self._verdict(look.case, look.natively, self._excused(recipe)).failed

    def _excused(self, recipe: Recipe) -> tuple[str, ...]:
        """The passes that are known to be wrong on what this recipe holds."""
        held = [set(cause) for cause in self._known if cause_within(recipe, [cause]) is not None]
        related = (
            manner for cause, manner in self._manners.items() if any(each <= set(cause) for each in held)
        )
        return tuple(sorted({name for manner in related for name in manner.passes}))

    def _run_recipe(self, space: Space, recipe: Recipe, case: Any) -> Verdict:
        is_behind = cause_within(recipe, self._known) is not None
        look = self._first_look(case, recipe, hurried=is_behind)
        is_plain = len(recipe) < 2 and not any(is_edit(name) for name, _ in recipe)
        if self._passes and self._batch.recipes and is_plain and isinstance(case, Program):
            self._note_fired(look)
        if not look.verdict.failed or self._is_repeat(look, self._fails_as_known(look, recipe)):
            return look.verdict
        kind, seen = kind_of_failure(look.verdict), dict[str, bool]()

        def fails(smaller: Recipe) -> bool:
            """Behind a known cause, only this other failure counts."""
            if repr(smaller) not in seen:
                built = self._build(space, smaller)
                verdict = Verdict("declined") if built is None else self._verdict(built, look.natively)
                is_new = not is_behind or (
                    verdict.failed
                    and not self._fails_as_known(Look(built, verdict, None, look.natively), smaller)
                )
                seen[repr(smaller)] = verdict.failed and is_new
            return seen[repr(smaller)]

        def described(cause: Recipe) -> _Cause:
            categories = (trait.category for trait in space.traits if trait.name in dict(cause))
            built, variants = case if cause == recipe else self._build(space, cause), dict(cause)
            if tuple(variants) in self._known:
                variants[f"fails-{kind.partition(':')[0]}"] = True
            return _Cause(built, variants, next(categories, "base"))

        shrunk = described(minimise(recipe, partial(simpler_recipes, space), fails))
        if tuple(shrunk.variants) in self._known:
            self._harvest.tally.repeats += 1
            return look.verdict
        if any(map(is_edit, shrunk.variants)) and not accepted(
            self._target.form, program_of(shrunk.case), True
        ):
            return Verdict("declined", "invalid-case", "the program does not run without the rewrite")
        return self._confirm(look, shrunk, described(recipe))

    def _run_drawn(self, batch: Batch) -> None:
        """A strategy without traits: Hypothesis shrinks, and the reason of the failure stands for its cause."""
        cases = map(_as_case, draw(self._source.strategy, batch.seed, batch.draws))
        for text, case in {
            str(each.frozen if isinstance(each, Subject) else each): each for each in cases
        }.items():
            if not self._job.owns(text):
                continue
            look = self._first_look(case, text)
            verdict = look.verdict
            if verdict.failed and not self._is_repeat(look, (verdict.reason,) in self._known):
                whole = _Cause(case, {str(verdict.reason): True}, "other")
                verdict = self._confirm(
                    look, whole._replace(case=self._shrink_drawn(batch, look) or case), whole
                )
            self._harvest.tally.count(verdict, [])

    def _shrink_drawn(self, batch: Batch, look: Look) -> Any:
        def fails(case: Any) -> bool:
            with suppress(OutOfTime):
                verdict = self._verdict(_as_case(case), look.natively)
                return verdict.failed and verdict.reason == look.verdict.reason
            return False

        found = smallest(self._source.strategy, batch.seed, batch.draws, fails)
        return None if found is None else _as_case(found)

    def _is_repeat(self, look: Look, is_known: bool) -> bool:
        """If it is not, the result is fetched, since it may never come again."""
        if not is_known and look.attempt:
            with suppress(RuntimeError):  # Explaining the failure meets the same error, and reports it.
                look.attempt.hold()
            is_known = bool({(BY_HISTORY,), (BY_CHANCE,)} & set(self._known)) and not all(
                self._fails_after(look, ()) for _ in range(3)
            )
        self._harvest.tally.repeats += is_known
        return is_known

    def _confirm(self, look: Look, shrunk: _Cause, whole: _Cause) -> Verdict:
        """A finding must recur in a fresh process. If it does not, the result that was seen is the finding."""
        case, attempt = shrunk.case, look.attempt
        assert attempt is not None
        if (
            look.verdict.reason == "hang" and not attempt.history and case is look.case
        ):  # That was a fresh process.
            self._keep(case, attempt.explain(), *shrunk[1:])
            return look.verdict
        with suppress(OutOfTime):
            case = self.trial.minimised(case, self._deadline) if isinstance(self.trial, AuditTrial) else case
        self.trial.restart()
        outcome = self._guarded(lambda deadline: self.trial.decide(case, deadline).explain(), GRACE)
        repeats = 0 if outcome.verdict.reason in COSTLY else 4
        if outcome.verdict.failed and all(
            self._fails_again(case, outcome, look.natively) for _ in range(repeats)
        ):
            is_kept = self._keep(case, outcome, *shrunk[1:])
            why_not = f"{self._target.end_to_end} does not crash where the passes alone do"
            return look.verdict if is_kept else Verdict("unknown", "not-confirmed", why_not)
        if look.verdict.reason == "hang":  # A machine under load can make any call look like one.
            return Verdict("unknown", "not-confirmed", "a hang did not recur in a fresh process")
        seen = self._guarded(lambda deadline: attempt.explain(), GRACE)
        if not seen.verdict.failed:
            return seen.verdict
        if look.verdict.reason in COSTLY:
            why: Instability | None = Instability(BY_CHANCE, _MEMORY_ONCE)
        else:
            why = investigate(look.case, attempt.history, partial(self._fails_after, look))
        if why is None:
            self._keep(look.case, seen, *whole[1:])
        else:
            self._keep_unstable(look.case, seen, why)
        return seen.verdict
