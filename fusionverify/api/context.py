"""What the pytest plugin tells a running test. The plugin loads this file at start, so it imports next to nothing."""

from pathlib import Path
from typing import Any


class Context:
    """`overrides` are settings from the command line, and `runs` collects results for the summary."""

    def __init__(self, test: str, root: Path, store: Path | None, overrides: dict[str, Any]) -> None:
        self.test, self.root, self.store, self.overrides = test, root, store, overrides
        self.runs: list[Any] = []


current: Context | None = None
