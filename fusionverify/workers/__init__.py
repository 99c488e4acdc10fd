"""Child processes that can be killed."""

from fusionverify.workers.worker import Worker, WorkerDied, WorkerTimedOut, cpu_seconds

__all__ = ["Worker", "WorkerDied", "WorkerTimedOut", "cpu_seconds"]
