"""What a child that has not answered is doing. Without /proc, nothing is known."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Activity(NamedTuple):
    """The seconds for which its main thread has run, and has waited for a core, and whether it sleeps on a lock."""

    ran: float = 0.0
    queued: float = 0.0
    on_lock: bool = False


def activity(pid: int | None) -> Activity:
    with suppress(OSError, ValueError):
        ran, queued, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
        return Activity(int(ran) / 1e9, int(queued) / 1e9, "futex" in Path(f"/proc/{pid}/wchan").read_text())
    return Activity()
