"""The unit of work that a lane gets, and what comes back."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from fusionverify.adapters.target import Target
from fusionverify.campaign.source import Source
from fusionverify.findings.finding import Evidence, Finding
from fusionverify.findings.run import Tally
from fusionverify.findings.titles import error_of
from fusionverify.ir.reasons import Reason
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits import is_edit
from fusionverify.strategies.space import check_names
from fusionverify.trial.outcome import Limits

Cause: TypeAlias = tuple[str, ...]
COSTLY = ("hang", "memory")
"""Failures that take a whole limit each time, and so are not tried more often than they must be."""


def digest(value: object) -> int:
    """A number that depends on the value alone, not on the process or the seed."""
    return int.from_bytes(hashlib.blake2s(repr(value).encode(), digest_size=6).digest())


def cause_within(recipe: Iterable[tuple[str, Any]], known: Iterable[Cause]) -> Cause | None:
    names = {name for name, _ in recipe}
    return next((cause for cause in known if names.issuperset(cause)), None)


class FailureMode(NamedTuple):
    """How a cause fails. With its `passes` switched off, it does not."""

    kind: str
    passes: tuple[str, ...] = ()


def kind_of_failure(verdict: Verdict | Finding) -> str:
    """Two failures of different kinds are taken for two faults."""
    if verdict.reason == Reason.EXCEPTION:
        return f"exception: {error_of(verdict.detail)}"
    return "wrong" if verdict.verdict == "refuted" else str(verdict.reason)


@dataclass(frozen=True)
class Batch:
    """`recipes`, findings to replay, or `draws` cases from `seed`. `seconds` is the time left in the run.

    `familiar` are the kinds of result that have been run natively, and `fired` the passes that have been seen to.
    With `near`, the draws are edits of that example, and mostly not the `dull` ones, on which alone nothing fired.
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
    failure_modes: Mapping[Cause, FailureMode] = field(default_factory=dict)
    fired: frozenset[str] = frozenset()
    near: str | None = None
    dull: frozenset[int] = frozenset()


@dataclass
class BatchResult:
    """A batch that the end of the run has `cut` short is not done. `versions` are those of the machine that ran it.

    `singles` says what became of each recipe of at most one trait, by its digest. `invalid` recipes gave no case.
    """

    tally: Tally = field(default_factory=Tally)
    found: list[Evidence] = field(default_factory=list)
    replayed: dict[str, str] = field(default_factory=dict)
    familiar: list[int] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    singles: dict[int, int] = field(default_factory=dict)
    invalid: int = 0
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

    def source(self, target: Target) -> Source:
        return Source(target, self.only, self.without)

    def check(self) -> None:
        names = (name for name in (*(self.only or ()), *self.without) if not is_edit(name))
        check_names(names, [trait for target in self.targets for trait in Source(target).known])

    def owns(self, case: object) -> bool:
        """Every case belongs to exactly one shard."""
        return self.shard[1] == 1 or digest(("shard", case)) % self.shard[1] == self.shard[0] - 1
