"""What a run is asked to do."""

from dataclasses import dataclass, field
from typing import Any

from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import digest
from fusionverify.campaign.examine import Limits
from fusionverify.campaign.targets import strategy_of
from fusionverify.strategies.space import Space, check_names, space_of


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
