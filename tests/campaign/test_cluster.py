"""Runs on a real Dask cluster, whose scheduler cannot import fusionverify."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import distributed
import psutil
import pytest
from helpers import COMMAND, ROOT, without_fusionverify

from fusionverify.adapters.targets import resolve
from fusionverify.campaign import cluster as clusters
from fusionverify.campaign.batch import Batch, Job
from fusionverify.ir.errors import UsageError

FUZZ = ["fuzz", "my.py:wrong_when_deep", "--form", "graph", "--seed", "3", "--json"]


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.start("scheduler", "--port", "0", env=without_fusionverify(folder))
        self.client = distributed.Client(scheduler_file=str(folder / "at.json"), set_as_default=False)
        self.address = self.client.scheduler.address

    def start(self, *args, env=None):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *args, *local, "--scheduler-file", "at.json"]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def worker(self, env=None):
        count = len(self.client.nthreads())
        process = self.start("worker", "--nthreads", "1", "--no-nanny", env=env)
        self.client.wait_for_workers(count + 1, timeout=120)
        return process


@pytest.fixture
def dask(tmp_path):
    shutil.copy(ROOT / "tests" / "awkward" / "targets.py", tmp_path / "my.py")
    (tmp_path / "remote").mkdir()
    made = Dask(tmp_path / "remote")
    yield made
    made.client.close()
    for process in made.processes:
        process.kill()
        process.wait()


def eventually(condition):
    while not condition():
        time.sleep(0.05)


def essentials(run):
    return [
        (t["cases"], t["verdicts"], t["traits"], [f["id"] for f in t["findings"]]) for t in run["targets"]
    ]


def test_workers_come_and_go_and_the_run_is_the_same(cli, dask):
    first = dask.worker()
    arguments = [*FUZZ, "--trait", "depth", "--trait", "no-bias", "--trait", "batch", "--examples", "70"]
    run = subprocess.Popen([*COMMAND, *arguments, "--scheduler", dask.address], stdout=subprocess.PIPE)
    eventually(lambda: list(Path().glob("reports/latest/findings/my*")))
    Path("my.py").rename("hidden")
    first.kill()
    eventually(lambda: not dask.client.nthreads())
    (info := dask.folder / "site" / "onnxslim-0.0.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxslim\nVersion: 0.0.1\n")
    second = dask.worker({**os.environ, "PYTHONPATH": str(info.parent)})
    result = json.loads(run.communicate()[0])
    Path("hidden").rename("my.py")
    assert result["versions"]["onnxslim"].startswith("0.0.1")
    assert cli("replay", "reports/latest", "--target", "my.py:wrong_when_deep").code == 1
    assert essentials(result) == essentials(cli(*arguments, "--jobs", 2).json)

    hanging = [*COMMAND, "fuzz", "my.py:hanging_tool", "--form", "graph", "--scheduler", dask.address]
    run = subprocess.Popen(hanging, stdout=subprocess.DEVNULL)
    eventually((dask.folder / "tools").exists)
    run.send_signal(signal.SIGTERM)
    assert run.wait() == 130
    eventually(lambda: not psutil.Process(second.pid).children(recursive=True))


def test_a_cancelled_batch_is_run_again_and_a_deserted_cluster_is_an_error(dask, monkeypatch):
    worker = dask.worker()
    cluster = clusters.Cluster(Job(tuple(resolve(["reference.fuse_linear"])), 1), dask.address)
    batch = Batch("reference.fuse_linear", 0, (), recipes=((),))
    cluster.submit(batch)
    next(iter(cluster._running)).cancel()
    while not (results := cluster.collect(0.2)):
        pass
    assert results[0][1].tally.verdicts == {"proved": 1}

    other = dask.worker(without_fusionverify(dask.folder))
    eventually(lambda: cluster.collect(0.1) == [] and cluster.size == 2)
    worker.kill()
    cluster.submit(batch)
    with pytest.raises(UsageError, match="needs this version of fusionverify"):
        eventually(lambda: cluster.collect(0.1) and cluster.submit(batch))
    other.kill()
    monkeypatch.setattr(clusters, "DESERTED", 0.2)
    with pytest.raises(UsageError, match="has had no worker"):
        eventually(lambda: cluster.collect(0.1))
    cluster.close()
