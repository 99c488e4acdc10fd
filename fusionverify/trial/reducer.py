"""The one reducer: greedy descent through smaller values, as in delta debugging and C-Reduce.

Invariant: every value that it gives was seen to hold, so a caller may stop at any point and keep the last.
It ends because each candidate is smaller than the value that it was made from, which is the caller's part.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def reductions(value: T, candidates: Callable[[T], Iterable[T]], holds: Callable[[T], bool]) -> Iterator[T]:
    """Ever smaller values, each the first candidate of the one before that holds."""
    while True:
        for candidate in candidates(value):
            if holds(candidate):
                value = candidate
                yield value
                break
        else:
            return


def minimise(value: T, candidates: Callable[[T], Iterable[T]], holds: Callable[[T], bool]) -> T:
    """A local minimum: none of its candidates holds."""
    for smaller in reductions(value, candidates, holds):
        value = smaller
    return value
