"""From a shrunk failure to a finding: it must recur in a fresh process, and then gets its pass and guards."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from fusionverify.adapters.registry import dialect, translator
from fusionverify.campaign.batch import COSTLY, FailureMode, kind_of_failure
from fusionverify.campaign.case_runner import GRACE, CaseResult, CaseRunner
from fusionverify.campaign.known_causes import KnownCauses
from fusionverify.campaign.neighbours import Neighbours
from fusionverify.campaign.source import Source
from fusionverify.campaign.trials import again
from fusionverify.campaign.unstable import Instability, investigate
from fusionverify.findings.blame import guilty_passes
from fusionverify.findings.end_to_end import tried_end_to_end
from fusionverify.findings.finding import BY_CHANCE, Finding, evidence
from fusionverify.findings.guards.graph_facts import operators_of
from fusionverify.findings.repros import with_repro_run
from fusionverify.ir.graph import Graph
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import AuditTrial
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Outcome

_REPEATS = 4
_OF_MEMORY = (Reason.OUT_OF_BOUNDS, Reason.UNWRITTEN, Reason.RACE, Reason.REGIONS)
_MEMORY_ONCE = (
    "the rewrite ran out of memory once, and not in a fresh process: earlier calls may have leaked it"
)


class FailingCase(NamedTuple):
    """`variants` are the traits that it has, which name its cause."""

    case: Any
    variants: dict[str, Any]
    category: str


class Confirmer:
    """Each finding goes into the runner's result, and its cause among the known ones."""

    def __init__(self, runner: CaseRunner, source: Source, known: KnownCauses) -> None:
        self._runner, self._source, self._known = runner, source, known

    def replay(self, stored: Finding) -> None:
        runner = self._runner
        runner.trial.restart()
        outcome = runner.guarded(
            lambda deadline: again(runner.trial, stored, stored.program, deadline), GRACE
        )
        runner.result.tally.count(outcome.verdict, [])
        runner.result.replayed[stored.id] = outcome.verdict.verdict
        if outcome.verdict.failed and stored.is_unstable:
            why = Instability(stored.cause[0], stored.notes[-1], stored.earlier)
            self._keep_unstable(stored.program, outcome, why)
        elif outcome.verdict.failed:
            variants = {name: stored.variants.get(name, True) for name in stored.cause}
            self._keep(FailingCase(stored.program, variants, stored.category), outcome)

    def confirm(self, seen: CaseResult, shrunk: FailingCase, whole: FailingCase) -> Verdict:
        """A finding must recur in a fresh process. If it does not, the result that was seen is the finding."""
        runner, trial = self._runner, self._runner.trial
        case, attempt = shrunk.case, seen.attempt
        assert attempt is not None
        is_hang = seen.verdict.reason == Reason.HANG
        if is_hang and not attempt.history and case is seen.case:  # That was a fresh process.
            self._keep(shrunk, attempt.explain())
            return seen.verdict
        if isinstance(trial, AuditTrial):
            with suppress(OutOfTime):
                case = trial.minimised(case, runner.deadline)
        trial.restart()
        outcome = runner.guarded(lambda deadline: trial.decide(case, deadline).explain(), GRACE)
        repeats = 0 if outcome.verdict.reason in COSTLY else _REPEATS
        if outcome.verdict.failed and all(
            runner.fails_again(case, outcome, seen.natively) for _ in range(repeats)
        ):
            why_not = self._keep(shrunk._replace(case=case), outcome)
            return Verdict("unknown", Reason.NOT_CONFIRMED, why_not) if why_not else seen.verdict
        if is_hang:  # A machine under load can make any call look like one.
            return Verdict("unknown", Reason.NOT_CONFIRMED, "a hang did not recur in a fresh process")
        original = runner.guarded(lambda deadline: attempt.explain(), GRACE)
        if not original.verdict.failed:
            return original.verdict
        if seen.verdict.reason in COSTLY:
            why: Instability | None = Instability(BY_CHANCE, _MEMORY_ONCE)
        else:
            why = investigate(seen.case, attempt.history, partial(runner.fails_after, seen))
        if why is None:
            self._keep(whole._replace(case=seen.case), original)
        else:
            self._keep_unstable(seen.case, original, why)
        return original.verdict

    def _keep(self, failing: FailingCase, outcome: Outcome) -> str:
        """Why the failure turns out not to reach the compiler's users, if it does not."""
        runner, target = self._runner, self._runner.target
        case, variants, category = failing
        passes: tuple[str, ...] = ()
        # A finding is worth having without the name of its pass.
        with suppress(OutOfTime):
            passes = guilty_passes(target, runner.trial, outcome, runner.deadline + GRACE)
        found = evidence(target, case, outcome, variants, category, passes)
        if outcome.verdict.reason not in COSTLY:
            removes, adds = self._change(case, passes)
            judged = partial(
                runner.neighbour, natively=outcome.verdict.reason in (Reason.LOWERING, Reason.STABILITY)
            )
            near = Neighbours(self._source, target.form, judged, partial(runner.fires, passes))
            guards = near.guards(
                case,
                variants,
                lambda each: removes if each is case else self._change(each, passes)[0],
                self._known.edits_failing_in(passes),
            )
            found = found._replace(finding=replace(found.finding, guards=guards, removes=removes, adds=adds))
        if (kept := tried_end_to_end(target, found, runner.deadline + GRACE)) is None:
            why_not = f"{target.end_to_end} does not crash where the passes alone do"
        else:
            kept = with_repro_run(kept)
            # A fault of memory need not show in any one run, and a run that has shown a fault is not unsaid.
            is_sure = outcome.verdict.replayed or outcome.verdict.reason in _OF_MEMORY
            is_kept = kept.finding.has_repro is not False or is_sure
            why_not = "" if is_kept else f"its repro does not show it: {outcome.verdict.detail}"
            runner.result.found += [kept] * is_kept
        self._known.add(tuple(variants), FailureMode(kind_of_failure(outcome.verdict), passes))
        return why_not

    def _change(self, case: object, passes: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The operators that the guilty passes remove and add."""
        runner, tool = self._runner, dialect(self._runner.target.form)
        if isinstance(case, Graph) and isinstance(trial := runner.trial, RewriteTrial):
            with suppress(OutOfTime):
                new = trial.result(case, runner.deadline + GRACE)
                old = (trial.result(case, runner.deadline + GRACE, passes) if passes else None) or case
                if (
                    isinstance(old, Graph)
                    and isinstance(new, Graph)
                    and not translator(runner.target.form).lifts_back
                ):
                    before, after = operators_of(old, tool), operators_of(new, tool)
                    return tuple(before - after), tuple(after - before)
        return (), ()

    def _keep_unstable(self, case: Any, outcome: Outcome, why: Instability) -> None:
        noted = outcome._replace(verdict=outcome.verdict.noting(why.note))
        found = evidence(self._runner.target, case, noted, {why.cause: True}, "state")
        self._runner.result.found.append(found._replace(finding=replace(found.finding, earlier=why.earlier)))
        self._known.add((why.cause,))
