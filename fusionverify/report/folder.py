"""The folder that a run writes to, which never shows an earlier run's reports and keeps the user's own files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusionverify.ir.destinations import check_destination, naming_errors
from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import exclusive, write_file

_REPORTS = ("summary.md", "junit.xml", "report.html")
_RECORDS = ("run.json", "state.json")


def check_ours(out: Path) -> None:
    """Refuse the folder before anything in it has changed."""
    for name in (*_REPORTS, *_RECORDS):
        check_destination(out / name)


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
