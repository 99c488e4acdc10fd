"""Acting on a compiler once someone else has imported it, since importing it ourselves can take seconds."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock


@contextmanager
def once_imported(module: str, start: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Be inside `start()` from the moment that `module` is imported.

    It begins only when the outermost import has ended, so it never meets a module that is half made. A
    finder on `sys.meta_path` cannot tell that moment, and every kind of import passes through this function.
    """
    machinery: Any = importlib._bootstrap
    load, thread, is_waiting = machinery._find_and_load, threading.local(), True

    def watched_load(*args: Any) -> Any:
        __tracebackhide__ = True
        nonlocal is_waiting
        depth = getattr(thread, "depth", 0)
        thread.depth = depth + 1
        try:
            loaded = load(*args)
        finally:
            thread.depth = depth
        if is_waiting and not depth and module in sys.modules:
            is_waiting = False
            stack.enter_context(start())
        return loaded

    with ExitStack() as stack:
        if module in sys.modules:
            stack.enter_context(start())
        else:
            stack.enter_context(mock.patch.object(machinery, "_find_and_load", watched_load))
        yield
