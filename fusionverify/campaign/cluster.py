"""Running batches on a Dask cluster. Its workers need fusionverify installed, and share no disk with us."""

import tempfile
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fusionverify.campaign.batch import Batch, Harvest, Job
from fusionverify.campaign.executors import lost
from fusionverify.campaign.lane import Lane
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.storage import read_bytes
from fusionverify.workers import Worker, WorkerDied

_FIELDS = ("rewrite", "strategy", "fusion")
_LANES: dict[tuple[str, int], tuple[Worker[Batch, Harvest], tempfile.TemporaryDirectory[str]]] = {}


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


def _run_batch(token: str, job: Job, files: Mapping[str, bytes], batch: Batch) -> Harvest:
    key = (token, threading.get_ident())
    if key not in _LANES:
        folder = tempfile.TemporaryDirectory()
        _LANES[key] = Worker(Lane(_unpacked(job, files, Path(folder.name)))), folder
    try:
        return _LANES[key][0](batch)
    except WorkerDied as death:
        return lost(batch, f"the judge's process {death}")


def _close_lanes(token: str) -> None:
    for key in [key for key in _LANES if key[0] == token]:
        worker, folder = _LANES.pop(key)
        worker.close()
        folder.cleanup()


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
        try:
            self._client = distributed.Client(address, timeout=10)
            self._client.wait_for_workers(1, timeout=60)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"--scheduler {address}: no scheduler with a worker answers: {one_line(error)}"
            ) from None
        self.size: int = sum(self._client.nthreads().values())

    @property
    def has_room(self) -> bool:
        return len(self._running) < self.size

    def submit(self, batch: Batch) -> None:
        key = f"fusionverify-{uuid.uuid4().hex}"
        self._running[
            self._client.submit(_run_batch, self._token, self._job, self._files, batch, key=key)
        ] = batch

    def collect(self, timeout: float) -> list[tuple[Batch, Harvest]]:
        import distributed

        with suppress(TimeoutError):
            distributed.wait(list(self._running), timeout, "FIRST_COMPLETED")
        if self._client.status != "running":
            raise UsageError("the connection to the Dask scheduler was lost; --resume goes on from here")
        return [
            self._result(future, self._running.pop(future)) for future in list(self._running) if future.done()
        ]

    def _result(self, future: Any, batch: Batch) -> tuple[Batch, Harvest]:
        try:
            harvest: Harvest = future.result()
        except UsageError:
            raise
        except Exception as error:
            return batch, lost(batch, f"the cluster failed: {one_line(error)}")
        target = next(target for target in self._job.targets if target.name == batch.target)
        ours = {
            field: getattr(target, field)
            for field in ("rewrite", "fusion")
            if isinstance(getattr(target, field), str)
        }
        harvest.found = [
            each._replace(finding=msgspec.structs.replace(each.finding, **ours)) for each in harvest.found
        ]
        return batch, harvest

    def close(self) -> None:
        with suppress(Exception):
            self._client.cancel(list(self._running))
            self._client.run(_close_lanes, self._token, on_error="ignore")
        self._client.close()
