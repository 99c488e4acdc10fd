"""`fusionverify report` and `fusionverify accept`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusionverify.cli.fuzz import show_run
from fusionverify.cli.options import Json
from fusionverify.cli.output import complain, say

Folders = Annotated[list[Path], Argument(help="The output folders of runs, or finding folders.")]


def report(
    folders: Folders,
    out: Annotated[Path, Option(metavar="DIR", help="Where the merged findings and reports go.")],
    bugs: Annotated[
        bool, Option("--bugs", help="Keep only one folder for each bug, and write README.md as their index.")
    ] = False,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="With --bugs, take each bug's link from this baseline.")
    ] = None,
    json: Json = False,
) -> int:
    """Merge runs or shards into one report, without duplicates. Exits 0 whatever they found."""
    from fusionverify.api.reporting import copy_findings, gather, write_index, write_reports
    from fusionverify.findings.baseline import Baseline
    from fusionverify.report.folder import claimed

    with claimed(out):
        run, errors = gather(folders, apart_from=None if out.resolve() in map(Path.resolve, folders) else out)
        if bugs:
            write_index(run, out, Baseline(baseline))
        else:
            copy_findings(run, out)
            write_reports(run, out)
    show_run(run, {}, out, json)
    return max((complain(str(error)) for error in errors), default=0)


def accept(
    folders: Folders,
    baseline: Annotated[Path, Option(metavar="FILE", help="The baseline to create or extend.")],
    note: Annotated[str, Option(metavar="TEXT", help="The note of each added entry.")] = "",
    link: Annotated[str, Option(metavar="URL", help="The link of each added entry.")] = "",
    prune: Annotated[
        bool, Option("--prune", help="Also remove the entries that the runs list as fixed.")
    ] = False,
    bugs: Annotated[
        bool,
        Option(
            "--bugs", help="Also accept each whole bug, by its pass and guard, with findings yet to come."
        ),
    ] = False,
) -> int:
    """Take new and changed findings into a baseline."""
    from fusionverify.api.reporting import gather
    from fusionverify.findings.baseline import Baseline, entries_for, updated
    from fusionverify.findings.bugs import grouped
    from fusionverify.findings.folders import read_finding
    from fusionverify.findings.text import as_line
    from fusionverify.ir.files import write_file

    old = Baseline(baseline if baseline.exists() else None)
    run, errors = gather(folders)
    if errors:
        raise errors[0]
    entries, known = run.entries, old.known
    findings = [read_finding(Path(entry.path)) for entry in entries if entry.path]
    accepted = [
        finding for finding in findings if finding.id not in known or not known[finding.id].matches(finding)
    ]
    fixed = {entry.id for entry in entries if prune and entry.status == "fixed"}
    whole = [
        entry
        for bug in (grouped(findings) if bugs else ())
        for entry in entries_for(bug, findings, note, link)
        if any(entry.excuses(each) and not old.bug_of(each) for each in findings)
    ]
    write_file(baseline, updated(baseline, accepted, fixed, note, link, whole))
    say(
        as_line(
            f"{baseline}: {len(accepted)} accepted"
            + f", and {len(whole)} whole bugs" * bugs
            + f", {len(fixed)} removed" * prune
        )
    )
    return 0
