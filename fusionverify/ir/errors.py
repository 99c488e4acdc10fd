"""The errors that every layer shares."""

import traceback
from pathlib import Path

from fusionverify.ir.reasons import Reason


class UsageError(ValueError):
    """A bad argument, flag or input file. The message names the cause."""


class Declined(Exception):
    """Raised by a rewrite that refuses a program."""


class Unsupported(Exception):
    """The program uses something that is not modelled, so nothing may be proved about it."""


class Malformed(Exception):
    """The program has a defect that makes it meaningless."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def one_line(error: BaseException) -> str:
    """The type of an exception and the start of its message."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:300]}" if message else type(error).__name__


def located(error: BaseException) -> str:
    """`one_line`, with where it was raised. An error from a worker has been through here already."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames or (type(error) is RuntimeError and hasattr(error, "__notes__")):
        return str(error)
    return f"{one_line(error)} (in {frames[-1].name}, {Path(frames[-1].filename).name}:{frames[-1].lineno})"
