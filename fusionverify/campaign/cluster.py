"""Running batches on a Dask cluster. Its workers need fusionverify installed, and share no disk with us."""

import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fusionverify.campaign.batch import Batch, BatchResult, Job
from fusionverify.campaign.executors import lost
from fusionverify.campaign.lane import Lane
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.scratch import scratch_folder
from fusionverify.ir.storage import read_bytes
from fusionverify.workers import Worker, WorkerDied

_FIELDS = ("rewrite", "strategy", "fusion")
# Seconds. A lane whose client was killed ends by itself.
DESERTED, _IDLE = 30.0, 60.0
_MOST_CANCELLED = 3
_CLOSED: set[str] = set()
_LANES: dict[tuple[str, int], tuple[Worker[Batch, BatchResult], ExitStack]] = {}


def _file_of(spec: object) -> str | None:
    source = spec.rpartition(":")[0] if isinstance(spec, str) else ""
    return source if source.endswith(".py") else None


def _unpacked(job: Job, files: Mapping[str, bytes], folder: Path) -> Job:
    """The job with its files where this machine can read them."""
    copies = {source: folder / str(k) / Path(source).name for k, source in enumerate(files)}
    for source, copy in copies.items():
        copy.parent.mkdir()
        copy.write_bytes(files[source])

    def moved(spec: Any) -> Any:
        return f"{copies[source]}:{spec.rpartition(':')[2]}" if (source := _file_of(spec)) else spec

    return replace(
        job, targets=tuple(replace(t, **{f: moved(getattr(t, f)) for f in _FIELDS}) for t in job.targets)
    )


def _run_batch(token: str, job: Job, files: Mapping[str, bytes], batch: Batch) -> bytes:
    key = (token, threading.get_ident())
    if token in _CLOSED:
        return b""
    if key not in _LANES:
        held = ExitStack()
        folder = held.enter_context(scratch_folder())
        _LANES[key] = Worker(Lane(_unpacked(job, files, folder)), idle=_IDLE), held
    try:
        return pickle.dumps(_LANES[key][0](batch))
    except WorkerDied as death:
        return pickle.dumps(lost(batch, f"the judge's process {death}"))
    except UsageError as error:
        return pickle.dumps(error)


def _close_lanes(token: str) -> None:
    """A lane that is at work belongs to another thread, which sees it die."""
    _CLOSED.add(token)
    for key in [key for key in _LANES if key[0] == token]:
        worker, held = _LANES.pop(key)
        worker.kill()
        held.close()


class _PickledCall:
    """A call that is made when it is unpickled. The scheduler sees only bytes, and so need not know of us."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


class Cluster:
    """Dask runs the batch of a lost worker again elsewhere, and a batch gives the same result anywhere."""

    def __init__(self, job: Job, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError(
                "--scheduler needs Dask: install fusionverify with its extra, as in pip install '.[cluster]'"
            ) from None
        specs = (getattr(target, field) for target in job.targets for field in _FIELDS)
        self._files = {source: read_bytes(Path(source)) for source in map(_file_of, specs) if source}
        self._job, self._token, self._running = job, uuid.uuid4().hex, dict[Any, Batch]()
        self._cancelled: Counter[tuple[str, int]] = Counter()
        try:
            self._client = distributed.Client(address, timeout=10)
            self._client.wait_for_workers(1, timeout=60)
            self.size: int = sum(self._client.nthreads().values())
        except (OSError, ValueError) as error:
            raise UsageError(
                f"--scheduler {address}: no scheduler with a worker answers: {one_line(error)}"
            ) from None
        self._counted = self._manned = time.monotonic()

    @property
    def has_room(self) -> bool:
        return len(self._running) < max(self.size, 1)

    def submit(self, batch: Batch) -> None:
        import cloudpickle

        sealed = cloudpickle.dumps(_PickledCall(_run_batch, self._token, self._job, self._files, batch))
        self._running[self._client.submit(pickle.loads, sealed, key=f"fusionverify-{uuid.uuid4().hex}")] = (
            batch
        )

    def collect(self, timeout: float) -> list[tuple[Batch, BatchResult]]:
        import distributed

        with suppress(TimeoutError, CancelledError):
            distributed.wait(list(self._running), timeout, "FIRST_COMPLETED")
        self._count_workers()
        done = [(future, self._running.pop(future)) for future in list(self._running) if future.done()]
        return [(batch, result) for future, batch in done if (result := self._result(future, batch))]

    def _count_workers(self) -> None:
        try:
            if self._client.status != "running":
                raise OSError
            if (now := time.monotonic()) > self._counted + 1:
                self.size, self._counted = sum(self._client.nthreads().values()), now
        except OSError:
            raise _stopped("the connection to the Dask scheduler was lost") from None
        self._manned = now if self.size else self._manned
        if now > self._manned + DESERTED:
            raise _stopped(f"the Dask cluster has had no worker for {DESERTED:g} s")

    def _result(self, future: Any, batch: Batch) -> BatchResult | None:
        """None if the batch was cancelled, and has been handed in again."""
        import distributed

        try:
            result: BatchResult | UsageError = pickle.loads(future.result())
        except CancelledError:
            self._cancelled[batch.target, batch.number] += 1
            if self._cancelled[batch.target, batch.number] > _MOST_CANCELLED:
                raise _stopped("the Dask cluster keeps cancelling a batch") from None
            self.submit(batch)
            return None
        except distributed.KilledWorker:
            return lost(batch, "several Dask workers died while they ran one batch")
        except Exception as error:
            raise _stopped(
                f"a Dask worker, which needs this version of fusionverify, raised {one_line(error)}"
            ) from None
        if isinstance(result, UsageError):
            raise result
        target = next(target for target in self._job.targets if target.name == batch.target)
        ours = {
            field: getattr(target, field)
            for field in ("rewrite", "fusion")
            if isinstance(getattr(target, field), str)
        }
        result.found = [
            each._replace(finding=msgspec.structs.replace(each.finding, **ours)) for each in result.found
        ]
        return result

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):
                self._client.cancel(list(self._running))
                self._client.run(
                    pickle.loads, pickle.dumps(_PickledCall(_close_lanes, self._token)), on_error="ignore"
                )
        self._client.close()


def _stopped(why: str) -> UsageError:
    return UsageError(f"{why}; --resume goes on from here")
