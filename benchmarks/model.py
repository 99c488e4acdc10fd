"""A real model before and after onnxruntime's optimiser. It is downloaded from Hugging Face."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from benchmarks.measure import Row, run
from fusionverify.adapters.onnx.rewrites import with_onnxruntime

_MODEL = "Xenova/all-MiniLM-L6-v2"
_BIAS = "encoder.layer.3.attention.output.dense.bias"


def rows() -> Iterator[Row]:
    source = Path(hf_hub_download(_MODEL, "onnx/model.onnx"))
    original = onnx.load(source)
    optimised = with_onnxruntime(original)
    (guilty,) = (node.name for node in original.graph.node if _BIAS in node.input)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(optimised, right := Path(scratch, "right.onnx"))
        (bias,) = (each for each in optimised.graph.initializer if each.name == _BIAS)
        bias.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(bias)), _BIAS))
        onnx.save(optimised, wrong := Path(scratch, "wrong.onnx"))
        passing, failing = (
            run("check", source, path, "--json", watch_memory=True) for path in (right, wrong)
        )
    for measure, done, target in (
        (
            f"`check` of {_MODEL} ({len(original.graph.node)} nodes) and its optimised form",
            passing,
            "passes in 60 s and 2 GB",
        ),
        ("The same with one bias zeroed", failing, "refuted, and the node named"),
    ):
        result = json.loads(done.out)
        named = guilty in result["nodes"]
        figure = f"`{result['verdict']}`{', node named' * named}, {done.seconds:.0f} s, {done.peak_bytes / 1e9:.1f} GB"
        in_budget = done.code == 0 and done.seconds < 60 and done.peak_bytes < 2e9
        yield Row(
            measure,
            figure,
            target,
            in_budget if done is passing else result["verdict"] == "refuted" and named,
        )
