"""Which of a tool's passes a failure comes from."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache


def guilty(passes: Sequence[str], passes_without: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """A few passes that must all be switched off for the case to pass. Empty if no choice helps.

    Switching off a pass that only prepares the ground for the guilty one helps too. That one runs
    earlier, so the search keeps as many of the early passes as it can.
    """
    helps, found, suspects = cache(passes_without), tuple[str, ...](), tuple(passes)
    if not suspects or not helps(suspects):
        return ()
    while not (found and helps(found)):
        if not suspects:
            return ()
        # Switching off all from `first` on helps, and all after it does not.
        first = bisect_left(range(1, len(suspects)), True, key=lambda at: not helps(found + suspects[at:]))
        found, suspects = (*found, suspects[first]), suspects[first + 1 :]
    return found
