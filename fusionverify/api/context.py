"""What the pytest plugin tells a running test. The plugin loads this file at start, so it imports next to nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


class Context:
    """`store` makes the cache folder, `overrides` come from the command line, and `runs` are for the summary."""

    def __init__(
        self, test: str, root: Path, store: Callable[[], Path | None], overrides: dict[str, Any]
    ) -> None:
        self.test, self.root, self.store, self.overrides = test, root, store, overrides
        self.runs: list[Any] = []


current: Context | None = None
