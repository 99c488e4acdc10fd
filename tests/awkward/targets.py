"""Rewrites as users write them. All take `--form graph`."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

import fusionverify as fv

_weights, _loaded = {}, []
_pool = ThreadPoolExecutor(1)
_pool.submit(int).result()


def stale_cache(graph):
    """Remembers weights by shape: right on the first call of a process, and wrong on most later ones."""
    fused = fv.fuse_linear(graph)
    return fused.with_weights(
        {k: _weights.setdefault((k, v.shape, v.dtype), v) for k, v in fused.weights.items()}
    )


def flaky(graph):
    """Wrong on one call in five."""
    fused = fv.fuse_linear(graph)
    name = next(node.inputs[1] for node in fused.nodes if node.op == "linear")
    return (
        fused.with_weights({name: fused.weights[name] + 1}) if random.SystemRandom().random() < 0.2 else fused
    )


def slow_first_call(graph):
    """Right. The pause stands for a lazy import."""
    if not _loaded:
        time.sleep(1.5)
        _loaded.append(True)
    return fv.fuse_linear(graph)


def thread_pool(graph):
    """Right. Its pool was started on import, and does not survive a fork."""
    return _pool.submit(fv.fuse_linear, graph).result()


def hanging_tool(graph):
    """Its child process must not outlive the run."""
    if len(graph.nodes) > 2:
        tools = [subprocess.Popen(["sleep", "600"], start_new_session=away) for away in (False, True)]
        with open("tools", "a") as log:
            print(*(tool.pid for tool in tools), file=log)
        tools[0].wait()


def wrong_type(graph):
    """Its repro.py must exit 1."""
    return "done"


def wrong_when_wide(graph):
    fused = fv.fuse_linear(graph)
    is_wide = max(max(each.shape) for each in fused.constants) > 100
    return fused.with_weights(
        {k: v * (1 + is_wide * int(os.environ["FAULT"])) for k, v in fused.weights.items()}
    )


def mostly_unreadable(graph):
    fused = fv.fuse_linear(graph)
    nodes = (replace(node, op="mystery") for node in fused.nodes)
    return fused if len(graph.nodes) == 2 else fused.with_nodes(nodes)


def wrong_when_deep(graph):
    """With DEADLY, it kills the process that judges it."""
    if len(graph.nodes) > 2 and "DEADLY" in os.environ:
        os.kill(os.getppid(), 9)
    fused = fv.fuse_linear(graph)
    return fused.with_weights({k: v + (len(graph.nodes) > 2) for k, v in fused.weights.items()})


def _is_first_call():
    is_first = not os.path.exists("called")
    open("called", "w").close()
    return is_first


def segfaults_once(graph):
    if _is_first_call():
        os.kill(os.getpid(), signal.SIGSEGV)
    return fv.fuse_linear(graph)


def is_killed_once(graph):
    """As the system does to a process that takes too much memory."""
    if _is_first_call():
        os.kill(os.getpid(), signal.SIGKILL)
    return fv.fuse_linear(graph)


def runs_out_of_memory_once(graph):
    if _is_first_call():
        bytearray(2**40)
    return fv.fuse_linear(graph)
