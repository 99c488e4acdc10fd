"""A folder that carries findings and coverage from one run to the next."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from fusionverify.findings.finding import Evidence, Finding, folder_name
from fusionverify.findings.folders import save_finding, stored_findings
from fusionverify.findings.run import Run, Tally
from fusionverify.ir import storage
from fusionverify.ir.files import write_file


class _Explored(Struct):
    targets: dict[str, Tally] = {}


class Corpus:
    """Without `steering`, coverage is not recorded, so a seed always gives the same draws."""

    def __init__(self, folder: Path, steering: bool = True) -> None:
        self._steering = steering
        self._folder, self._record = folder, folder / "explored.json"
        self.findings: list[Finding] = list(stored_findings(folder / "findings").values())
        self._explored: _Explored = (
            storage.read(self._record, _Explored) if self._record.exists() else _Explored()
        )

    def seconds(self, target: str) -> float:
        return self._explored.targets.get(target, Tally()).cpu_seconds

    def least_explored(self, target: str, traits: Sequence[str]) -> list[str]:
        """The quarter of these traits on which the rewrite has fired least, once there is a record."""
        if target not in self._explored.targets:
            return []
        counts = self._explored.targets[target].traits
        return sorted(traits, key=lambda name: counts.get(name, [0, 0])[::-1])[: -(-len(traits) // 4)]

    def keep(self, found: Evidence) -> None:
        save_finding(self._folder / "findings", found)

    def forget_all_but(self, identities: Collection[str]) -> None:
        for finding in self.findings:
            if finding.id not in identities:
                shutil.rmtree(self._folder / "findings" / folder_name(finding.id), ignore_errors=True)

    def remember(self, run: Run) -> None:
        if not self._steering:
            return
        for target in run.targets:
            counts = Tally(target.cases, target.cpu_seconds, traits=target.traits)
            self._explored.targets.setdefault(target.name, Tally()).add(counts)
        write_file(self._record, storage.dumps(self._explored, indent=None))
