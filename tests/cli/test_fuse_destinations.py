"""`fuse` never writes over what it reads."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import model, normal
from safetensors.numpy import save_file

WEIGHTS = {"W1": normal(4, 2), "W2": normal(2, 4)}


@pytest.fixture
def inputs(cli):
    for folder in ("ck", "shards", "graph"):
        Path(folder).mkdir()
    save_file(WEIGHTS, "ck/model.safetensors")
    for name, values in WEIGHTS.items():
        save_file({name: values}, f"shards/{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in WEIGHTS}}
    Path("shards/model.safetensors.index.json").write_text(json.dumps(index))
    made = model("(float[2, 4] x) => (float[2, 4] y)", "h = MatMul(x, W1)  y = MatMul(h, W2)", **WEIGHTS)
    onnx.save(made, "graph/m.onnx", save_as_external_data=True, location="data.onnx", size_threshold=0)
    np.savez("rows.npz", x=normal(2, 4))
    os.symlink("ck/model.safetensors", "link.safetensors")
    os.symlink("ck", "linked")


@pytest.mark.parametrize(
    ("given", "out"),
    [
        ("ck", "ck/model.safetensors"),
        ("ck", "link.safetensors"),
        ("linked", "ck/model.safetensors"),
        ("shards/model.safetensors.index.json", "shards/W2.safetensors"),
        ("graph/m.onnx", "graph/data.onnx"),
        ("--dims 4,2,4 --inputs rows.npz", "rows.npz"),
    ],
)
def test_an_input_is_not_overwritten(cli, inputs, given, out):
    before = Path(out).read_bytes()
    done = cli("fuse", *given.split(), "-o", out)
    assert done.code == 2 and "is the input too" in done.err and Path(out).read_bytes() == before


def test_an_earlier_result_is_replaced(cli, inputs):
    assert [cli("fuse", "ck", "-o", "fused.safetensors").code for _ in range(2)] == [0, 0]
