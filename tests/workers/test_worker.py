import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusionverify.judge.effort import Effort
from fusionverify.judge.solver import queries
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut


def handle(request):
    match request:
        case "die":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "hang":
            time.sleep(600)
        case "eat":
            return len(bytearray(2**30))
    print("noise")
    return os.getpid()


def test_a_worker_lives_on_and_starts_again_after_it_dies(capfd):
    with Worker(handle, memory=2**28) as worker:
        first = worker("pid")
        assert worker("pid") == first != os.getpid()
        with pytest.raises(WorkerDied, match="SIGSEGV"):
            worker("die")
        with pytest.raises(WorkerTimedOut):
            worker("hang", 0.1)
        with pytest.raises(MemoryError):
            worker("eat")
        assert worker("pid") != first
    assert capfd.readouterr() == ("", "")


def test_threads_that_fork_at_once_each_see_their_own_child_die():
    def work(dies):
        with Worker(lambda _: os._exit(3) if dies else time.sleep(0.3)) as worker:
            try:
                worker(None, 30)
            except WorkerDied as death:
                return str(death)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [True, False] * 12)) == ["exited with 3", None] * 12


def test_a_query_is_not_stopped_by_the_wall_clock(monkeypatch):
    """Sleeping stands for waiting on a loaded machine."""
    monkeypatch.setattr(queries, "_PATIENCE", {True: 0.05})
    assert queries.ask("select", "select", [], [], [], 0.3, effort=Effort()) == ([], [], [])
    assert queries.ask("builtins", "sum", range(10**12), effort=Effort()) is None
