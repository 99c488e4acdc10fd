"""What the HTML, JUnit and Markdown reports all say about a run."""

import re
from collections import Counter

from fusionverify.findings.finding import versions
from fusionverify.findings.run import Run, Status
from fusionverify.findings.text import harmless
from fusionverify.linear.records import Study, Survey
from fusionverify.report.model import Report

STATUSES: tuple[Status, ...] = ("new", "changed", "known", "fixed")


def is_web_link(link: str) -> bool:
    return harmless(link) == link and re.fullmatch(r"https?://\S+", link, re.ASCII | re.I) is not None


def environment(run: Run) -> dict[str, str]:
    """The seed, the platform and the versions."""
    return ({} if run.seed is None else {"seed": str(run.seed)}) | (run.versions or versions())


def lone_studies(report: Report) -> list[Study]:
    """The studies that belong to no finding."""
    ids = {entry.id for entry in report.run.entries}
    return [study for key, study in report.studies.items() if key not in ids]


def model_survey(report: Report) -> Survey | None:
    """The survey, unless its one study says it all."""
    return None if report.survey is None or report.survey.is_one_chain else report.survey


def outcome(report: Report) -> str:
    """One sentence, with no text from users in it."""
    run, studies = report.run, lone_studies(report)
    codes = {run.exit_code, *(study.exit_code for study in studies)}
    every = [check for study in studies for check in (*study.checks, *study.undecided)]
    if report.survey:
        codes.add(report.survey.exit_code)
        every += report.survey.chain_checks
    word = "Failed" if 1 in codes else "Inconclusive" if 3 in codes or run.interrupted else "Passed"
    counts = Counter(entry.status for entry in run.entries)
    parts = [f"{counts[status]} {status}" for status in STATUSES if counts[status]]
    if run.bugs:
        parts = [f"about {len(run.bugs)} bug{'s' * (len(run.bugs) > 1)}; findings: {', '.join(parts)}"]
    if run.targets and not parts:
        parts.append("no findings")
    if silent := sum(target.shows_nothing for target in run.targets):
        parts.append(f"{silent} of {len(run.targets)} targets showed nothing")
    if checks := [check for check in every if check.passed is not None]:
        parts.append(f"{sum(bool(check.passed) for check in checks)} of {len(checks)} checks passed")
    if undecided := len(every) - len(checks):
        parts.append(f"{undecided} undecided")
    nothing = "no chains" if report.survey else "nothing was run"
    return f"{word}: {', '.join(parts) or nothing}" + " (interrupted)" * run.interrupted
