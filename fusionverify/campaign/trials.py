"""Which trial a target gets, and one case of it on its own."""

from typing import Any

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import Obstacle
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of
from fusionverify.findings.finding import Finding
from fusionverify.ir.steps import Scheduled
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.audit import AuditTrial
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.isolated import isolated
from fusionverify.trial.outcome import Limits, Outcome, Trial
from fusionverify.trial.sources import form_of, load, name_of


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
            if isinstance(case, Obstacle)
            else again(trial, finding, case, deadline)
        )

    return isolated(work, limits.check, name_of(before))
