"""PyTorch in a process that it reached first, or last."""

import subprocess
import sys

from helpers import PLAIN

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
