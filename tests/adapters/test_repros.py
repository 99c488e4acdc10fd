"""Each kind of failure shows in its repro, and no longer does once the rewrite is right or declines."""

import ast

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from onnx import helper, numpy_helper

from fusionverify.adapters.onnx.text import as_text
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.scripts import Element, Failure, Literals, Script, framed, quoted
from fusionverify.findings.bug_report import bug_report
from fusionverify.findings.finding import Finding
from fusionverify.findings.repros import plainest, run_here
from tests.helpers import run_script, without_fusionverify

HOSTILE = 'a"""); raise SystemExit(9) #\\\r\x00\u202e"'
COPY = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((1, 4), "float32"), D: T.Buffer((1, 4), "float32")):
    temp = T.sblock_alloc_buffer((1, 4))
    for i in range(4):
        with T.sblock("first"):
            v = T.axis.remap("S", [i])
            temp[0, v] = A[0, v]
    for j in range(4):
        with T.sblock("second"):
            w = T.axis.remap("S", [j])
            D[0, w] = temp[0, w]
"""
NEGATION = '<ir_version: 8, opset_import: ["": 18]> main (float[2] x) => (float[2] y) { y = Neg(x) }'


@pytest.fixture(autouse=True)
def beside_the_rewrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failure(tmp_path, before, body, reason, verdict="invalid", **fields):
    path = tmp_path / "mine.py"
    path.write_text(f"import os\ncalls = []\ndef rewrite(program):\n    {body}\n")
    return Failure(before, f"{path}:rewrite", verdict, reason, fields.pop("inputs", {}), **fields)


def exit_code(tmp_path, script, reason=None):
    (tmp_path / "repro.py").write_text(framed(script, HOSTILE, reason))
    return run_script(tmp_path / "repro.py", env=without_fusionverify(tmp_path)).returncode


def returning(parser, text):
    return f"import {parser.partition('.')[0]}; return {parser}({text!r})"


@pytest.mark.parametrize(
    ("reason", "old", "new"),
    [
        ("values", "= temp[0, w]", "= -temp[0, w]"),
        ("out-of-bounds", "= A[0, v]", "= A[v, v]"),
        ("unwritten", "i in range(4)", "i in range(3)"),
        ("regions", "temp[0, v] =", "T.reads(A[0, 0]); T.writes(temp[0, v]); temp[0, v] ="),
        ("interface", "D: T.Buffer((1, 4)", "D: T.Buffer((2, 4)"),
    ],
)
def test_each_defect_of_tir_shows_until_it_is_fixed(tmp_path, reason, old, new):
    tool, wrong = compiler("tir"), COPY.replace(old, new)
    before, after = (tool.adopt(tvm.script.from_source(text)) for text in (COPY, wrong))
    fields = {"after": after, "element": Element(1, (0, 0), 0.1) if reason == "values" else None}
    for body, shows in ((returning("tvm.script.from_source", wrong), True), ("pass", False)):
        assert run_here(tool.script(failure(tmp_path, before, body, reason, **fields))) is shows


@pytest.mark.parametrize(
    ("reason", "old", "new"),
    [
        ("values", "Neg(x)", "Abs(x)"),
        ("precision", "Neg(x)", "Abs(x)"),
        ("ieee", "Neg(x)", "Abs(x)"),
        ("interface", "y", "z"),
        ("interface", "(float[2] y) { y = Neg(x)", "(float[1] y) { y = ReduceSum(x)"),
        ("ill-formed", "Neg(x)", "Neg(w)"),
        ("does-not-load", "Neg(x)", "Neg(x, x)"),
    ],
)
def test_each_defect_of_onnx_shows_until_it_is_fixed(tmp_path, reason, old, new):
    wrong = (
        NEGATION.replace(f"] {old}) {{ {old}", f"] {new}) {{ {new}")
        if old == "y"
        else NEGATION.replace(old, new)
    )
    element = {"values": Element(0, (1,), 0.1), "precision": Element(0, (1,), 0), "ieee": Element(0, (0,), 0)}
    fields = {
        "after": onnx.parser.parse_model(wrong),
        "element": element.get(reason),
        "inputs": {"x": np.array([0, 1], np.float32)},
    }
    for body, shows in ((returning("onnx.parser.parse_model", wrong), True), ("pass", False)):
        found = failure(tmp_path, onnx.parser.parse_model(NEGATION), body, reason, **fields)
        result = run_here(compiler("onnx").script(found))
        assert (result is True or str(result).startswith("!")) if shows else result is False


@pytest.mark.parametrize(
    ("reason", "body", "fields", "code"),
    [
        ("died", "os.abort()", {}, 1),
        ("died", "pass", {}, 0),
        ("memory", "bytearray(2**34)", {}, 1),
        ("exception", "raise SystemExit(0)", {}, 1),
        ("exception", "return 'done'", {}, 1),
        ("exception", "raise type('Declined', (Exception,), {})", {}, 0),
        ("exception", "(", {}, 2),
        ("exception", "calls.append(1); assert len(calls) < 9", {"tries": 9}, 1),
        ("exception", "calls.append(1); assert len(calls) < 2", {"earlier": [NEGATION]}, 1),
        ("exception", "calls.append(1); assert len(calls) < 2", {}, 0),
    ],
)
def test_the_exit_code_of_a_crash(tmp_path, reason, body, fields, code):
    fields = fields | {"earlier": [*map(onnx.parser.parse_model, fields.get("earlier", ()))]}
    found = failure(tmp_path, onnx.parser.parse_model(NEGATION), body, reason, "crashed", **fields)
    assert exit_code(tmp_path, compiler("onnx").script(found), reason) == code


def test_text_cannot_close_its_literal():
    assert ast.literal_eval(quoted(HOSTILE)) == f"\n{HOSTILE}\n"


@pytest.mark.parametrize("name", ["a.b/0", "float", HOSTILE])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_the_model_in_a_repro_is_the_model(tmp_path, name, dtype):
    values = np.array([1 / 3, -0.0, np.inf]).astype(dtype)
    tensor = numpy_helper.from_array(values, name)
    nodes = [
        helper.make_node("Constant", [], ["c"], value=tensor),
        helper.make_node("Add", ["c", name], ["y"]),
    ]
    result = helper.make_tensor_value_info("y", tensor.data_type, [3])
    model = helper.make_model(helper.make_graph(nodes, name, [], [result], [tensor]))
    assert as_text(model) or name == HOSTILE
    body = (
        "from onnx.numpy_helper import to_array; (w,), c = program.graph.initializer, program.graph.node[0]; "
        f"assert (w.name, to_array(w).tobytes()) == {name, values.tobytes()!r}; "
        "assert to_array(w).tobytes() == to_array(c.attribute[0].t).tobytes()"
    )
    assert run_here(compiler("onnx").script(failure(tmp_path, model, body, "exception", "crashed"))) is False


@pytest.mark.parametrize("values", [[-0.0] * 9, [0.0] * 8 + [-0.0], [0.0, -0.0, np.nan], [1 / 3] * 9, []])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_an_input_is_written_exactly(values, dtype):
    array, names = np.array(values, dtype), {"np": np}
    exec(Literals("np").collection("inputs", {HOSTILE: array}), names)
    assert names["inputs"][HOSTILE].tobytes() == array.tobytes()


def test_a_plainer_repro_must_fail_in_the_same_way():
    passing, other, same = (Script([], "", trial) for trial in ("pass", "1 / 0", "assert 0 > 1"))
    whole = Script([], "", "assert False")
    found = Finding(id="t/a", target="t", verdict="refuted", form="onnx")
    assert plainest(whole._replace(plainer=[passing, other, same]), found) == (2, True)
    assert plainest(whole._replace(plainer=[same, other]), found) == (0, True)
    assert plainest(passing, found) == (None, True)
    assert plainest(Script([], "import no_such_module", "assert False"), found) == (None, False)


def test_a_report_holds_the_repro_and_only_the_versions_that_matter():
    versions = dict.fromkeys(("python", "onnx", "onnxslim", "onnxsim", "apache-tvm", "z3-solver"), "1")
    found = Finding(
        id="onnx.onnxslim/x",
        target="onnx.onnxslim",
        verdict="refuted",
        form="onnx",
        before="OLD",
        versions=versions,
    )
    report = bug_report(found, "the ``` repro", Script([], "", ""))
    assert "````python\nthe ``` repro\n````" in report and "`onnx 1, onnxslim 1, python 1`" in report
    assert "OLD" not in report and "OLD" in bug_report(found)
