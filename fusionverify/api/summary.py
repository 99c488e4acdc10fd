"""The end of a pytest session: its summary and its report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusionverify.api.reporting import write_reports
from fusionverify.api.settings import read_settings
from fusionverify.findings.run import Run, merged
from fusionverify.findings.text import as_line
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.report.answer import counted
from fusionverify.report.terminal import caveats, one_line, verdict_counts


def _runs(texts: Sequence[str]) -> list[Run]:
    return [storage.loads(text, Run, "a test's result") for text in texts]


def watch_failure(texts: Sequence[str]) -> str | None:
    """Why a watched session fails, whatever became of its tests."""
    watched = merged([run for run in _runs(texts) if run.watched])
    if wrong := watched.unexcused:
        return f"the watch saw {counted(len(wrong), 'wrong step')} that no baseline lists"
    if not _verdicts(watched):
        return "the watch saw no step of a compiler, so it has shown nothing"
    return None


def close_session(texts: Sequence[str], root: Path, overrides: Mapping[str, Any]) -> Iterator[str]:
    runs = _runs(texts)
    for target in merged([run for run in runs if not run.watched]).targets:
        yield from (one_line(target), *caveats(target))
    if any(run.watched for run in runs):
        yield from map(as_line, _watched(merged([run for run in runs if run.watched and not run.varied])))
    if varied := [run for run in runs if run.varied]:
        yield from map(as_line, _varied(merged(varied)))
    try:
        if out := read_settings(root, overrides).report:
            write_reports(merged(runs), Path(out))
            yield f"report: {as_line(out)}"
    except UsageError as error:
        yield as_line(f"error: {error}")


def _verdicts(run: Run) -> Counter[str]:
    return sum((Counter(target.verdicts) for target in run.targets), Counter[str]())


def _findings(run: Run) -> Iterator[str]:
    for entry in run.entries:
        known = "known, " * (entry.status == "known")
        yield f"{known}{entry.verdict}: {entry.id}: {entry.detail}"
        if entry.path:
            yield f"  saved in {entry.path}"


def _varied(run: Run) -> Iterator[str]:
    counts = ", ".join(f"{count} {name}" for name, count in _verdicts(run).most_common())
    yield f"varied {len(run.targets)} programs in {_verdicts(run).total()} cases: {counts}"
    yield from _findings(run)


def _watched(run: Run) -> Iterator[str]:
    verdicts = _verdicts(run)
    yield f"watched {verdicts.total()} steps: " + (
        ", ".join(f"{count} {name}" for name, count in verdicts.most_common()) or "none"
    )
    for target in run.targets:
        yield f"  {target.name}: {verdict_counts(target)}"
    for why, count in sum(
        (Counter(target.undecided) for target in run.targets), Counter[str]()
    ).most_common():
        yield f"{count} undecided: {why}"
    yield from _findings(run)
