import os
import signal
import time

import pytest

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
