"""A fuzzing run from start to finish."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from fusionverify.api.corpus import Corpus
from fusionverify.campaign.baseline import Baseline
from fusionverify.campaign.executors import Executor
from fusionverify.campaign.finding import Evidence, Finding, folder_name, versions
from fusionverify.campaign.job import Job
from fusionverify.campaign.plan import Plan, Progress
from fusionverify.campaign.search import WINDOW, search
from fusionverify.campaign.targets import rewrite_of
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.report.files import write_file
from fusionverify.report.folders import read_finding, save_finding
from fusionverify.report.run import Entry, Run, TargetRun

STATE = "state.json"


class State(Struct):
    """What `--resume` needs. `request` must be the same, since it decides what each batch holds."""

    seed: int
    request: dict[str, str]
    window: int
    replays: list[str]
    favoured: dict[str, list[str]] = {}
    seconds: float = 0.0
    found: list[str] = []
    progress: dict[str, Progress] = {}


def read_state(out: Path) -> State | None:
    return storage.read(out / STATE, State) if (out / STATE).exists() else None


def _request(job: Job) -> dict[str, str]:
    names = [target.name for target in job.targets]
    values = {"targets": names, "--seed": job.seed, "--examples": job.examples, "--shard": job.shard}
    return {
        key: str(value)
        for key, value in (values | {"--trait": job.only, "--without-trait": job.without}).items()
    }


class Fuzzing:
    """Findings are written below `out` as they are found. The time limit counts from `started`."""

    def __init__(
        self,
        job: Job,
        out: Path | None,
        lanes: int = 1,
        started: float | None = None,
        baseline: Baseline | None = None,
        corpus: Corpus | None = None,
        resumed: State | None = None,
    ) -> None:
        self._job, self._out, self._corpus, self._baseline = job, out, corpus, baseline or Baseline()
        job.check()
        for target in job.targets:
            rewrite_of(target)
        self._traits = {
            t.name: [trait.name for trait in space.traits] if (space := job.source(t)[1]) else []
            for t in job.targets
        }
        stored = {
            finding.id: finding
            for finding in (*(corpus.findings if corpus else ()), *self._baseline.findings)
        }
        state = self._state = resumed or State(
            job.seed, _request(job), max(WINDOW, 2 * lanes), sorted(stored)
        )
        self._check_resumable(stored)
        self._started = (time.monotonic() if started is None else started) - state.seconds
        replays = [stored[key] for key in state.replays]
        self._plans = []
        for target in job.targets:
            favoured = state.favoured.setdefault(target.name, self._favoured(target.name, replays))
            self._plans.append(
                Plan(
                    job,
                    target,
                    state.window,
                    state.progress.setdefault(target.name, Progress()),
                    favoured,
                    replays,
                )
            )
        self.findings = {key: read_finding(path) for key in state.found if (path := self._path(key))}
        self._lanes, self._interrupted, self._saved = lanes, False, -math.inf

    def _check_resumable(self, stored: dict[str, Finding]) -> None:
        for key, value in _request(self._job).items():
            if self._state.request.get(key) != value:
                raise UsageError(
                    f"--resume: the run in {self._out} had {key} {self._state.request.get(key)}, not {value}"
                )
        if missing := set(self._state.replays) - stored.keys():
            raise UsageError(f"--resume: the run in {self._out} had {min(missing)} in its baseline or corpus")

    def _favoured(self, target: str, stored: list[Finding]) -> list[str]:
        known = {
            finding.cause[0] for finding in stored if finding.target == target and len(finding.cause) == 1
        }
        return (
            self._corpus.least_explored(target, [t for t in self._traits[target] if t not in known])
            if self._corpus
            else []
        )

    def _head_starts(self) -> dict[str, float]:
        """Earlier runs count against a target, but never so much that it gets no time."""
        spent = {name: self._corpus.seconds(name) if self._corpus else 0.0 for name in self._traits}
        most = (self._job.seconds or 0) * self._lanes / len(spent) / 2
        return {name: min(seconds - min(spent.values()), most) for name, seconds in spent.items()}

    def run(self, executor: Executor, on_progress: Callable[[], None] = lambda: None) -> Run:
        deadline = self._started + (self._job.seconds or math.inf)
        try:
            search(self._plans, executor, deadline, self._keep, on_progress, self._head_starts())
        except KeyboardInterrupt:
            self._interrupted = True
        finally:
            executor.close()
        if self._corpus and not self._interrupted:
            self._corpus.remember(self.snapshot())
        return self.snapshot()

    def checkpoint(self, always: bool = False) -> None:
        """Findings are on disk before a checkpoint counts their batch as done."""
        unsaved = len(self._state.found) != len(self.findings)
        if self._out and (always or unsaved or time.monotonic() - self._saved > 2):
            self._state.found, self._state.seconds = sorted(self.findings), time.monotonic() - self._started
            write_file(self._out / "run.json", storage.dumps(self.snapshot(), indent=None))
            if not self._interrupted:  # Ctrl-C can strike between counting a batch and writing its finding.
                write_file(self._out / STATE, storage.dumps(self._state, indent=None))
            self._saved = time.monotonic()

    def _path(self, identity: str) -> Path | None:
        return self._out and self._out / "findings" / folder_name(identity)

    def _keep(self, found: Evidence) -> None:
        if self._out:
            save_finding(self._out / "findings", found)
        self.findings[found.finding.id] = found.finding
        if self._corpus:
            self._corpus.keep(found)

    def _entries(self, plan: Plan) -> list[Entry]:
        entries, known = [], self._baseline.known
        for finding in (each for each in self.findings.values() if each.target == plan.target.name):
            entry = Entry.of(finding, self._path(finding.id))
            if listed := known.get(finding.id):
                entry = replace(
                    entry,
                    status="known" if listed.matches(finding) else "changed",
                    note=listed.note,
                    link=listed.link,
                )
            entries.append(entry)
        for old in self._baseline.findings:
            now = plan.progress.replayed.get(old.id)
            if now in ("proved", "tested", "declined") and old.id not in self.findings:
                detail = f"its stored program is now {now}"
                entries.append(
                    Entry(
                        old.id,
                        old.verdict,
                        old.cause,
                        None,
                        "fixed",
                        detail,
                        known[old.id].note,
                        known[old.id].link,
                    )
                )
        return sorted(entries, key=lambda entry: entry.id)

    def snapshot(self) -> Run:
        targets = [
            TargetRun(
                name=p.target.name,
                swept=p.swept,
                findings=self._entries(p),
                all_traits=self._traits[p.target.name],
                **asdict(p.total()),
            )
            for p in self._plans
        ]
        seconds = time.monotonic() - self._started
        return Run(
            seed=self._job.seed,
            seconds=seconds,
            interrupted=self._interrupted,
            versions=versions(),
            targets=targets,
        )
