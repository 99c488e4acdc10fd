"""A fuzzing run from start to finish."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import asdict

from fusionverify.campaign.executors import Executor
from fusionverify.campaign.finding import Evidence, Finding, versions
from fusionverify.campaign.job import Job
from fusionverify.campaign.plan import Plan, Progress
from fusionverify.campaign.search import WINDOW, search
from fusionverify.campaign.targets import rewrite_of
from fusionverify.report.folders import save_finding
from fusionverify.report.run import Entry, Run, TargetRun


class Fuzzing:
    """Findings are written below `out` as they are found. The time limit counts from `started`."""

    def __init__(
        self,
        job: Job,
        out: Path | None,
        lanes: int = 1,
        started: float | None = None,
        stored: Iterable[Finding] = (),
        corpus: Path | None = None,
    ) -> None:
        self._job, self._out, self._corpus, stored = job, out, corpus, list(stored)
        self._started = time.monotonic() if started is None else started
        job.check()
        for target in job.targets:
            rewrite_of(target)
        self._plans = [
            Plan(job, target, max(WINDOW, 2 * lanes), Progress(), stored=stored) for target in job.targets
        ]
        self.findings: dict[str, Finding] = {}
        self._entries: dict[str, Entry] = {}
        self._interrupted = False

    def run(self, executor: Executor, on_progress: Callable[[], None] = lambda: None) -> Run:
        deadline = self._started + (self._job.seconds or math.inf)
        try:
            search(self._plans, executor, deadline, self._keep, on_progress)
        except KeyboardInterrupt:
            self._interrupted = True
        finally:
            executor.close()
        return self.snapshot()

    def _keep(self, found: Evidence) -> None:
        path = self._out and save_finding(self._out / "findings", found)
        if self._corpus:
            save_finding(self._corpus / "findings", found)
        self.findings[found.finding.id] = found.finding
        self._entries[found.finding.id] = Entry.of(found.finding, path)

    def snapshot(self) -> Run:
        targets = []
        for plan in self._plans:
            name = plan.target.name
            entries = [
                entry for key, entry in sorted(self._entries.items()) if self.findings[key].target == name
            ]
            targets.append(TargetRun(name=name, swept=plan.swept, findings=entries, **asdict(plan.total())))
        seconds = time.monotonic() - self._started
        return Run(
            seed=self._job.seed,
            seconds=seconds,
            interrupted=self._interrupted,
            versions=versions(),
            targets=targets,
        )
