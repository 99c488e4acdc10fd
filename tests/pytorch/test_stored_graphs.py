"""A stored graph is data. A payload here does no more than create a file in the test's folder."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.scripts import Failure
from fusionverify.adapters.torch import examples
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import lookup

TOOL, CODE = compiler("torch"), "open('marker', 'w')"


def one_call(op, attrs, name="x", operands=1):
    parts = Assembly()
    x = parts.input(name, (2, 2), "float32")
    return parts.graph(parts.node(op, *[x] * operands, **attrs))


@pytest.mark.parametrize(
    "graph",
    [
        one_call("torch.save", {"f": "marker"}),
        one_call("torch.from_file", {"arg0": "marker", "shared": True, "size": 4}, operands=0),
        one_call(
            "torch.ops.aten.from_file@default", {"filename": "marker", "shared": True, "size": 4}, operands=0
        ),
        one_call("torch.ops.aten.save", {"arg1": "marker"}),
    ],
    ids=lambda graph: graph.nodes[0].op,
)
def test_no_command_calls_what_is_no_tensor_operator(cli, graph):
    fv.save(graph, "g.json")
    done = cli("check", "g.json", "g.json")
    assert done.code == 3 and graph.nodes[0].op in done.out
    cli("analyze", "g.json")
    with pytest.raises(fv.UsageError, match="not on the list of tensor operators"):
        fv.save(graph, "g.pt2")
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    "op",
    [
        "torch.load",
        "torch.compile",
        "torch.set_default_dtype",
        "torch.Tensor.numpy",
        "torch.Tensor.set_",
        "torch.Tensor.share_memory_",
        "torch.Tensor.__reduce_ex__",
        "torch.nn.DataParallel",
        "torch.operator.call",
        "torch.operator.methodcaller",
        "torch.ops.load_library",
        "torch.ops.aten._print@default",
        "torch.ops.aten.add@__class__",
        "torch.ops.aten.add.Tensor.__class__",
        "torch.add@nothing",
    ],
)
def test_other_names_are_unknown(op):
    assert lookup(op) is None


def test_the_list_holds_our_examples_and_nothing_that_takes_a_path():
    from fusionverify.adapters.torch import allowlist, calls

    texts = set()
    for space in ("aten", "prims"):
        for name in allowlist.LISTED[f"torch.ops.{space}"]:
            packet = calls.target_of(f"torch.ops.{space}.{name}")
            for overload in packet.overloads() if packet else ():
                arguments = getattr(packet, overload)._schema.arguments
                texts |= {each.name for each in arguments if "str" in str(each.type)}
    assert "rounding_mode" in texts and not [name for name in texts if re.search("file|path|url|dir", name)]
    for group in ("pre_grad", "joint_graph", "post_grad", "freezing"):
        for node in (node for graph in examples.drafted(group).values() for node in graph.nodes):
            space, _, name = node.op.partition("@")[0].rpartition(".")
            assert name in allowlist.LISTED[space]


@pytest.mark.parametrize(
    "graph",
    [
        one_call("torch.relu", {f"_=({CODE}), a": 1}),
        one_call("gelu", {f"approximate=({CODE}) and 'none') #": 1}),
        one_call("torch.operator.getattr", {"arg1": "__class__"}),
    ],
)
def test_an_attribute_is_not_code(graph):
    with pytest.raises(Unsupported, match="the attribute"):
        TOOL.emit(graph)


@pytest.mark.parametrize("name", [f"x={CODE}", f"x\n{CODE}", "lambda", "x²", "_modules"])
def test_a_name_is_not_code(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    parts = Assembly()
    x, weight = parts.input(name, (2,), "float32"), parts.constant(f"{name} ", np.ones(2, np.float32))
    gm = TOOL.emit(parts.graph(parts.node("torch.add@Tensor", x, weight, name=name)))
    assert gm(torch.ones(2))[0].tolist() == [2, 2]
    script = TOOL.script(Failure(gm, "passes.py:mine", "refuted", "values", {}))
    constants = [node.value for node in ast.walk(ast.parse(script.setup)) if isinstance(node, ast.Constant)]
    assert "marker" not in constants and not Path("marker").exists()


@torch.library.custom_op("fusionverify_stored::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def test_a_live_program_may_call_what_is_not_listed():
    op, halved = "torch.ops.fusionverify_stored.halve@default", torch.ops.fusionverify_stored.halve.default
    assert lookup(op) is None
    example = TOOL.example(TOOL.adopt((lambda x: halved(x.T), torch.ones(2, 2))))
    assert op in [node.op for node in example.nodes]
    assert TOOL.emit(example)(torch.ones(2, 2)).tolist() == [[0.5] * 2] * 2
