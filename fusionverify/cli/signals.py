"""SIGTERM, which is how CI stops a job, is taken as Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def _handled(handler: Any, *numbers: int) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old or signal.SIG_DFL)


def terminable() -> AbstractContextManager[None]:
    return _handled(signal.default_int_handler, signal.SIGTERM)


def uninterrupted() -> AbstractContextManager[None]:
    """CI sends both signals, one after the other, and the reports must still be written."""
    return _handled(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM)
