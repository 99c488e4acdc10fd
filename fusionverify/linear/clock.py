"""The time limit of a study."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fusionverify.judge.effort import OutOfTime

OUT_OF_TIME = "the time limit ran out"


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Raises `OutOfTime` at the deadline, in code that does not watch the clock and that is safe to abandon."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise OutOfTime
    if left > 10**6 or threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        raise OutOfTime

    handler, timer = signal.signal(signal.SIGALRM, ring), signal.getitimer(signal.ITIMER_REAL)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, left)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
