"""Writing the reports of a run, and gathering those of several."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace as replace_fields
from pathlib import Path

from msgspec.structs import replace

from fusionverify.adapters.sources import names_an_object, split_entry
from fusionverify.adapters.target import Target
from fusionverify.findings.baseline import Baseline
from fusionverify.findings.bugs import grouped
from fusionverify.findings.finding import Finding, evidence, folder_name
from fusionverify.findings.folders import finding_folders, read_finding
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.run import CheckedPair, Entry, Run, TargetRun, merged
from fusionverify.ir import storage
from fusionverify.ir.destinations import check_destination
from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import write_file, write_folder
from fusionverify.ir.graph import Graph
from fusionverify.ir.scratch import UNFINISHED
from fusionverify.ir.walk import fresh
from fusionverify.judge.verdict import Verdict
from fusionverify.linear import analyzer as analysis
from fusionverify.linear.cost import graph_cost
from fusionverify.linear.records import Study, Survey, study_of
from fusionverify.report.folder import check_ours
from fusionverify.report.model import Report, rendered
from fusionverify.trial.outcome import Outcome


def _chain_study(finding: Finding) -> Study | None:
    """None unless the program is a chain of known widths, which is what the charts can show."""
    if not isinstance(graph := finding.program, Graph):
        return None
    with suppress(Exception):  # The finding is shown without its charts.
        costs = dict.fromkeys(("before", "after"), graph_cost(graph, 1)._asdict())
        study = study_of(finding.id, graph, graph, analysis.analyze(graph), [], costs, 1, {}, [], True)
        if all(isinstance(width, int) for width in study.widths):
            return study
    return None


def _report_of(run: Run) -> tuple[Report, dict[str, str]]:
    """With what is wrong with each finding that cannot be read."""
    findings, repros, damaged = {}, {}, {}
    for entry in run.entries:
        try:
            if entry.path:
                findings[entry.id] = read_finding(Path(entry.path))
            if entry.path and (repro := Path(entry.path, "repro.py")).is_file():
                repros[entry.id] = storage.read_text(repro)
        except UsageError as error:
            damaged[entry.id] = str(error)
    studies = {key: study for key, finding in findings.items() if (study := _chain_study(finding))}
    return Report(run, findings, repros, studies), damaged


def write_reports(run: Run, out: Path, studies: Mapping[str, Study] | Survey | None = None) -> None:
    """The JSON, the HTML, the JUnit XML and the Markdown summary."""
    from fusionverify.report.html import render_html
    from fusionverify.report.junit import render_junit
    from fusionverify.report.summary import render_summary

    check_ours(out)
    report, damaged = _report_of(run)
    if isinstance(studies, Survey):
        report = replace_fields(report, studies={**report.studies, **studies.studies}, survey=studies)
    elif studies:
        report = replace_fields(report, studies={**report.studies, **studies})
    write_file(out / "run.json", storage.dumps(run, indent=None))
    for name, render in (
        ("report.html", render_html),
        ("junit.xml", render_junit),
        ("summary.md", render_summary),
    ):
        write_file(out / name, rendered(render, report.without(damaged)))


def record_check(
    recorder: Recorder,
    name: str,
    verdict: Verdict,
    shown: Outcome,
    target: Target,
    passes: tuple[str, ...] = (),
    sources: Sequence[str] = (),
) -> Finding | None:
    """Count one checked pair. If it failed, its finding is `shown`, which may be a smaller pair.

    `sources` are what the user gave for the two sides.
    """
    found = None
    recorder.pairs.append(CheckedPair(name, verdict.verdict, verdict.detail, verdict.notes, verdict.regions))
    if verdict.failed and shown.before:
        name = fresh(name, {finding.cause[0] for finding in recorder.findings.values()})
        target = replace_fields(target, form=target.form or shown.before.form)
        found = evidence(target, shown.before, shown, {name: True}, "checked", passes)
        if sources and all(map(names_an_object, sources)):
            old, new = (f"{path.resolve()}:{entry}" for path, entry in map(split_entry, sources))
            found = found._replace(finding=replace(found.finding, before_source=old, after_source=new))
    recorder.record(target.name, verdict, found)
    return found and found.finding


def _run_in(folder: Path) -> Run:
    """Findings are looked for beside the record, since the folder may have come from another machine."""
    run: Run = storage.read(folder / "run.json", Run)
    for target in run.targets:
        places = [folder / "findings" / folder_name(entry.id) for entry in target.findings]
        target.findings = [
            replace(e, path=str(p) if e.path and p.is_dir() and not p.is_symlink() else None)
            for e, p in zip(target.findings, places, strict=True)
        ]
    return run


def gather(roots: Sequence[Path], apart_from: Path | None = None) -> tuple[Run, list[UsageError]]:
    """All runs below these folders as one, with any findings that belong to no run.

    A finding that cannot be read is in no bug, and its error comes second.
    """
    errors: list[UsageError] = []

    def read(places: Iterable[Path]) -> Iterator[tuple[Finding, Path]]:
        for place in places:
            try:
                yield read_finding(place), place
            except UsageError as error:
                errors.append(error)

    folders = {folder.resolve(): folder for root in roots for folder in finding_folders(root)}
    records = (
        path for root in roots for path in sorted(root.rglob("run.json")) if UNFINISHED not in str(path)
    )
    homes = {path.parent.resolve(): path.parent for path in records}
    earlier = apart_from and apart_from.resolve()
    runs = [_run_in(home) for resolved, home in homes.items() if resolved != earlier]
    loose = (folder for resolved, folder in folders.items() if resolved.parent.parent not in homes)
    for finding, folder in read(loose):
        target = TargetRun(name=finding.target, findings=[Entry.of(finding, folder)])
        runs.append(Run(versions=finding.versions, targets=[target]))
    if not runs and errors:
        raise errors[0]
    if not runs:
        raise UsageError(f"no run.json and no finding.json in {', '.join(map(str, roots))}")
    run = merged(runs)
    run.bugs = grouped(finding for finding, _ in read(Path(e.path) for e in run.entries if e.path))
    return run, errors


def write_index(run: Run, out: Path, baseline: Baseline) -> None:
    """The folder that shows each bug best, and a table of them."""
    from fusionverify.report.summary import render_index

    check_destination(out / "README.md")
    firsts = {bug.findings[0] for bug in run.bugs}
    for target in run.targets:
        for position, entry in enumerate(target.findings):
            whole = (
                baseline.bug_of(read_finding(Path(entry.path))) if entry.id in firsts and entry.path else None
            )
            links = (each.link for each in (baseline.known.get(entry.id), whole, entry) if each and each.link)
            target.findings[position] = replace(entry, link=next(links, ""))
    copy_findings(run, out, firsts)
    write_file(out / "README.md", render_index(run))


def copy_findings(run: Run, out: Path, only: Collection[str] | None = None) -> None:
    """Bring every finding's folder below `out`, and point the run at the copies."""
    for target in run.targets:
        for position, entry in enumerate(target.findings):
            if entry.path and (only is None or entry.id in only):
                files = (
                    path for path in Path(entry.path).iterdir() if path.is_file() and not path.is_symlink()
                )
                copy = out / "findings" / folder_name(entry.id)
                write_folder(copy, {path.name: storage.read_bytes(path) for path in files})
                target.findings[position] = replace(entry, path=str(copy))
