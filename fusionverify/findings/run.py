"""The data model of a run, from which the JSON and every other report are made."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from fusionverify.findings.bugs import Bug
from fusionverify.findings.finding import Finding
from fusionverify.ir.reasons import Reason
from fusionverify.judge.verdict import Name, RegionVerdict, Verdict

Status: TypeAlias = Literal["new", "known", "changed", "fixed"]
_URGENCY = ("new", "changed", "known", "fixed")


class Tally(Struct):
    """Counts for one target. `traits` maps a trait, or a pair `a+b`, to [cases, cases that fired].

    `idle_examples` are those of the user on which the target did not fire.
    """

    cases: int = 0
    cpu_seconds: float = 0.0
    verdicts: dict[str, int] = {}
    repeats: int = 0
    native_runs: int = 0
    undecided: dict[str, int] = {}
    refusals: dict[str, int] = {}
    backend_faults: dict[str, str] = {}
    traits: dict[str, Annotated[list[int], Meta(min_length=2, max_length=2)]] = {}
    fired_passes: list[str] = []
    idle_examples: list[str] = []

    @property
    def fired(self) -> int:
        return self.cases - self.verdicts.get("declined", 0)

    @property
    def decided(self) -> int:
        return self.fired - self.verdicts.get("unknown", 0)

    def count(self, verdict: Verdict, traits: Sequence[str] = ()) -> None:
        self.cases += 1
        self.verdicts[verdict.verdict] = self.verdicts.get(verdict.verdict, 0) + 1
        if verdict.reason == Reason.REFUSED and (verdict.detail in self.refusals or len(self.refusals) < 3):
            self.refusals[verdict.detail] = self.refusals.get(verdict.detail, 0) + 1
        if verdict.verdict == "unknown":
            self.undecided[verdict.detail] = self.undecided.get(verdict.detail, 0) + 1
        for key in (*traits, *map("+".join, itertools.combinations(traits, 2))):
            self.reached(key, 1, verdict.verdict != "declined")

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.cpu_seconds += other.cpu_seconds
        self.repeats += other.repeats
        self.native_runs += other.native_runs
        self.fired_passes = sorted({*self.fired_passes, *other.fired_passes})
        self.idle_examples = sorted({*self.idle_examples, *other.idle_examples})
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


class Entry(Struct, frozen=True):
    """A finding as a run lists it. `path` is its folder."""

    id: str
    verdict: Name
    cause: tuple[str, ...]
    path: str | None
    status: Status = "new"
    detail: str = ""
    note: str = ""
    link: str = ""

    @staticmethod
    def of(finding: Finding, path: object) -> "Entry":
        return Entry(
            finding.id,
            finding.verdict,
            finding.cause,
            None if path is None else str(path),
            detail=finding.detail,
        )


class TargetRun(Tally, kw_only=True):
    name: str
    swept: bool = False
    all_traits: list[str] = []
    all_passes: list[str] = []
    findings: list[Entry] = []

    @property
    def idle_passes(self) -> list[str]:
        return [name for name in self.all_passes if name not in self.fired_passes]

    @property
    def shows_nothing(self) -> bool:
        return self.decided == 0 and not any(entry.status != "fixed" for entry in self.findings)

    @property
    def is_mostly_undecided(self) -> bool:
        return 2 * self.decided < self.fired


class CheckedPair(Struct, frozen=True):
    name: str
    verdict: Name
    detail: str = ""
    notes: tuple[str, ...] = ()
    regions: tuple[RegionVerdict, ...] = ()


class Run(Struct, kw_only=True):
    seed: int | None = None
    seconds: float = 0.0
    interrupted: bool = False
    watched: bool = False
    varied: bool = False
    versions: dict[str, str] = {}
    targets: list[TargetRun] = []
    pairs: list[CheckedPair] = []
    bugs: list[Bug] = []

    @property
    def entries(self) -> list[Entry]:
        return [entry for target in self.targets for entry in target.findings]

    def entries_of(self, bug: Bug) -> list[Entry]:
        by_id = {entry.id: entry for entry in self.entries}
        return [by_id[key] for key in bug.findings if key in by_id]

    def status_of(self, bug: Bug) -> str:
        """A new finding among known ones still fails the run."""
        statuses = {entry.status for entry in self.entries_of(bug)}
        if "new" in statuses and len(statuses) > 1:
            return "new finding, probably of this known bug"
        return min(statuses, key=_URGENCY.index, default="known")

    @property
    def unexcused(self) -> list[Entry]:
        """The findings that fail a run."""
        return [entry for entry in self.entries if entry.status in ("new", "changed")]

    @property
    def exit_code(self) -> int:
        if self.unexcused:
            return 1
        return 3 if any(target.shows_nothing or target.is_mostly_undecided for target in self.targets) else 0


def merged(runs: Sequence[Run]) -> Run:
    """One run with the counts of all, and each finding once."""
    targets: dict[str, TargetRun] = {}
    for part in (target for run in runs for target in run.targets):
        whole = targets.setdefault(part.name, TargetRun(name=part.name, swept=True))
        whole.add(part)
        whole.swept &= part.swept
        whole.all_traits = list(dict.fromkeys(whole.all_traits + part.all_traits))
        whole.all_passes = list(dict.fromkeys(whole.all_passes + part.all_passes))
        entries = sorted(whole.findings + part.findings, key=lambda entry: _URGENCY.index(entry.status))
        whole.findings = sorted(
            {entry.id: entry for entry in reversed(entries)}.values(), key=lambda entry: entry.id
        )
    return Run(
        seed=next((run.seed for run in runs if run.seed is not None), None),
        seconds=max((run.seconds for run in runs), default=0.0),
        interrupted=any(run.interrupted for run in runs),
        watched=bool(runs) and all(run.watched for run in runs),
        versions={name: version for run in runs for name, version in run.versions.items()},
        targets=list(targets.values()),
        pairs=[pair for run in runs for pair in run.pairs],
    )
