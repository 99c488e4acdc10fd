"""A Markdown summary for a CI job. Text from users appears in code spans only."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from msgspec.structs import replace

from fusionverify.findings.bug_report import code
from fusionverify.findings.bugs import ESTIMATE, Bug
from fusionverify.findings.finding import folder_name
from fusionverify.findings.run import Entry, Run, TargetRun
from fusionverify.linear.records import CheckRecord, Study, Survey
from fusionverify.report import answer
from fusionverify.report.model import Report
from fusionverify.report.outline import (
    STATUSES,
    environment,
    is_web_link,
    lone_studies,
    model_survey,
    outcome,
)
from fusionverify.report.terminal import caveats, firing_rate, verdict_counts

# GitHub drops a job summary of more than 1 MiB.
_MOST_ROWS, _LONGEST_TEXT = 100, 300


def render_summary(report: Report) -> str:
    run = report.run
    sections = [
        "## fusionverify",
        f"**{outcome(report)}**",
        *_bugs(run),
        _table(
            ("Target", "Cases", "Fired", "Findings", "Traits reached", "Verdicts"), map(_row, run.targets)
        ),
        "\n".join(f"- {_text(line)}" for target in run.targets for line in caveats(target)),
        *_findings(run),
        *(_survey(survey) if (survey := model_survey(report)) else ()),
        *(section for study in lone_studies(report) for section in _study(study)),
        ", ".join(_text(f"{name} {value}") for name, value in environment(run).items()),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def render_index(run: Run) -> str:
    """For a folder that holds the first finding of each bug."""

    def row(bug: Bug) -> tuple[str, ...]:
        folder = quote(folder_name(bug.findings[0]))
        known = (_note(replace(each, note="")) for each in run.entries_of(bug) if each.link)
        return _text(bug.target), f"[{_text(bug.title)}](findings/{folder}/report.md)", next(known, "")

    classes = {grade: list(bugs) for grade, bugs in itertools.groupby(run.bugs, lambda bug: bug.grade)}
    listed = ", ".join(_text(f"{name} {version}") for name, version in run.versions.items())
    bugs, findings = answer.counted(len(run.bugs), "bug"), answer.counted(len(run.entries), "finding")
    sections = [
        "# Bugs",
        f"{bugs}, the most harmful first, from {findings}. {ESTIMATE}\n"
        "Each folder has a report, a `repro.py`, both programs and the input.",
        _table(("Class", "Bugs"), ((grade, str(len(own))) for grade, own in classes.items())),
        *(
            f"## {grade.capitalize()}\n\n{_table(('Target', 'Title', 'Upstream'), map(row, own), len(own))}"
            for grade, own in classes.items()
        ),
        f"Versions: {listed}",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _bugs(run: Run) -> Iterator[str]:
    if run.bugs:
        yield f"### Bugs ({len(run.bugs)})\n\n{ESTIMATE}"
        rows = ((_text(bug.title), bug.grade, run.status_of(bug), str(len(bug.findings))) for bug in run.bugs)
        yield _table(("Bug", "Class", "Status", "Findings"), rows)


def _text(text: str) -> str:
    return code(text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)) if text.strip() else ""


def _cell(markdown: str) -> str:
    """Parsers disagree on whether `\\\\|` ends a cell, so a space parts a backslash from a pipe."""
    return markdown.replace("\\|", "\\ |").replace("|", "\\|")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], most: int = _MOST_ROWS) -> str:
    body = list(rows)
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (headers, ["---"] * len(headers), *body[:most])]
    if len(body) > most:
        lines.append(f"\nAnd {len(body) - most} more, which the HTML report lists.")
    return "\n".join(lines) if body else ""


def _row(target: TargetRun) -> list[str]:
    reached = {key for key, (cases, _) in target.traits.items() if cases and "+" not in key}
    return [
        _text(target.name),
        str(target.cases),
        firing_rate(target),
        str(len(target.findings)),
        f"{len(reached)} of {len(reached.union(target.all_traits))}"
        if target.all_traits
        else str(len(reached)),
        _text(verdict_counts(target)),
    ]


def _findings(run: Run) -> Iterator[str]:
    for status in STATUSES:
        if entries := [entry for entry in run.entries if entry.status == status]:
            yield f"### {status.capitalize()} ({len(entries)})"
            rows = ((_text(e.id), e.verdict, _text(e.detail), _note(e)) for e in entries)
            yield _table(("Finding", "Verdict", "Detail", "Note"), rows)


def _note(entry: Entry) -> str:
    link = (
        f"[link]({quote(entry.link, safe=':/?#@&=+%,;')})" if is_web_link(entry.link) else _text(entry.link)
    )
    return f"{_text(entry.note)} {link}".strip()


def _study(study: Study) -> Iterator[str]:
    yield f"### {_text(study.name)}: {' → '.join(map(str, study.widths))}"
    yield f"{answer.conclusion(study)}." if "narrowest_cut" in study.facts else ""
    yield f"{sum(bool(check.passed) for check in study.checks)} of {len(study.checks)} checks passed."
    yield "\n".join(f"- {_text(note)}" for note in study.notes)
    yield _unpassed([*study.checks, *study.undecided])


def _survey(survey: Survey) -> Iterator[str]:
    yield f"### {_text(survey.name)}"
    yield f"{answer.survey_headline(survey)}."
    yield "" if survey.whole else "\n".join(f"- {_text(note)}" for note in answer.survey_notes(survey))
    yield _unpassed(survey.chain_checks)
    rows = map(answer.chain_row, answer.listed_chains(survey))
    yield _table(
        [name.capitalize() for name in answer.COLUMNS], ((*row[:-1], _text(row[-1])) for row in rows)
    )


def _unpassed(checks: Sequence[CheckRecord]) -> str:
    rows = (
        (_text(check.name), "undecided" if check.passed is None else "**failed**", _text(check.detail))
        for check in checks
        if not check.passed
    )
    return _table(("Check", "Result", "Detail"), rows)
