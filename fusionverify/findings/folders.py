"""Finding folders."""

from contextlib import suppress
from pathlib import Path

from fusionverify.adapters.arrays import npz
from fusionverify.adapters.registry import adapter_of
from fusionverify.adapters.scripts import framed
from fusionverify.adapters.subject import file_of
from fusionverify.findings.bug_report import bug_report
from fusionverify.findings.bugs import title
from fusionverify.findings.finding import Evidence, Finding, folder_name
from fusionverify.findings.repros import files_of, plainest, script_for
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import UNFINISHED, write_folder

RECORD = "finding.json"


def save_finding(root: Path, found: Evidence) -> Path:
    finding, before, after, witness = found
    files: dict[str, str | bytes] = {}
    for name, side in (("before", before), ("after", after)):
        if side is not None and (content := file_of(side)):
            files[name + adapter_of(side.form).suffix] = content
    if witness is not None:
        files["witness.npz"] = npz(witness)
    repro = None
    if script := script_for(found):
        script = plainest(script)
        repro = framed(script, title(finding), finding.reason)
        files |= {"repro.py": repro, **files_of(script)}
    files["report.md"] = bug_report(finding, repro, script)
    files[RECORD] = storage.dumps(finding)
    path = root / folder_name(finding.id)
    write_folder(path, files)
    return path


def read_finding(folder: Path) -> Finding:
    return storage.read(folder / RECORD, Finding)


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
