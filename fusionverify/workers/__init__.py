"""Child processes that can be killed."""

from fusionverify.workers.worker import AFTER_FORK, Worker, WorkerDied, WorkerTimedOut, cpu_seconds

__all__ = ["AFTER_FORK", "Worker", "WorkerDied", "WorkerTimedOut", "cpu_seconds"]
