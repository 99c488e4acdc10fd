"""Open sizes that a graph's operators can compute with and branch on, as they do with numbers.

A run follows one setting of the sizes, and notes each comparison that it relies on. Where another setting would
compare otherwise, that one waits for a run of its own. Together the runs cover every setting.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from fusionverify.ir.errors import Unsupported
from fusionverify.judge.rungs.indexed.indices import IndexSpace, Position, cofactor, named, opposite

LARGEST_SIZE = 2**31 - 1


class SizeBranch(NamedTuple):
    """The settings at which the `zeros` are 0 and the `conditions` hold, of which `witness` is one."""

    zeros: tuple[Position, ...]
    conditions: tuple[Position, ...]
    witness: Mapping[str, int]


class StartOver(Exception):
    """Two sizes have turned out to be equal, so the run begins again with one name for both."""


def first_branches(usual: Mapping[str, int]) -> Iterator[SizeBranch]:
    """Each size is 0 or it is not."""
    for count in range(len(usual) + 1):
        for empty in itertools.combinations(usual, count):
            yield SizeBranch(tuple(map(named, empty)), (), {**usual, **dict.fromkeys(empty, 0)})


class SizePath:
    """One run. `values` gives each size in terms of those that are left open. Other branches go to `waiting`."""

    def __init__(self, branch: SizeBranch, waiting: list[SizeBranch], space: IndexSpace) -> None:
        self.branch, self._waiting, self.space = branch, waiting, space
        self.values: dict[str, Position] = {name: named(name) for name in branch.witness}
        facts = list(branch.conditions)
        for zero in (space.put(each, self.values, None) for each in branch.zeros):
            if (name := self._solvable(zero)) is None:
                facts += [zero, -zero]
                continue
            value = named(name) - zero * cofactor(zero, name)
            facts += [value - 1] * (branch.witness[name] > 0)
            self.values = {each: space.put(old, {name: value}, None) for each, old in self.values.items()}
        self.open = [name for name, value in self.values.items() if value == named(name)]
        limits = [LARGEST_SIZE - named(name) for name in self.open]
        known = (space.put(each, self.values, None) for each in (*facts, *limits))
        space.facts = [each for each in known if not isinstance(each, int)]

    def _solvable(self, zero: Position) -> str | None:
        for name in reversed(self.values):
            if cofactor(zero, name) in (1, -1) and name not in self.space.names(
                zero - named(name) * cofactor(zero, name)
            ):
                return name
        return None

    def size(self, value: Position) -> Any:
        return value if isinstance(value, int) else OpenSize(value, self)

    def _at_witness(self, value: Position) -> int:
        return int(self.space.put(value, self.branch.witness, None))

    def _least_setting(self, conditions: Sequence[Position]) -> dict[str, int] | None:
        """Sizes of 1 hide many a fault, so they come second."""
        space, whole = self.space, sum(map(named, self.open))
        if (found := space.example([*conditions, whole])) is None:
            raise Unsupported("this condition on the sizes")
        if not isinstance(found, dict):
            return None
        small = (
            [*(named(name) - 2 for name in self.open), 4 * len(self.open) - whole],
            *([2**k - whole] for k in range(3, 31, 2)),
        )
        nearer = (space.example([*conditions, *each]) for each in small)
        found = next((each for each in nearer if isinstance(each, dict)), found)
        return {name: int(space.put(value, found, None)) for name, value in self.values.items()}

    def _fork(self, zeros: tuple[Position, ...], conditions: tuple[Position, ...]) -> None:
        if (witness := self._least_setting([*zeros, *map(operator.neg, zeros), *conditions])) is not None:
            self._waiting.append(
                SizeBranch(self.branch.zeros + zeros, self.branch.conditions + conditions, witness)
            )

    def _assume(self, condition: Position) -> None:
        self.branch = self.branch._replace(conditions=(*self.branch.conditions, condition))
        self.space.facts.append(condition)

    def is_at_least_zero(self, value: Position) -> bool:
        is_so = self._at_witness(value) >= 0
        if not self.space.holds(condition := value if is_so else opposite(value)):
            self._fork((), (opposite(condition),))
            self._assume(condition)
        return is_so

    def is_zero(self, value: Position) -> bool:
        if isinstance(value, int):
            return value == 0
        if (at := self._at_witness(value)) != 0:
            if not self.space.holds(condition := value - 1 if at > 0 else -value - 1):
                self._fork((value,), ())
                self._fork((), (-value - 1 if at > 0 else value - 1,))
                self._assume(condition)
            return False
        if self._solvable(value) is None and self.space.holds(value) and self.space.holds(-value):
            return True
        self._fork((), (value - 1,))
        self._fork((), (-value - 1,))
        self._waiting.append(self.branch._replace(zeros=(*self.branch.zeros, value)))
        raise StartOver


def position(size: object) -> Position:
    if isinstance(size, OpenSize):
        return size.value
    if not isinstance(size, Integral):
        raise Unsupported(f"this use of the size {size}")
    return int(size)


def _arithmetic(compute: Callable[[SizePath, Position, Position], Any]) -> tuple[Any, Any]:
    def forward(own: OpenSize, other: object) -> Any:
        return own.path.size(compute(own.path, own.value, position(other)))

    def backward(own: OpenSize, other: object) -> Any:
        return own.path.size(compute(own.path, position(other), own.value))

    return forward, backward


class OpenSize:
    """Whatever needs its number, such as a `range` or a hash, raises an error, which stops the proof."""

    def __init__(self, value: Position, path: SizePath) -> None:
        self.value, self.path = value, path

    __add__, __radd__ = _arithmetic(lambda path, a, b: a + b)
    __sub__, __rsub__ = _arithmetic(lambda path, a, b: a - b)
    __mul__, __rmul__ = _arithmetic(lambda path, a, b: a * b)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda path, a, b: path.space.quotient(a, b))
    __mod__, __rmod__ = _arithmetic(lambda path, a, b: a - path.space.quotient(a, b) * b)
    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return str(self.value)

    def __index__(self) -> int:
        raise Unsupported(f"this use of the size {self}")

    def __neg__(self) -> OpenSize:
        return OpenSize(-self.value, self.path)

    def __bool__(self) -> bool:
        return not self.path.is_zero(self.value)

    def __eq__(self, other: object) -> bool:
        return not isinstance(other, str | None) and self.path.is_zero(self.value - position(other))

    def __ge__(self, other: object) -> bool:
        return self.path.is_at_least_zero(self.value - position(other))

    def __le__(self, other: object) -> bool:
        return self.path.is_at_least_zero(position(other) - self.value)

    def __lt__(self, other: object) -> bool:
        return not self >= other

    def __gt__(self, other: object) -> bool:
        return not self <= other
