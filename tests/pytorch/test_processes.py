"""PyTorch in a process that it reached first, or last."""

import os
import subprocess
import sys

import torch
from helpers import PLAIN

import fusionverify as fv
from fusionverify.adapters.torch.compiler import Torch

THREADED = """
import torch
import fusionverify as fv

torch.set_num_threads(4)
weights = torch.randn(500, 500)
(weights @ weights).exp()


@fv.verify_rewrite(form="graph", examples=2)
def test_folding_in_torch(graph, tmp_path):
    (weights @ weights).exp()
    return fv.fuse_linear(graph)
"""
LATE = """
def test_compiling():
    import torch

    from torch._inductor import compile_fx

    assert hasattr(compile_fx.post_grad_passes, "__wrapped__")
"""


def run_pytest(tmp_path, text, *flags):
    (tmp_path / "test_it.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", PLAIN, *flags]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_fork_does_not_wait_for_the_threads_of_its_parent(tmp_path):
    assert "1 passed" in run_pytest(tmp_path, THREADED)


def test_pytorch_is_watched_when_the_test_imports_it(tmp_path):
    assert "1 passed" in run_pytest(tmp_path, LATE, "--fusionverify-watch")


def test_a_process_that_cannot_fork_judges_gradients_itself(monkeypatch):
    """As on a machine with a GPU, once a backward has run."""
    monkeypatch.setattr(Torch, "survives_fork", lambda _: False)
    parent, x = os.getpid(), torch.randn(4, 4, requires_grad=True)

    def square(x):
        assert os.getpid() == parent
        return x * x

    assert fv.check((square, x), (lambda x: x**2, x)).verdict == "proved"
    assert "gradient of x" in fv.check((square, x), (lambda x: x * x.detach(), x)).detail
