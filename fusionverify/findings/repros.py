"""From a finding to the script that shows it."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from fusionverify.adapters.arrays import npz
from fusionverify.adapters.registry import pass_runner, serializer, translator
from fusionverify.adapters.scripts import ARRAYS, Element, Failure, Script, tolerance
from fusionverify.findings.bugs import error_of
from fusionverify.findings.finding import Evidence
from fusionverify.ir.errors import one_line
from fusionverify.ir.graph import Graph
from fusionverify.ir.scratch import scratch_folder
from fusionverify.ir.steps import Scheduled
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

_LONGEST, _IDLE = 30.0, 5.0


def script_for(found: Evidence) -> Script | None:
    finding, before, after, witness = found
    if before is None or not finding.rewrite:
        return None
    form, seen = finding.form, finding.difference
    return pass_runner(form).script(
        Failure(
            serializer(form).thaw(before.frozen),
            finding.rewrite,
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
            if after and after.frozen and translator(form).has_checker
            else None,
            finding.fusion,
            form,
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


@cache
def _worker() -> Worker[Script, bool | str]:
    return Worker(run_here, guarded=True, idle=_IDLE)


def _symptom(script: Script, beside: Mapping[str, bytes]) -> str | None:
    """None unless it fails as a repro should."""
    try:
        shown = _worker()(script._replace(plainer=(), files={**script.files, **beside}), _LONGEST)
    except WorkerTimedOut:
        return None
    except WorkerDied:
        return "died"
    if isinstance(shown, str):
        return error_of(shown) if shown.startswith("!") else None
    return "assertion" if shown else None


def plainest(script: Script, beside: Mapping[str, bytes]) -> Script:
    """The first of its plainer versions that fails in the same way, with these further files beside it."""
    if not script.plainer:
        return script
    if (symptom := _symptom(script, beside)) is None:
        return script.plainer[-1]
    return next((each for each in script.plainer if _symptom(each, beside) == symptom), script)
