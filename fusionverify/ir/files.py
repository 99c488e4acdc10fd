"""Writing files and folders so that a crash leaves the old content or the new, never a part."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fusionverify.ir.destinations import check_destination, naming_errors
from fusionverify.ir.errors import UsageError
from fusionverify.ir.scratch import UNFINISHED, scratch_folder


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    with naming_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as scratch:
            yield scratch


def _write(path: Path, content: str | bytes) -> None:
    with path.open("wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def write_file(path: Path, content: str | bytes) -> None:
    """It writes through a symbolic link, and the file keeps its permissions."""
    check_destination(path)
    real = Path(os.path.realpath(path)) if os.path.islink(path) else path
    with _scratch(real) as scratch:
        _write(scratch / "new", content)
        if real.is_file():
            shutil.copymode(real, scratch / "new")
        (scratch / "new").replace(real)


def write_folder(path: Path, files: Mapping[str, str | bytes]) -> None:
    check_destination(path)
    with _scratch(path) as scratch:
        (scratch / "new").mkdir()
        for name, content in files.items():
            # Under its own name, an unfinished finding.json would look like a finding.
            _write(scratch / "part", content)
            (scratch / "part").rename(scratch / "new" / name)
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system frees the lock if this process is killed."""
    with naming_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise UsageError(f"{folder}: another run is using this folder") from None
        for leftover in (*folder.glob(f"{UNFINISHED}*"), *folder.glob(f"findings/{UNFINISHED}*")):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
