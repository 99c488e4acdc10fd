"""The data model of a run, from which the JSON and every other report are made."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from fusionverify.campaign.batch import Tally
from fusionverify.campaign.finding import Finding
from fusionverify.checks.verdict import Name

Status: TypeAlias = Literal["new", "known", "changed", "fixed"]
_URGENCY = ("new", "changed", "known", "fixed")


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
    findings: list[Entry] = []

    @property
    def shows_nothing(self) -> bool:
        return self.decided == 0 and not any(entry.status != "fixed" for entry in self.findings)


class Run(Struct, kw_only=True):
    seed: int | None = None
    seconds: float = 0.0
    interrupted: bool = False
    watched: bool = False
    versions: dict[str, str] = {}
    targets: list[TargetRun] = []

    @property
    def entries(self) -> list[Entry]:
        return [entry for target in self.targets for entry in target.findings]

    @property
    def exit_code(self) -> int:
        if any(entry.status in ("new", "changed") for entry in self.entries):
            return 1
        return 3 if any(target.shows_nothing for target in self.targets) else 0


def merged(runs: Sequence[Run]) -> Run:
    """One run with the counts of all, and each finding once."""
    targets: dict[str, TargetRun] = {}
    for part in (target for run in runs for target in run.targets):
        whole = targets.setdefault(part.name, TargetRun(name=part.name, swept=True))
        whole.add(part)
        whole.swept &= part.swept
        whole.all_traits = list(dict.fromkeys(whole.all_traits + part.all_traits))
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
    )
