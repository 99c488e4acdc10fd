"""The child process in which Z3 runs."""

import importlib
from typing import Any

from fusionverify.checks.effort import Effort
from fusionverify.workers import Worker, WorkerDied

# Queries are limited by Z3's own count of work, so that answers do not depend on the machine's load.
# These seconds are for the non-linear problems on which it ignores that count.
_PATIENCE = {False: 1.5, True: 5.0}


def _answer(request: tuple[str, str, tuple[Any, ...]]) -> Any:
    module, function, args = request
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(*args)


_worker = Worker(_answer, memory=2**31)


def ask(module: str, function: str, *args: Any, effort: Effort) -> Any:
    """Call a function of this package in the child. None if it does not answer."""
    try:
        return _worker((module, function, args), min(_PATIENCE[effort.thorough], effort.remaining()))
    except (WorkerDied, MemoryError):
        return None
