"""The unit of work that a lane gets, and what comes back."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import strategy_of
from fusionverify.findings.finding import Evidence, Finding
from fusionverify.findings.run import Tally
from fusionverify.strategies.space import Space, check_names, space_of
from fusionverify.trial.outcome import Limits

Cause: TypeAlias = tuple[str, ...]


def digest(value: object) -> int:
    """A number that depends on the value alone, not on the process or the seed."""
    return int.from_bytes(hashlib.blake2s(repr(value).encode(), digest_size=6).digest())


def cause_within(recipe: Iterable[tuple[str, Any]], known: Iterable[Cause]) -> Cause | None:
    names = {name for name, _ in recipe}
    return next((cause for cause in known if names.issuperset(cause)), None)


@dataclass(frozen=True)
class Batch:
    """`recipes`, findings to replay, or `draws` cases from `seed`. `seconds` is the time left in the run.

    `familiar` are the kinds of result that have been run natively.
    """

    target: str
    number: int
    known: tuple[Cause, ...]
    recipes: tuple[Any, ...] = ()
    replays: tuple[Finding, ...] = ()
    draws: int = 0
    seed: int = 0
    favoured: tuple[str, ...] = ()
    seconds: float = float("inf")
    familiar: frozenset[int] = frozenset()


@dataclass
class Harvest:
    """A batch that the end of the run has `cut` short is not done. `versions` are those of the machine that ran it."""

    tally: Tally = field(default_factory=Tally)
    found: list[Evidence] = field(default_factory=list)
    replayed: dict[str, str] = field(default_factory=dict)
    familiar: list[int] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    cut: bool = False


@dataclass(frozen=True)
class Job:
    """`examples` counts the cases of each target. `shard` is (which, of how many), from 1."""

    targets: tuple[Target, ...]
    seed: int
    examples: int | None = None
    seconds: float | None = None
    only: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    shard: tuple[int, int] = (1, 1)
    limits: Limits = field(default_factory=Limits)

    def source(self, target: Target) -> tuple[Any, Space | None]:
        """The target's strategy, and its space of traits if it has one."""
        strategy = strategy_of(target)
        space = space_of(strategy)
        return strategy, space and space.narrowed(self.only, self.without)

    def check(self) -> None:
        spaces = [space_of(strategy_of(target)) for target in self.targets]
        check_names(
            (*(self.only or ()), *self.without), (t for space in spaces if space for t in space.known)
        )

    def owns(self, case: object) -> bool:
        """Every case belongs to exactly one shard."""
        return self.shard[1] == 1 or digest(("shard", case)) % self.shard[1] == self.shard[0] - 1
