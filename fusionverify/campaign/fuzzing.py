"""A fuzzing run from start to finish."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of, strategy_of
from fusionverify.campaign.batch import Job, digest
from fusionverify.campaign.executors import Executor
from fusionverify.campaign.plan import WINDOW, Plan, Progress, search
from fusionverify.campaign.source import describe
from fusionverify.findings.finding import Finding
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.run import Run, TargetRun
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.ir.files import write_file

STATE = "state.json"
# Saving takes at most one part in this many of a run.
_SAVING_SHARE = 200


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
    values |= {
        "--trait": job.only,
        "--without-trait": job.without,
        "--strict-ieee": job.limits.strict_ieee,
        "--strict-stability": job.limits.strict_stability,
    }
    values |= {
        "--form": [target.form for target in job.targets],
        "--strategy": [_strategy(t) for t in job.targets],
    }
    return {key: str(value) for key, value in values.items()}


def _strategy(target: Target) -> str:
    """Its name, and a checksum of the file that defines it, or of its traits or examples."""
    name = target.strategy if isinstance(target.strategy, str) else ""
    path = Path(name.rpartition(":")[0])
    content = storage.read_bytes(path) if path.suffix == ".py" else describe(strategy_of(target))
    return f"{name or 'its own'} ({digest(content):x})"


class Fuzzing:
    """The time limit counts from `started`."""

    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        lanes: int = 1,
        started: float | None = None,
        resumed: State | None = None,
    ) -> None:
        self._job, self._recorder = job, recorder
        self._out, self._corpus, self._baseline = recorder.out, recorder.corpus, recorder.baseline
        job.check()
        for target in job.targets:
            rewrite_of(target)
        self._traits = {
            t.name: [trait.name for trait in space.traits] if (space := job.source(t).space) else []
            for t in job.targets
        }
        self._passes = {t.name: list(t.passes()) if t.passes and t.examples else [] for t in job.targets}
        stored = {
            finding.id: finding
            for finding in (*(self._corpus.findings if self._corpus else ()), *self._baseline.findings)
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
                    {finding.id for finding in (self._corpus.findings if self._corpus else ())},
                )
            )
        for identity in state.found:
            recorder.recall(identity)
        self.findings = recorder.findings
        self._lanes, self._interrupted, self._next_save = lanes, False, -math.inf
        self._is_over, self._resumed_at = False, resumed and self._cases()

    def _check_resumable(self, stored: dict[str, Finding]) -> None:
        for key, value in _request(self._job).items():
            if self._state.request.get(key, value) != value:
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

    def _cases(self) -> int:
        return sum(plan.total().cases for plan in self._plans)

    @property
    def was_finished(self) -> bool:
        """Whether it was resumed with nothing left to do."""
        return self._is_over and self._resumed_at == self._cases()

    def run(self, executor: Executor, on_progress: Callable[[], None] = lambda: None) -> Run:
        deadline = self._started + (self._job.seconds or math.inf)
        try:
            search(self._plans, executor, deadline, self._recorder.keep, on_progress, self._head_starts())
            self._is_over = True
        except KeyboardInterrupt:
            self._interrupted = True
        finally:
            executor.close()
        if self._corpus and self._is_over and not self.was_finished:
            self._corpus.remember(self.snapshot())
        return self.snapshot()

    def checkpoint(self, always: bool = False) -> None:
        """Findings are on disk before a checkpoint counts their batch as done."""
        unsaved = len(self._state.found) != len(self.findings)
        if self._out and (always or unsaved or time.monotonic() > self._next_save):
            began = time.monotonic()
            self._state.found, self._state.seconds = sorted(self.findings), began - self._started
            write_file(self._out / "run.json", storage.dumps(self.snapshot(), indent=None))
            if not self._interrupted:  # Ctrl-C can strike between counting a batch and writing its finding.
                write_file(self._out / STATE, storage.dumps(self._state, indent=None))
            self._next_save = began + max(2, _SAVING_SHARE * (time.monotonic() - began))

    def snapshot(self) -> Run:
        for plan in self._plans:
            name = plan.target.name
            self._recorder.targets[name] = TargetRun(
                name=name,
                swept=plan.swept,
                all_traits=self._traits[name],
                all_passes=self._passes[name],
                **asdict(plan.total()),
            )
        run = self._recorder.run({plan.target.name: plan.progress.replayed for plan in self._plans})
        names = dict.fromkeys(name for plan in self._plans for name in plan.progress.versions)
        ran = {
            name: ", ".join(
                sorted({each for plan in self._plans for each in plan.progress.versions.get(name, ())})
            )
            for name in names
        }
        seconds = time.monotonic() - self._started
        return replace(
            run,
            seed=self._job.seed,
            seconds=seconds,
            interrupted=not self._is_over,
            versions=ran or run.versions,
        )
