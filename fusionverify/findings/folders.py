"""Finding folders."""

from contextlib import suppress
from pathlib import Path

import msgspec

from fusionverify.adapters.arrays import npz
from fusionverify.adapters.registry import adapter_of, compiler
from fusionverify.adapters.repro import repro_script
from fusionverify.adapters.scripts import ARRAYS, Element, Failure, Script, framed, tolerance
from fusionverify.adapters.subject import file_of
from fusionverify.findings.bug_report import bug_report
from fusionverify.findings.finding import Evidence, Finding, folder_name
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import UNFINISHED, write_folder
from fusionverify.ir.graph import Graph
from fusionverify.ir.steps import Scheduled
from fusionverify.trial.sandbox import MEMORY

RECORD = "finding.json"


def _repro(finding: Finding, before: bytes, rewrite: str) -> str:
    difference, tool = finding.difference, compiler(finding.form)
    facts = {
        "id": finding.id,
        "verdict": finding.verdict,
        "reason": finding.reason,
        "element": difference and (difference.output, difference.position, difference.index),
        "bound": difference and difference.bound,
        "witness": [(t.name, t.dtype, t.shape, t.values) for t in finding.witness],
        "timeout": 60 if finding.reason == "hang" else 600,
        "memory": MEMORY,
        "fusion": finding.fusion,
        "tries": finding.tries,
        "earlier": [
            tool.write(tool.emit(each)) for each in finding.earlier if not isinstance(each, Scheduled)
        ],
        "step": msgspec.to_builtins(finding.program.steps[-1])
        if isinstance(finding.program, Scheduled)
        else None,
    }
    sources = ("builtin/audit_repro.py",) if finding.fusion else tool.repro_sources
    return repro_script(sources, b"\0" not in before, before, rewrite, facts)


def script_for(found: Evidence) -> Script | None:
    finding, before = found.finding, found.before
    if before is None or not finding.rewrite:
        return None
    tool, difference = compiler(finding.form), finding.difference
    element = (
        Element(
            difference.position,
            difference.index,
            tolerance(difference.before, difference.after, difference.bound),
        )
        if difference
        else None
    )
    return tool.script(
        Failure(
            tool.thaw(before.frozen),
            finding.rewrite,
            finding.verdict,
            finding.reason,
            found.witness or {},
            element,
            finding.passes,
            msgspec.to_builtins(finding.program.steps[-1])
            if isinstance(finding.program, Scheduled)
            else None,
            [tool.emit(each) for each in finding.earlier if not isinstance(each, Scheduled)],
            finding.tries,
            finding.end_to_end,
            _written(found),
        )
    )


def _written(found: Evidence) -> int | None:
    """The input in which the difference lies, if it does in one."""
    before, after = (side and side.program for side in (found.before, found.after))
    if not (found.finding.difference and isinstance(before, Graph) and isinstance(after, Graph)):
        return None
    at = found.finding.difference.position - len(before.outputs) + len(before.written)
    return sorted({*before.written_positions, *after.written_positions})[at] if at >= 0 else None


def save_finding(root: Path, found: Evidence) -> Path:
    finding, before, after, witness = found
    files: dict[str, str | bytes] = {}
    for name, side in (("before", before), ("after", after)):
        if side is not None and (content := file_of(side)):
            files[name + adapter_of(side.form).suffix] = content
    if witness is not None:
        files["witness.npz"] = npz(witness)
    if script := script_for(found):
        files["repro.py"] = framed(script, finding.id, finding.reason)
        files |= {ARRAYS: npz(dict(script.arrays))} if script.arrays else {}
    elif before is not None and finding.rewrite and compiler(finding.form).repro_sources:
        files["repro.py"] = _repro(finding, file_of(before), finding.rewrite)
    files["report.md"] = bug_report(finding, "repro.py" in files)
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
