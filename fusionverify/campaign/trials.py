"""Which trial a target gets, and one case of it on its own."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.registry import compiler, serializer, translator
from fusionverify.adapters.sources import form_of, load, name_of
from fusionverify.adapters.subject import LiftFailure
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of
from fusionverify.campaign.batch import COSTLY, kind_of_failure
from fusionverify.findings.blame import guilty_passes
from fusionverify.findings.finding import Finding
from fusionverify.findings.shrinking import reduced
from fusionverify.ir.programs import Program, specialise, symbolic_sizes
from fusionverify.ir.steps import Scheduled
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import AuditTrial
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.isolated import isolated
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.trial.protocol import Trial
from fusionverify.trial.supplied import Supplied


def trial_for(target: Target, limits: Limits, native: NativeRunner, patient: bool = False) -> Trial:
    return AuditTrial(target, limits) if target.is_analyzer else RewriteTrial(target, limits, native, patient)


def again(trial: Trial, finding: Finding | None, case: Any, deadline: float) -> Outcome:
    """Try a case in the way in which a stored finding failed: after its earlier calls, or many times."""
    for earlier in finding.earlier if finding else ():
        trial.decide(earlier, deadline)
    for _ in range(finding.tries - 1 if finding else 0):
        if (attempt := trial.decide(case, deadline)).verdict.failed:
            return attempt.explain()
    return trial.decide(case, deadline).explain()


def reduce_failure(outcome: Outcome, target: Target, limits: Limits) -> tuple[Outcome, tuple[str, ...]]:
    """The same failure on the smallest program that is found in twice the limit of a check, and the guilty passes."""
    before, kind = outcome.before, kind_of_failure(outcome.verdict)
    if (
        before is None
        or isinstance(before.program, LiftFailure)
        or before.program.opaque
        or target.is_analyzer
        or kind in COSTLY
    ):
        return outcome, ()
    form = before.form
    witness = outcome.verdict.witness or {}

    def work(deadline: float) -> tuple[Outcome, tuple[str, ...]]:
        trial, end = (
            trial_for(target, replace(limits, supplied=Supplied()), NativeRunner()),
            deadline - limits.check / 2,
        )

        def fails(smaller: Program) -> bool:
            with suppress(OutOfTime, BadBefore):
                attempt = trial.decide(smaller, end)
                verdict = attempt.verdict if attempt.verdict.verdict == "declined" else attempt.confirm()
                return verdict.failed and kind_of_failure(verdict) == kind
            return False

        whole = translator(form).example(serializer(form).thaw(before.frozen))
        program, _, effort = limits.supplied.applied(whole, whole, Effort())
        seen = {
            port.name: np.shape(witness[port.name])
            for port in getattr(program, "inputs", ())
            if port.name in witness
        }
        sizes = Supplied(seen).applied(program, program, Effort())[2].sizes
        fixed = specialise(program, {**dict.fromkeys(symbolic_sizes(program), 2), **sizes, **effort.sizes})
        small = reduced(fixed, form, fails, end, outcome.verdict.nodes)
        found = outcome if small is fixed else trial.decide(small, deadline).explain()
        found = found if found.verdict.failed else outcome
        with suppress(OutOfTime):
            return found, guilty_passes(target, trial, found, deadline)
        return found, ()

    result = isolated(work, 2 * limits.check, "before")
    return (outcome, ()) if isinstance(result, Outcome) else result


def check_target(before: object, target: Target, limits: Limits, finding: Finding | None = None) -> Outcome:
    """`before` is a path, a compiler's object, or a case."""
    form = target.form if isinstance(before, Scheduled) else form_of(before)
    rewrite_of(target)

    def work(deadline: float) -> Outcome:
        trial = trial_for(target, limits, NativeRunner(), patient=True)
        if isinstance(before, Scheduled):
            return again(trial, finding, before, deadline)
        subject = load(before)
        case = (
            subject if compiler(form) is compiler(target.form) and not target.is_analyzer else subject.program
        )
        return (
            Outcome(Verdict(*case), subject)
            if isinstance(case, LiftFailure)
            else again(trial, finding, case, deadline)
        )

    return isolated(work, limits.check, name_of(before))
