"""The one place where cases are counted, findings written, and both held against a baseline."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from fusionverify.findings.baseline import Baseline
from fusionverify.findings.bugs import grouped
from fusionverify.findings.corpus import Corpus
from fusionverify.findings.finding import Evidence, Finding, folder_name, versions
from fusionverify.findings.folders import read_finding, save_finding
from fusionverify.findings.repros import with_repro_run
from fusionverify.findings.run import CheckedPair, Entry, Run, TargetRun
from fusionverify.judge.verdict import Verdict


class Recorder:
    """Findings are written below `out` as they come."""

    def __init__(
        self, out: Path | None, baseline: Baseline | None = None, corpus: Corpus | None = None
    ) -> None:
        self.out, self.baseline, self.corpus = out, baseline or Baseline(), corpus
        self.findings: dict[str, Finding] = {}
        self.targets: dict[str, TargetRun] = {}
        self.pairs: list[CheckedPair] = []

    def target(self, name: str) -> TargetRun:
        return self.targets.setdefault(name, TargetRun(name=name))

    def record(self, name: str, verdict: Verdict, found: Evidence | None = None) -> None:
        self.target(name).count(verdict)
        if found:
            self.keep(found)

    def keep(self, found: Evidence) -> None:
        found = with_repro_run(found) if self.out or self.corpus else found
        if self.out:
            save_finding(self.out / "findings", found)
        self.findings[found.finding.id] = found.finding
        if self.corpus:
            self.corpus.keep(found)

    def recall(self, identity: str) -> None:
        """Take in a finding that an earlier part of this run wrote."""
        if path := self._path(identity):
            self.findings[identity] = read_finding(path)

    def _path(self, identity: str) -> Path | None:
        return self.out and self.out / "findings" / folder_name(identity)

    def entries(self, name: str, replayed: Mapping[str, str]) -> list[Entry]:
        """`replayed` has today's verdict on each stored program."""
        entries, known = [], self.baseline.known
        for finding in (each for each in self.findings.values() if each.target == name):
            entry = Entry.of(finding, self._path(finding.id))
            if listed := known.get(finding.id):
                status = "known" if listed.matches(finding) else "changed"
                entry = replace(entry, status=status, note=listed.note, link=listed.link)
            if entry.status != "known" and (whole := self.baseline.bug_of(finding)):
                entry = replace(entry, status="known", note=whole.note, link=whole.link)
            entries.append(entry)
        for old in self.baseline.findings:
            if (now := replayed.get(old.id)) in (
                "proved",
                "tested",
                "declined",
            ) and old.id not in self.findings:
                detail, listed = f"its stored program is now {now}", known[old.id]
                entries.append(
                    Entry(old.id, old.verdict, old.cause, None, "fixed", detail, listed.note, listed.link)
                )
        return sorted(entries, key=lambda entry: entry.id)

    def run(self, replayed: Mapping[str, Mapping[str, str]] | None = None) -> Run:
        targets = [
            replace(t, findings=self.entries(t.name, (replayed or {}).get(t.name, {})))
            for t in self.targets.values()
        ]
        return Run(
            versions=versions(), targets=targets, pairs=self.pairs, bugs=grouped(self.findings.values())
        )
