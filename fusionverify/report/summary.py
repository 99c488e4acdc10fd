"""A Markdown summary for a CI job. Text from users appears in code spans only."""

from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from fusionverify.findings.bug_report import code
from fusionverify.findings.run import Entry, Run, TargetRun
from fusionverify.linear.records import Study
from fusionverify.report.model import Report
from fusionverify.report.outline import STATUSES, environment, is_web_link, lone_studies, outcome
from fusionverify.report.terminal import caveats, firing_rate, verdict_counts

# GitHub drops a job summary of more than 1 MiB.
_MOST_ROWS, _LONGEST_TEXT = 100, 300


def render_summary(report: Report) -> str:
    run = report.run
    sections = [
        "## fusionverify",
        f"**{outcome(report)}**",
        _table(
            ("Target", "Cases", "Fired", "Findings", "Traits reached", "Verdicts"), map(_row, run.targets)
        ),
        "\n".join(f"- {_text(line)}" for target in run.targets for line in caveats(target)),
        *_findings(run),
        *(section for study in lone_studies(report) for section in _study(study)),
        ", ".join(_text(f"{name} {value}") for name, value in environment(run).items()),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _text(text: str) -> str:
    return code(text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)) if text.strip() else ""


def _cell(markdown: str) -> str:
    """Parsers disagree on whether `\\\\|` ends a cell, so a space parts a backslash from a pipe."""
    return markdown.replace("\\|", "\\ |").replace("|", "\\|")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = list(rows)
    lines = [
        f"| {' | '.join(map(_cell, row))} |" for row in (headers, ["---"] * len(headers), *body[:_MOST_ROWS])
    ]
    if len(body) > _MOST_ROWS:
        lines.append(f"\nAnd {len(body) - _MOST_ROWS} more, which the HTML report lists.")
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
    yield f"{sum(bool(check.passed) for check in study.checks)} of {len(study.checks)} checks passed."
    yield "\n".join(f"- {_text(note)}" for note in study.notes)
    rows = (
        (_text(check.name), "undecided" if check.passed is None else "**failed**", _text(check.detail))
        for check in (*study.checks, *study.undecided)
        if not check.passed
    )
    yield _table(("Check", "Result", "Detail"), rows)
