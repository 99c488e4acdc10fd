"""Child processes that can be killed."""

from fusionverify.workers.worker import Worker, WorkerDied, WorkerTimedOut

__all__ = ["Worker", "WorkerDied", "WorkerTimedOut"]
