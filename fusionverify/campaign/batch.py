"""The unit of work that a lane gets, and what comes back."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from fusionverify.campaign.finding import Evidence, Finding

Cause: TypeAlias = tuple[str, ...]


def digest(value: object) -> int:
    """A number that depends on the value alone, not on the process or the seed."""
    return int.from_bytes(hashlib.blake2s(repr(value).encode(), digest_size=6).digest())


def cause_within(recipe: Iterable[tuple[str, Any]], known: Iterable[Cause]) -> Cause | None:
    names = {name for name, _ in recipe}
    return next((cause for cause in known if names.issuperset(cause)), None)


@dataclass(frozen=True)
class Batch:
    """`recipes`, findings to replay, or `draws` cases from `seed`. `seconds` is the time left in the run."""

    target: str
    number: int
    known: tuple[Cause, ...]
    recipes: tuple[Any, ...] = ()
    replays: tuple[Finding, ...] = ()
    draws: int = 0
    seed: int = 0
    favoured: tuple[str, ...] = ()
    seconds: float = float("inf")


class Tally(Struct):
    """Counts for one target. `traits` maps a trait, or a pair `a+b`, to [cases, cases that fired]."""

    cases: int = 0
    cpu_seconds: float = 0.0
    verdicts: dict[str, int] = {}
    repeats: int = 0
    native_runs: int = 0
    undecided: dict[str, int] = {}
    refusals: dict[str, int] = {}
    backend_faults: dict[str, str] = {}
    traits: dict[str, Annotated[list[int], Meta(min_length=2, max_length=2)]] = {}

    @property
    def fired(self) -> int:
        return self.cases - self.verdicts.get("declined", 0)

    @property
    def decided(self) -> int:
        return self.fired - self.verdicts.get("unknown", 0)

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.cpu_seconds += other.cpu_seconds
        self.repeats += other.repeats
        self.native_runs += other.native_runs
        self.verdicts = _added(self.verdicts, other.verdicts)
        self.undecided = _added(self.undecided, other.undecided)
        self.refusals = dict(list(_added(self.refusals, other.refusals).items())[:5])
        self.backend_faults = dict(list((self.backend_faults | other.backend_faults).items())[:20])
        for key, (cases, fired) in other.traits.items():
            self.reached(key, cases, fired)

    def reached(self, key: str, cases: int, fired: int) -> None:
        old = self.traits.get(key, (0, 0))
        self.traits[key] = [old[0] + cases, old[1] + fired]


def _added(a: Mapping[str, int], b: Mapping[str, int]) -> dict[str, int]:
    return dict((Counter(a) + Counter(b)).most_common(100))


@dataclass
class Harvest:
    tally: Tally = field(default_factory=Tally)
    found: list[Evidence] = field(default_factory=list)
    replayed: dict[str, str] = field(default_factory=dict)
