"""`fusionverify report` and `fusionverify accept`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusionverify.cli.fuzz import show_run
from fusionverify.cli.options import Json
from fusionverify.cli.output import say

Folders = Annotated[list[Path], Argument(help="The output folders of runs, or finding folders.")]


def report(
    folders: Folders,
    out: Annotated[Path, Option(metavar="DIR", help="Where the merged findings and reports go.")],
    json: Json = False,
) -> int:
    """Merge runs or shards into one report, without duplicates. Exits 0 whatever they found."""
    from fusionverify.api.reporting import copy_findings, gather, write_reports
    from fusionverify.report.folder import claimed

    with claimed(out):
        run = gather(folders, apart_from=None if out.resolve() in map(Path.resolve, folders) else out)
        copy_findings(run, out)
        write_reports(run, out)
    show_run(run, {}, out, json)
    return 0


def accept(
    folders: Folders,
    baseline: Annotated[Path, Option(metavar="FILE", help="The baseline to create or extend.")],
    note: Annotated[str, Option(metavar="TEXT", help="The note of each added entry.")] = "",
    link: Annotated[str, Option(metavar="URL", help="The link of each added entry.")] = "",
    prune: Annotated[
        bool, Option("--prune", help="Also remove the entries that the runs list as fixed.")
    ] = False,
) -> int:
    """Take new and changed findings into a baseline."""
    from fusionverify.api.reporting import gather
    from fusionverify.findings.baseline import Baseline, updated
    from fusionverify.findings.folders import read_finding
    from fusionverify.findings.text import harmless
    from fusionverify.ir.files import write_file

    known, entries = Baseline(baseline if baseline.exists() else None).known, gather(folders).entries
    findings = [read_finding(Path(entry.path)) for entry in entries if entry.path]
    accepted = [
        finding for finding in findings if finding.id not in known or not known[finding.id].matches(finding)
    ]
    fixed = {entry.id for entry in entries if prune and entry.status == "fixed"}
    write_file(baseline, updated(baseline, accepted, fixed, note, link))
    say(harmless(f"{baseline}: {len(accepted)} accepted" + f", {len(fixed)} removed" * prune))
    return 0
