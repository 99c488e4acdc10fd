"""Real models before and after their optimisers. They are downloaded from Hugging Face."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnxruntime.transformers import fusion_options, optimizer

from benchmarks.measure import Row, run
from benchmarks.resnet import resnet18
from fusionverify.adapters.onnx import rewrites

_BIAS = "encoder.layer.3.attention.output.dense.bias"
_FIXED = [f"--shape={name}=1,128" for name in ("input_ids", "attention_mask", "token_type_ids")]
Goal = tuple[str, Callable[[dict[str, Any], float], bool]]
_PROVED: Goal = ("proved in 60 s", lambda result, seconds: result["verdict"] == "proved" and seconds < 60)
_REFUTED: Goal = ("refuted", lambda result, seconds: result["verdict"] == "refuted")
_MOSTLY: Goal = (
    "95% of the regions proved",
    lambda result, seconds: np.mean([each["verdict"] == "proved" for each in result["regions"]]) >= 0.95,
)


def _row(measure: str, before: Any, after: Any, goal: Goal, *options: str) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("before.onnx", "after.onnx")]
        for model, path in zip((before, after), paths, strict=True):
            onnx.save(model, path)
        done = run("check", *paths, "--json", *options, watch_memory=True)
    result = json.loads(done.out)
    regions = Counter(each["verdict"] for each in result["regions"])
    figure = f"`{result['verdict']}`, {regions['proved']} of {regions.total()} regions proved"
    cost = f"{done.seconds:.0f} s, {done.peak_bytes / 1e9:.1f} GB"
    return Row(measure, f"{figure}, {cost}", goal[0], goal[1](result, done.seconds))


def _as_transformer(path: str, raw_mask: bool) -> Any:
    options = fusion_options.FusionOptions("bert")
    options.use_raw_attention_mask(raw_mask)
    return optimizer.optimize_model(path, "bert", 12, 384, options, opt_level=0).model


def rows() -> Iterator[Row]:
    resnet = resnet18()
    for tool in ("onnxruntime", "onnxslim", "onnxsim"):
        yield _row(f"ResNet-18 after {tool}", resnet, getattr(rewrites, f"with_{tool}")(resnet18()), _PROVED)
    yield _row("ResNet-18 folded without epsilon", resnet, resnet18(epsilon_in_fold=0), _REFUTED)
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    original = onnx.load(source)
    optimised = rewrites.with_onnxruntime(original)
    yield _row("MiniLM at 1×128 after onnxruntime", original, optimised, _MOSTLY, *_FIXED)
    (guilty,) = (node.name for node in original.graph.node if _BIAS in node.input)
    (bias,) = (each for each in optimised.graph.initializer if each.name == _BIAS)
    bias.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(bias)), _BIAS))
    named: Goal = ("the node is named", lambda result, seconds: guilty in result["nodes"])
    yield _row("The same with one bias zeroed", original, optimised, named)
    yield _row(
        "MiniLM after the transformer optimiser, raw mask",
        original,
        _as_transformer(source, True),
        _MOSTLY,
        *_FIXED,
    )
    yield _row(
        "The same without the raw mask, at open sizes", original, _as_transformer(source, False), _REFUTED
    )
