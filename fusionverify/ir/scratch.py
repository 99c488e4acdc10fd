"""Temporary folders that go away even if this process is killed."""

import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".unfinished-"
SWEEPER = "fusionverify-sweeper"
# Reading ends when the last process that holds the pipe has gone, which includes our forked children.
_SWEEP = 'trap "" HUP INT TERM; read -r _; command -p rm -rf -- "$1"'


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """A new private folder, in the system's temporary folder by default.

    Nothing can be done at our own SIGKILL, so a small process in a session of its own waits to remove it.
    """
    folder = Path(within or tempfile.gettempdir()).absolute() / f"{UNFINISHED}{secrets.token_hex(8)}"
    with subprocess.Popen(
        ["/bin/sh", "-c", _SWEEP, SWEEPER, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as sweeper:
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            sweeper.kill()
