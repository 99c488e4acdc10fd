"""Whether a command may write a path."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fusionverify.ir.errors import UsageError

_RECORD = rb'\A\W*"format": \d'
# The user names only the folder of these files. Each begins in a way that tells ours from theirs.
_MARKS = {
    "summary.md": rb"\A\W*## fusionverify\s",
    "junit.xml": rb'<testsuites name="fusionverify"',
    "report.html": rb"<title>[^<]*fusionverify",
    "README.md": rb"\A\W*# Bugs\s+\d+ bugs?, the most harmful first",
    "run.json": _RECORD,
    "state.json": _RECORD,
    "explored.json": _RECORD,
}


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def check_destination(path: Path, reads: Iterable[Path] = ()) -> None:
    """Refuse a path whose replacement would lose an input, or a file that the user did not name.

    `reads` are the inputs of the command. A folder among them stands for the files in it.
    """
    with naming_errors(path):
        if not path.exists():
            return
        for read in reads:
            if read.exists() and _would_replace(path, read):
                raise UsageError(
                    f"{path}: is the input too, or a part of it, which would be lost; choose another name"
                )
        if not _is_ours(path):
            raise UsageError(
                f"{path}: was not written by fusionverify, and would be lost; choose another folder"
            )


def _would_replace(path: Path, read: Path) -> bool:
    """Files are compared by identity, which sees through symbolic and hard links."""
    if path.is_dir():
        places = (read.absolute(), *read.absolute().parents, *read.resolve().parents)
        return any(map(path.samefile, places))
    if read.is_dir():
        return any(part.is_file() and path.samefile(part) for part in read.rglob("*"))
    return path.samefile(read)


def _is_ours(path: Path) -> bool:
    if path.is_dir():
        is_finding = path.parent.name == "findings"
        return not is_finding or (path / "finding.json").is_file() or not any(path.iterdir())
    if path.name not in _MARKS or not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or bool(re.search(_MARKS[path.name], start))
