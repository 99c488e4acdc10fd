"""Finding folders."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from fusionverify.adapters.arrays import npz
from fusionverify.adapters.registry import adapter_of
from fusionverify.adapters.scripts import framed
from fusionverify.adapters.subject import file_of
from fusionverify.findings.bug_report import bug_report
from fusionverify.findings.finding import RECORD, Evidence, Finding, folder_name
from fusionverify.findings.guards.migration import migrated
from fusionverify.findings.paths import without_paths
from fusionverify.findings.repros import files_of, repro_of
from fusionverify.findings.titles import heading
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError, located
from fusionverify.ir.files import write_folder
from fusionverify.ir.scratch import UNFINISHED

NOT_DRAWN = "a part of this finding could not be shown"
_MOVED_FUNCTIONS: dict[str | None, str] = {
    "fusionverify.analysis:analyze": "fusionverify.linear.analyzer:analyze",
    "fusionverify.fusion.linear:fuse_linear": "fusionverify.linear.fusion:fuse_linear",
    "fusionverify.fusion.epilogue:fuse_reduction_epilogue": "fusionverify.epilogue:fuse_reduction_epilogue",
}
"""Our own functions as the findings of the first release name them, and where they are."""


def save_finding(root: Path, found: Evidence) -> Path:
    """What cannot be made of a finding is left out of its folder, and a note in its record says why."""
    finding = found.finding
    files: dict[str, str | bytes] = {}
    for describe in (_programs, _reports):
        try:
            files |= describe(found)
        except Exception as error:
            finding = replace(finding, notes=(*finding.notes, f"{NOT_DRAWN}: {located(error)}"))
    path = root / folder_name(finding.id)
    write_folder(path, files | {RECORD: storage.dumps(finding)})
    return path


def _programs(found: Evidence) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    for name, side in (("before", found.before), ("after", found.after)):
        if side is not None and (content := file_of(side)):
            files[name + adapter_of(side.form).suffix] = content
    if found.witness is not None:
        files["witness.npz"] = npz(found.witness)
    return files


def _reports(found: Evidence) -> dict[str, str | bytes]:
    finding, script = found.finding, repro_of(found)
    if script is None:
        return {"report.md": bug_report(finding)}
    repro = without_paths(framed(script, heading(finding)[0], finding.reason))
    return {"repro.py": repro, **files_of(script), "report.md": bug_report(finding, repro, script)}


def read_finding(folder: Path) -> Finding:
    stored: Finding = storage.read(folder / RECORD, Finding, migrated)
    return replace(
        stored,
        rewrite=_MOVED_FUNCTIONS.get(stored.rewrite, stored.rewrite),
        fusion=_MOVED_FUNCTIONS.get(stored.fusion, stored.fusion),
    )


def finding_folders(root: Path) -> list[Path]:
    """`root` itself if it is a finding, else the findings below it."""
    if not root.is_dir():
        raise UsageError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
    records = sorted(root.rglob(RECORD))
    return [path.parent for path in records if UNFINISHED not in str(path.relative_to(root))]


def stored_findings(root: Path) -> dict[Path, Finding]:
    """The findings in a cache or corpus. One that cannot be read is passed over: it will be found again."""
    found = {}
    for folder in finding_folders(root) if root.is_dir() else ():
        with suppress(UsageError):
            found[folder] = read_finding(folder)
    return found
