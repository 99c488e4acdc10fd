"""The folder that a run writes to, which never shows an earlier run's reports and keeps the user's own files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import exclusive, naming_errors, write_file

_REPORTS = {
    "summary.md": rb"\A\W*## fusionverify\s",
    "junit.xml": rb'<testsuites name="fusionverify"',
    "report.html": rb"<title>[^<]*fusionverify",
}
_RECORDS = dict.fromkeys(("run.json", "state.json"), rb'\A\W*"format": \d')


def check_ours(out: Path) -> None:
    for name, mark in (_REPORTS | _RECORDS).items():
        with naming_errors(out / name):
            if (out / name).is_file():
                with (out / name).open("rb") as file:
                    start = file.read(4096)
                if start and not re.search(mark, start):
                    raise UsageError(
                        f"{out / name}: was not written by fusionverify, and would be lost; choose another folder"
                    )


def withdraw_reports(out: Path) -> dict[Path, bytes]:
    """Remove them, and give what they held."""
    check_ours(out)
    with naming_errors(out):
        old = {path: path.read_bytes() for name in _REPORTS if (path := (out / name).resolve()).is_file()}
        for path in old:
            path.unlink(missing_ok=True)
    return old


@contextmanager
def claimed(out: Path | None) -> Iterator[None]:
    """Lock the folder and withdraw its reports. A command that is refused before it has begun puts them back."""
    if out is None:
        yield
        return

    def record() -> int | None:
        return (out / "run.json").stat().st_mtime_ns if (out / "run.json").exists() else None

    with naming_errors(out):
        is_new = not out.exists()
    with exclusive(out):
        old, stamp = withdraw_reports(out), record()
        try:
            yield
        except UsageError:
            for path, content in old.items() if record() == stamp else ():
                write_file(path, content)
            if is_new and [path.name for path in out.iterdir()] == [".lock"]:
                with suppress(OSError):
                    (out / ".lock").unlink()
                    out.rmdir()
            raise
