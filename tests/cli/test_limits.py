import json
import resource
import subprocess

import numpy as np
import onnx
import pytest
from helpers import COMMAND, elementwise
from onnx_helpers import model, saved

import fusionverify as fv
from fusionverify.ir.build import op
from fusionverify.ir.limits import MAX_DEPTH, MAX_NODES

HEAD = "@T.prim_func\ndef main(A: T.Buffer(({size},), 'float32'), B: T.Buffer((2,), 'float32')):\n"


def script(path, terms=1, lines=1, size=2):
    path.write_text(HEAD.format(size=size) + f"    B[0] = {' + '.join(['A[0]'] * terms)}\n" * lines)


def nested_json(path, depth):
    fv.save(elementwise(lambda x, y: op("abs", x)), path)
    head, tail = '{"type": "op", "op": "abs", "dtype": "float32", "args": [', "]}"
    data = json.loads(path.read_text())
    store = data["body"][0]["body"][0]
    value, store["value"] = json.dumps(store["value"]), "VALUE"
    path.write_text(json.dumps(data).replace('"VALUE"', head * depth + value + tail * depth))


def long_json(path):
    fv.save(fv.linear_chain([np.eye(2)]), path)
    data = json.loads(path.read_text())
    path.write_text(json.dumps({**data, "nodes": data["nodes"] * (MAX_NODES + 1)}))


def long_model(path):
    made = model("(float[2] x) => (float[2] y)", "y = Relu(x)")
    made.graph.node.extend([made.graph.node[0]] * MAX_NODES)
    saved(made, path)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def with_huge_data(path):
    made = model("(float[2] x) => (float[2] y)", "y = Add(x, b)", b=np.ones(2, "float32"))
    onnx.save(made, path, save_as_external_data=True, location="data", size_threshold=0)
    sparse(path.with_name("data"), 2**32)


PAST = {
    "big.json": (lambda path: sparse(path, 2**29), "file size"),
    "big.onnx": (lambda path: sparse(path, 2**32), "file size"),
    "external.onnx": (with_huge_data, "file size"),
    "deep.json": (lambda path: nested_json(path, MAX_DEPTH), "nesting depth"),
    "deeper.json": (lambda path: nested_json(path, 100_000), "nesting depth"),
    "deep.py": (lambda path: script(path, terms=MAX_DEPTH), "nesting depth"),
    "deeper.py": (lambda path: script(path, terms=100_000), "nesting depth"),
    "long.json": (long_json, "node count"),
    "long.py": (lambda path: script(path, lines=MAX_NODES), "node count"),
    "long.onnx": (long_model, "node count"),
    "wide.py": (lambda path: script(path, size=2**40), "tensor size"),
    "wide.onnx": (
        lambda path: saved(model("(float[99999, 99999] x) => (float y)", "y = Relu(x)"), path),
        "tensor size",
    ),
}


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit_the_refusal_names_it_under_a_memory_cap(tmp_path, name):
    write, limit = PAST[name]
    write(path := tmp_path / name)
    done = subprocess.run(
        [*COMMAND, "check", path, path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2),
    )
    assert done.returncode == 2 and f"{limit} limit of" in done.stderr and name in done.stderr


@pytest.mark.parametrize("name", ["deep.json", "long.json", "wide.onnx"])
def test_analyze_has_the_same_limits(cli, tmp_path, name):
    PAST[name][0](tmp_path / name)
    result = cli("analyze", name)
    assert result.code == 2 and f"{PAST[name][1]} limit of" in result.err


@pytest.mark.parametrize(("name", "write"), [("a.py", script), ("a.json", nested_json)])
def test_just_within_the_depth_limit_a_program_is_judged(cli, tmp_path, name, write):
    write(tmp_path / name, MAX_DEPTH - 10)
    write(tmp_path / f"other_{name}", MAX_DEPTH - 11)
    verdict = cli("check", name, f"other_{name}", "--json", "--out", "out").json["verdict"]
    assert verdict == ("refuted" if name == "a.py" else "proved")
