"""What one `check` of PyTorch code costs, beside the least that PyTorch or Triton must do with the same code."""

import runpy
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import fusionverify as fv
from benchmarks.measure import Row

_CASES = Path(__file__).parents[1] / "tests" / "cases"


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.monotonic()
    result = work()
    return time.monotonic() - started, result


def _checked(before: Any, after: Any) -> tuple[float, str]:
    return _timed(lambda: fv.check(before, after, timeout=60).verdict)


def _llama() -> Iterator[Row]:
    case = runpy.run_path(str(_CASES / "eager" / "llama_eager_sdpa.py"))
    sides = case["before"], case["after"]
    torch.export.export(*sides[0])
    theirs, (ours, verdict) = (
        _timed(lambda: [torch.export.export(*each) for each in sides])[0],
        _checked(*sides),
    )
    figure = f"`{verdict}`, {ours:.1f} s and {theirs:.1f} s: {ours / theirs:.1f}×"
    yield Row(
        "A two-layer Llama, beside `torch.export` of both sides", figure, "within 5×", ours <= 5 * theirs
    )
    configuration = case["LlamaConfig"]
    deep = case["Logits"].__init__.__globals__
    deep["LlamaConfig"] = lambda **sizes: configuration(**sizes | {"num_hidden_layers": 24})
    longer, verdict = _checked(*((case["Logits"](kind), case["inputs"]) for kind in ("eager", "sdpa")))
    yield Row("The same with 24 layers, beside 2", f"`{verdict}`, {longer:.1f} s: {longer / ours:.1f}×")


def _kernel() -> Row:
    case = runpy.run_path(str(_CASES / "kernels" / "triton_softmax.py"))
    inputs = (torch.randn(4096, 4096),)
    ours, verdict = _checked((case["before"][0], inputs), (case["after"][0], inputs))
    theirs = _timed(lambda: case["after"][0](*inputs))[0]
    figure = f"`{verdict}`, {ours:.1f} s and {theirs:.1f} s: {ours / theirs:.1f}×"
    return Row(
        "A softmax kernel at 4,096 × 4,096, beside Triton's interpreter", figure, "no slower", ours <= theirs
    )


def rows() -> Iterator[Row]:
    yield _kernel()
    yield from _llama()
