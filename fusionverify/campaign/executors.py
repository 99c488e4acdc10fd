"""Where batches run: in this process, or in one forked lane for each core."""

from collections import Counter
from multiprocessing.connection import wait
from typing import Protocol

from fusionverify.campaign.batch import Batch, BatchResult, Job
from fusionverify.campaign.lane import Lane
from fusionverify.findings.run import Tally
from fusionverify.workers import Worker, WorkerDied

# A lane starts afresh this often, which gives back whatever it, the compiler or the target has kept.
_BATCHES_PER_LIFE = 150


class Executor(Protocol):
    size: int

    @property
    def has_room(self) -> bool: ...

    def submit(self, batch: Batch) -> None: ...

    def collect(self, timeout: float) -> list[tuple[Batch, BatchResult]]: ...

    def close(self) -> None: ...


def lost(batch: Batch, why: str) -> BatchResult:
    """A batch that took its lane down with it decides nothing."""
    cases = len(batch.recipes) + batch.draws + len(batch.replays)
    why += "".join(f" while it replayed {finding.id}" for finding in batch.replays)
    return BatchResult(Tally(cases, verdicts={"unknown": cases}, undecided={why: cases}))


class Inline:
    size = 1

    def __init__(self, job: Job) -> None:
        self._lane, self._waiting = Lane(job), list[Batch]()

    @property
    def has_room(self) -> bool:
        return not self._waiting

    def submit(self, batch: Batch) -> None:
        self._waiting.append(batch)

    def collect(self, timeout: float) -> list[tuple[Batch, BatchResult]]:
        batches, self._waiting = self._waiting, []
        return [(batch, self._lane(batch)) for batch in batches]

    def close(self) -> None:
        self._lane.close()


class Pool:
    def __init__(self, job: Job, size: int) -> None:
        self.size = size
        self._idle = [Worker(Lane(job)) for _ in range(size)]
        self._served: Counter[Worker[Batch, BatchResult]] = Counter()
        self._busy: dict[Worker[Batch, BatchResult], Batch] = {}

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, batch: Batch) -> None:
        worker = self._idle.pop()
        self._busy[worker] = batch
        worker.send(batch)

    def collect(self, timeout: float) -> list[tuple[Batch, BatchResult]]:
        ready = wait([worker.connection for worker in self._busy], timeout)
        results = []
        for worker in [worker for worker in self._busy if worker.connection in ready]:
            batch = self._busy.pop(worker)
            self._idle.append(worker)
            try:
                results.append((batch, worker.receive()))
            except WorkerDied as death:
                results.append((batch, lost(batch, f"the judge's process {death}")))
            self._served[worker] += 1
            if self._served[worker] % _BATCHES_PER_LIFE == 0:
                worker.close()
        return results

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.close()
