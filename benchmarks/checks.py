"""What one `check` costs on PyTorch code, on a Triton kernel and on a real model. This needs PyTorch."""

import json
import runpy
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import torch

import fusionverify as fv
from benchmarks.measure import Row, run
from fusionverify.adapters.onnx import rewrites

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


class _Decoder(torch.nn.Module):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, ids: Any, states: Any) -> Any:
        mask = torch.full((1, 1, ids.shape[1], ids.shape[1]), torch.finfo(torch.float32).min).triu(1)
        return self.inner(ids, mask, encoder_hidden_states=states, use_cache=False).last_hidden_state


def whisper_pairs(folder: Path) -> Iterator[tuple[str, Path, Path]]:
    from transformers import WhisperModel  # It loads Triton, which the kernel must be the first to do.

    model = WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").eval()
    parts = {
        "encoder": (model.encoder, (torch.randn(1, 80, 3000),)),
        "decoder": (_Decoder(model.decoder), (torch.arange(8)[None], torch.randn(1, 1500, 384))),
    }
    for name, (module, inputs) in parts.items():
        before, after = folder / f"{name}.onnx", folder / f"{name}_optimised.onnx"
        torch.onnx.export(module, inputs, before, dynamo=False, opset_version=17)
        onnx.save(rewrites.with_onnxruntime(onnx.load(before)), after)
        yield name, before, after


def _whisper() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name, before, after in whisper_pairs(Path(folder)):
            done = run("check", before, after, "--json", watch_memory=True)
            figure = (
                f"`{json.loads(done.out)['verdict']}`, {done.seconds:.0f} s, {done.peak_bytes / 1e9:.1f} GB"
            )
            yield Row(f"whisper-tiny's {name} after onnxruntime", figure, "under 2 GB", done.peak_bytes < 2e9)


def rows() -> Iterator[Row]:
    yield _kernel()
    yield from _llama()
    yield from _whisper()
