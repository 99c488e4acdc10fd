"""From a finding to the script that shows it."""

import re
import shutil
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fusionverify.adapters.arrays import npz
from fusionverify.adapters.registry import pass_runner, serializer, translator
from fusionverify.adapters.scripts import ARRAYS, Element, Failure, Script, tolerance
from fusionverify.findings.finding import RECORD, Evidence, Finding
from fusionverify.findings.titles import error_of
from fusionverify.ir import storage
from fusionverify.ir.errors import one_line
from fusionverify.ir.graph import Graph
from fusionverify.ir.scratch import scratch_folder
from fusionverify.ir.steps import Scheduled
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

_LONGEST, _UNSHOWN, _CANNOT_RUN = 30.0, "", "?"
_is_nested = False


def script_for(found: Evidence) -> Script | None:
    finding, before, after, witness, _ = found
    form, seen = finding.form, finding.difference
    sources = tuple(filter(None, (finding.before_source, finding.after_source)))
    if before is None or not (
        finding.rewrite or (sources and after and after.form == form and pass_runner(form).scripts_pairs)
    ):
        return None
    return pass_runner(form).script(
        Failure(
            serializer(form).thaw(before.frozen),
            finding.rewrite or "",
            finding.verdict,
            finding.reason,
            witness or {},
            Element(seen.position, seen.index, tolerance(seen.before, seen.after, seen.bound))
            if seen
            else None,
            finding.passes,
            msgspec.to_builtins(finding.program.steps[-1])
            if isinstance(finding.program, Scheduled)
            else None,
            [translator(form).emit(each) for each in finding.earlier if not isinstance(each, Scheduled)],
            finding.tries,
            finding.end_to_end,
            _written(found),
            serializer(form).thaw(after.frozen)
            if after and after.frozen and (sources or translator(form).has_checker)
            else None,
            finding.fusion,
            form,
            sources,
        )
    )


def _written(found: Evidence) -> int | None:
    """The input in which the difference lies, if it does in one."""
    before, after = (side and side.program for side in (found.before, found.after))
    if not (found.finding.difference and isinstance(before, Graph) and isinstance(after, Graph)):
        return None
    at = found.finding.difference.position - len(before.outputs) + len(before.written)
    return sorted({*before.written_positions, *after.written_positions})[at] if at >= 0 else None


def files_of(script: Script) -> dict[str, bytes]:
    """What must lie beside it."""
    return {**script.files, **({ARRAYS: npz(dict(script.arrays))} if script.arrays else {})}


def run_here(script: Script) -> bool | str:
    """Whether an assertion of its trial fails, or else its error, which starts with `!` if it is the trial's."""
    with scratch_folder() as folder:
        for name, content in files_of(script).items():
            Path(folder, name).write_bytes(content)
        names = {"__file__": str(Path(folder, "repro.py")), "__name__": "repro"}
        try:
            exec("\n".join(["import os, sys", *script.imports, script.setup, script.fresh]), names)
        except Exception as error:
            return one_line(error)
        try:
            exec(script.trial, names)
        except AssertionError:
            return True
        except Exception as error:
            return f"!{one_line(error)}"
    return False


def _run_alone(script: Script) -> bool | str:
    """A repro may import a script of the user's that starts another search."""
    global _is_nested
    _is_nested = True
    return run_here(script)


def _symptom(script: Script, beside: Mapping[str, bytes]) -> str:
    """How it fails, in a process of its own in which the rewrite has never been called."""
    try:
        with Worker(_run_alone, guarded=True) as worker:
            shown = worker(script._replace(plainer=(), files={**script.files, **beside}), _LONGEST)
    except WorkerTimedOut:
        raise
    except WorkerDied:
        return "died"
    if isinstance(shown, str):
        return error_of(shown) or "error" if shown.startswith("!") else _CANNOT_RUN
    return "assertion" if shown else _UNSHOWN


def _versions(script: Script) -> list[Script]:
    return [*script.plainer, script]


def plainest(script: Script, finding: Finding) -> tuple[int | None, bool]:
    """Which of its versions is the plainest that shows the fault, and whether it could run at all."""
    beside = {RECORD: storage.dumps(finding).encode()}
    error = re.search(r"raised (\w+)", finding.detail)
    expected = "assertion" if finding.verdict != "crashed" else error[1] if error else "died"
    fullest = cache(partial(_symptom, script, beside))
    for at, each in enumerate(_versions(script)):
        symptom = fullest() if each is script else _symptom(each, beside)
        # Where it fails otherwise than the finding says, the fullest version shows how it must.
        if symptom not in (_UNSHOWN, _CANNOT_RUN) and (
            expected in symptom or fullest() in (symptom, _UNSHOWN, _CANNOT_RUN)
        ):
            return at, True
    return None, fullest() != _CANNOT_RUN


def with_repro_run(found: Evidence) -> Evidence:
    """With the version of its repro that shows the fault, or with the fact that none does.

    A hang or a lack of memory takes a whole limit to show, and has recurred in a fresh process already.
    """
    finding = found.finding
    if found.version is not None or finding.end_to_end or finding.reason in ("hang", "memory") or _is_nested:
        return found
    try:
        if (script := script_for(found)) is None:
            return found
        is_possible = not script.needs or shutil.which(script.needs)
        version, has_run = plainest(script, finding) if is_possible else (None, None)
    except Exception:  # A full disk or a slow machine says nothing of the finding.
        version, has_run = None, None
    if version is not None:
        return found._replace(version=version, finding=replace(finding, has_repro=True))
    # What a user's file imports may be missing only here.
    if has_run is None or not (has_run or str(finding.rewrite).startswith("fusionverify.")):
        note = "its repro.py could not be run when it was found"
        return found._replace(version=-1, finding=replace(finding, notes=(*finding.notes, note)))
    return found._replace(version=-1, finding=replace(finding, has_repro=False))


def repro_of(found: Evidence) -> Script | None:
    script = None if found.finding.has_repro is False else script_for(found)
    return script and _versions(script)[-1 if found.version is None else found.version]
