"""Whether a finding also shows through the entry point that a compiler's users call."""

import time
from functools import cache

from msgspec.structs import replace

from fusionverify.adapters.scripts import Script
from fusionverify.adapters.target import Target
from fusionverify.findings.finding import Evidence
from fusionverify.findings.repros import run_here, script_for
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

_LONGEST, _IDLE = 180.0, 120.0


@cache
def _worker(target: str) -> Worker[Script, bool | str]:
    """The first compilation in a process takes many times as long as the others."""
    return Worker(run_here, guarded=True, idle=_IDLE)


def tried_end_to_end(target: Target, found: Evidence, deadline: float) -> Evidence | None:
    """None for a crash that does not show there, which is more likely due to how we call the passes."""
    finding, name = found.finding, target.end_to_end
    script = name and script_for(found._replace(finding=replace(finding, end_to_end=True)))
    if not script:
        return found
    try:
        shows = _worker(target.name)(script, min(deadline - time.monotonic(), _LONGEST))
    except WorkerTimedOut:
        shows = True if finding.reason == "hang" and deadline > time.monotonic() else "the time ran out"
    except WorkerDied as death:
        shows = f"!the process {death}"
    if isinstance(shows, str) and shows.startswith("!") and finding.difference is None:
        shows = True
    if shows is False and finding.verdict == "crashed":
        return None
    if isinstance(shows, str):
        note, shows = f"whether it shows through {name} is not known: {shows.lstrip('!')}", False
    else:
        note = (
            f"it shows through {name} too"
            if shows
            else f"it does not show through {name}, only in the passes alone"
        )
    return found._replace(finding=replace(finding, end_to_end=shows, notes=(*finding.notes, note)))
