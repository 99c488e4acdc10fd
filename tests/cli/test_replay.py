"""A stored finding is data: nothing that it names is imported, run or followed."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, reduction
from msgspec.structs import replace

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir import storage
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Encoded, Graph, Input, Node

STORED = ROOT / "tests/released/format-1/run/findings/tvm.fuse_reduction_epilogue--relu"
MARKING = "open('marker', 'w').close()\n\n\ndef fuse(program):\n    return program\n"


def stored(**fields):
    record = shutil.copytree(STORED, Path("found")) / "finding.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | fields))
    Path("theirs.py").write_text(MARKING)


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "theirs.py:fuse", "rewrite": "theirs.py:fuse"},
        {"target": "theirs.py:fuse", "rewrite": "/gone/theirs.py:fuse"},
        {"target": "other", "rewrite": "theirs:fuse"},
        {"rewrite": "theirs.py:fuse", "fusion": "theirs.py:fuse"},
        {"rewrite": "fusionverify.linear.analyzer:analyze", "fusion": "theirs.py:fuse"},
    ],
)
def test_code_that_a_finding_names_runs_only_when_the_user_names_it_too(cli, fields):
    stored(**fields)
    result = cli("replay", "found")
    assert result.code == 2 and not Path("marker").exists()
    command = shlex.split(result.err.partition("run: ")[2])
    assert command[:3] == ["fusionverify", "replay", "found"] and "theirs" in command[-1]
    cli(*command[1:])
    assert Path("marker").exists()


@pytest.mark.parametrize(
    ("form", "rewrite", "fusion"),
    [
        ("graph", "fusionverify.analysis:analyze", "fusionverify.fusion.linear:fuse_linear"),
        ("graph", "fusionverify.fusion.linear:fuse_linear", None),
        ("loops", "fusionverify.fusion.epilogue:fuse_reduction_epilogue", None),
    ],
)
def test_our_functions_are_found_by_their_names_of_the_first_release(cli, form, rewrite, fusion):
    program = fv.linear_chain([np.eye(2), np.eye(2)]) if form == "graph" else reduction()
    stored(target="other", form=form, rewrite=rewrite, fusion=fusion, program=storage.plain(program))
    result = cli("replay", "found")
    assert (result.code, result.err) == (0, "")


def test_an_installed_target_is_called_whatever_the_finding_says_of_its_code(cli):
    stored(rewrite="theirs.py:fuse")
    assert cli("replay", "found").code == 1 and not Path("marker").exists()


@pytest.mark.parametrize("more", [(), ("--target", "tvm.fuse_reduction_epilogue")])
def test_stored_tvmscript_is_not_run(cli, more):
    stored(program=None)
    script = Path("found/before.py")
    script.write_text("import os\nopen('marker', 'w').close()\n" + script.read_text())
    result = cli("replay", "found", *more)
    assert (result.code, Path("marker").exists()) == (2, False)
    assert "fusionverify check found/before.py --target tvm.fuse_reduction_epilogue" in result.err


def test_a_link_in_place_of_the_program_is_not_followed(cli):
    stored(program=None, form="onnx", target="onnx.onnxruntime")
    Path("found/before.onnx").symlink_to(ROOT / "tests/released/format-1/fused.onnx")
    assert "holds no program" in cli("replay", "found").err


@pytest.mark.parametrize(
    "step",
    [{"name": "__setattr__"}, {"name": "annotate", "args": ["reduce", "pragma_import_llvm", "other.ll"]}],
)
def test_a_stored_step_is_only_a_primitive(cli, step):
    program = json.loads((STORED / "finding.json").read_text())["program"]
    stored(program={"type": "scheduled", "program": program, "steps": [step]})
    result = cli("replay", "found")
    assert result.code == 2 and "steps[0]" in result.err


def test_a_stored_program_calls_nothing_outside_itself():
    import tvm

    def relax(op, *attrs):
        return Graph((Input("x", (2,), "float32"),), (), (Node(op, ("x",), "y", attrs),), ("y",))

    function = Encoded(tvm.ir.save_json(tvm.relax.ExternFunc("runtime.ModuleLoadFromFile")).encode())
    loops = reduction()
    linking = replace(loops.body[0], annotations=(("pragma_import_llvm", "other.ll"),))
    for form, program in (
        ("relax", relax("relax.call_pure_packed")),
        ("relax", relax("relax.nn.relu", ("call", "value tensor"), ("argument0", function))),
        ("tir", replace(loops, body=(linking, *loops.body[1:]))),
    ):
        with pytest.raises(Unsupported, match=r"outside the program|pragma_import"):
            compiler(form).emit(program)
