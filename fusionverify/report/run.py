"""The data model of a run, from which the JSON and every other report are made."""

from typing import Literal, TypeAlias

from msgspec import Struct

from fusionverify.campaign.batch import Tally
from fusionverify.campaign.finding import Finding
from fusionverify.checks.verdict import Name

Status: TypeAlias = Literal["new", "known", "changed", "fixed"]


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
    findings: list[Entry] = []

    @property
    def shows_nothing(self) -> bool:
        return self.decided == 0 and not any(entry.status != "fixed" for entry in self.findings)


class Run(Struct, kw_only=True):
    seed: int | None = None
    seconds: float = 0.0
    interrupted: bool = False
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
