"""What a run shows in a terminal. No text is ever taken for markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fusionverify.findings.finding import Finding
from fusionverify.findings.run import Run, TargetRun
from fusionverify.findings.text import as_line, indent, show_finding
from fusionverify.report.answer import counted

_QUIET_SECONDS, _FEW_BUGS, _MOST_LISTED, _MOST_IDLE = 10.0, 3, 4, 8


def console(stderr: bool = False) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        width=None if terminal else 200,
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(as_line(str(cell))) for cell in row))
    return result


def firing_rate(target: TargetRun) -> str:
    return f"{target.fired / target.cases:.0%}" if target.cases else "-"


def verdict_counts(target: TargetRun) -> str:
    return ", ".join(f"{count} {name}" for name, count in target.verdicts.items())


def one_line(target: TargetRun) -> str:
    counts = (
        f"{target.cases} cases, fired on {firing_rate(target)}, {counted(len(target.findings), 'finding')}"
    )
    return as_line(f"{target.name}: {counts}" + (f" ({verdict_counts(target)})" if target.cases else ""))


def caveats(target: TargetRun) -> list[str]:
    """What keeps a run's silence from meaning much."""
    lines = [f"{count} undecided: {why}" for why, count in list(target.undecided.items())[:5]]
    lines += [
        f"the backend and the evaluator disagree on before, at {k}: {v}"
        for k, v in target.backend_faults.items()
    ]
    lines += [
        f"the rewrite does not fire on the example {name}, which was not edited"
        for name in target.idle_examples
    ]
    if idle := target.idle_passes:
        lines.append(
            f"{len(idle)} of {len(target.all_passes)} passes were not seen to fire: {', '.join(idle[:_MOST_IDLE])}"
            + f" and {len(idle) - _MOST_IDLE} more, which run.json gives" * (len(idle) > _MOST_IDLE)
        )
    if target.shows_nothing:
        lines.append(
            "nothing was decided" if target.fired else "the rewrite never fired, so nothing was shown"
        )
    elif target.is_mostly_undecided:
        lines.append("more than half of the cases on which it fired are undecided")
    elif any(
        not entry.cause and entry.status != "fixed" and entry.id.endswith("/base")
        for entry in target.findings
    ):
        lines.append("the plain base program fails, so the search stopped there")
    return [as_line(f"{target.name}: {line}") for line in lines]


def show_bugs(run: Run, findings: Mapping[str, Finding], verbose: bool) -> Iterator[str]:
    """Each bug that is not known, with its first finding if there are only a few."""
    bugs = [bug for bug in run.bugs if run.status_of(bug) != "known"]
    for bug in bugs:
        entries = [entry for entry in run.entries_of(bug) if entry.status != "known"]
        yield as_line(f"{bug.grade}: {bug.title}")
        yield from [as_line(f"  {bug.evidence}")] * bool(bug.evidence)
        shown = [e for e in entries if e.id in findings][: None if verbose else len(bugs) <= _FEW_BUGS]
        others = [entry for entry in entries if entry not in shown]
        status = run.status_of(bug)
        for entry in shown:
            label = status if entry.status == "new" else entry.status
            yield indent(
                f"{label}: {show_finding(findings[entry.id])}\n  folder: {as_line(str(entry.path))}", "  "
            )
        if others:
            causes = [others[0].id, *(each.id.removeprefix(f"{bug.target}/") for each in others[1:])]
            more = f" and {len(causes) - _MOST_LISTED} more" * (len(causes) > _MOST_LISTED)
            yield as_line(f"  {'also' if shown else status}: {', '.join(causes[:_MOST_LISTED])}{more}")
        yield from [""] * bool(shown)


def run_table(run: Run) -> Table:
    rows = (
        (
            t.name,
            t.cases,
            firing_rate(t),
            len(t.findings),
            "done" if t.swept else "partial",
            verdict_counts(t),
        )
        for t in run.targets
    )
    return table(("target", "cases", "fired", "findings", "sweep", "verdicts"), rows)


class ProgressDisplay:
    """A live table on a terminal, and a line now and then in a log. Both go to standard error."""

    def __init__(self) -> None:
        self._console, self._shown = console(stderr=True), time.monotonic()
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def update(self, snapshot: Callable[[], Run]) -> None:
        terminal = self._console.is_terminal
        if time.monotonic() - self._shown < (0.25 if terminal else _QUIET_SECONDS):
            return
        self._shown, run = time.monotonic(), snapshot()
        if terminal:
            self._live.start()
            self._live.update(run_table(run), refresh=True)
        for target in () if terminal else run.targets:
            self._console.print(f"[{run.seconds:.0f} s] {one_line(target)}")

    def close(self) -> None:
        self._live.stop()
