"""Every adapter on every operator: what is lifted comes back as it was, and runs as our evaluator says."""

import drafts
import numpy as np
import onnx_drafts
import pytest
import relax_drafts
from helpers import judged
from msgspec.structs import replace
from onnx_helpers import model

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.inference import typing_of
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.ops.schema import load_all
from fusionverify.semantics.graphs import run_machine

OWN = {"onnx": onnx_drafts, "relax": relax_drafts}
CASES = [
    (form, source, name) for form, own in OWN.items() for source in (own, drafts) for name in source.DRAFTS
]


def canonical(graph):
    """Without the names of values, which not every compiler keeps."""
    names = {"": "", **{each.name: k for k, each in enumerate(graph.inputs)}}
    names |= {each.name: replace(each, name="") for each in graph.constants}
    for node in graph.nodes:
        names |= {
            name: (node.op, node.attrs, *map(names.get, node.inputs), k)
            for k, name in enumerate(node.outputs)
            if name
        }
    return [names[name] for name in graph.outputs]


def side_by_side(graphs):
    """One graph of several, since compiling takes a slow compiler as long for one node as for ten."""
    inputs, constants, nodes, outputs = [], [], [], []
    for k, graph in enumerate(graphs):

        def named(*names, k=k):
            return tuple(name and f"{name}_{k}" for name in names)

        inputs += (replace(each, name=named(each.name)[0]) for each in graph.inputs)
        constants += (replace(each, name=named(each.name)[0]) for each in graph.constants)
        nodes += (
            replace(n, inputs=named(*n.inputs), output=named(n.output)[0], more=named(*n.more), label="")
            for n in graph.nodes
        )
        outputs += named(*graph.outputs)
    return replace(
        graphs[0],
        inputs=tuple(inputs),
        constants=tuple(constants),
        nodes=tuple(nodes),
        outputs=tuple(outputs),
    )


def hold_against_the_evaluator(tool, graph, inputs):
    theirs = tool.build(tool.emit(graph))([np.ascontiguousarray(x) for x in inputs])
    for name, a, b in zip(graph.outputs, run_machine(graph, inputs), theirs, strict=True):
        np.testing.assert_allclose(
            a, b, rtol=1e-4, atol=1e-4, strict=True, err_msg=f"{name} of {graph}"[:2000]
        )


@pytest.mark.parametrize(("form", "source", "name"), CASES, ids=[f"{form}-{name}" for form, _, name in CASES])
def test_an_operator_survives_the_round_trip(form, source, name):
    tool = compiler(form)
    for seed in range(12 if tool.is_quick else 3):
        graph, x = source.drafted(name, drafts.Draft(seed))
        lifted = tool.lift(tool.emit(graph))
        assert canonical(tool.lift(tool.emit(lifted))) == canonical(lifted)
        if source is not drafts:
            assert canonical(lifted) == canonical(graph)
        if "whose result is left open" in typing_of(graph).gap:  # Drawn indices may repeat.
            continue
        for ours, spelt in zip(run_machine(graph, [x]), run_machine(lifted, [x]), strict=True):
            np.testing.assert_allclose(ours, spelt, rtol=1e-4, atol=1e-4, strict=True)
        if tool.is_quick:
            hold_against_the_evaluator(tool, graph, [x])


@pytest.mark.parametrize("form", [form for form in OWN if not compiler(form).is_quick])
@pytest.mark.parametrize("seed", range(2))
def test_a_slow_compiler_agrees_with_the_evaluator(form, seed):
    graphs, inputs = zip(
        *(source.drafted(name, drafts.Draft(seed)) for each, source, name in CASES if each == form),
        strict=True,
    )
    hold_against_the_evaluator(compiler(form), side_by_side(graphs), inputs)


def test_every_operator_has_a_draft():
    load_all()
    drawn = {node.op for _, source, name in CASES for node in source.drafted(name, drafts.Draft(0))[0].nodes}
    ours = {
        name
        for name, each in OPERATORS.items()
        if getattr(each.define, "func", each.define).__module__.startswith("fusionverify.")
    }
    registered = {name for name in ours if OPERATORS[name].define.__module__ == "fusionverify.api.extending"}
    assert {name for name in ours - registered - drawn if not name.startswith("aten.")} == {
        "branch",
        "onnx.Range",
        "onnx.ConstantOfShape",
    }


def test_a_node_without_a_model_survives_the_round_trip():
    body = """
        s, i = TopK<axis = 0, largest = 0>(x, k)
        y = Scan<num_scan_inputs = 1, body = b (float[3] e) => (float[3] o) { o = Mul(e, w) }>(s)
    """
    native, tool = (
        model("(float[4, 3] x) => (float[2, 3] y, int64[2, 3] i)", body, k=np.int64([2]), w=np.float32(2)),
        compiler("onnx"),
    )
    graph, x = tool.lift(native), np.arange(12, dtype="float32").reshape(4, 3)
    assert (canonical(tool.lift(tool.emit(graph))), tool.objection(tool.emit(graph))) == (
        canonical(graph),
        None,
    )
    assert [each.tolist() for each in tool.build(tool.emit(graph))([x])] == [
        each.tolist() for each in tool.build(native)([x])
    ]


def test_sizes_stay_symbols_in_the_types():
    parts = Assembly()
    x = parts.input("x", ("n", "m", 4), "float32")
    graph = parts.graph(parts.node("reshape", parts.node("concat", x, x, axis=0), shape=[-1, 2], name="y"))
    assert [str(size) for size in typing_of(graph).types["y"].shape] == ["4*m*n", "2"]
    assert judged(graph, compiler("relax").lift(compiler("relax").emit(graph))).verdict == "proved"


def test_a_node_that_was_stored_once_for_each_output_is_joined(tmp_path):
    split = '{"op": "onnx.Split", "inputs": ["x"], "output": "%s", "attrs": [["result", %d], ["results", 2]]}'
    (tmp_path / "old.json").write_text(
        '{"format": 1, "type": "graph", "inputs": [{"name": "x", "shape": [4], "dtype": "float32"}], "constants": [],'
        f' "nodes": [{split % ("a", 0)}, {split % ("b", 1)}], "outputs": ["b"], "opset": 13}}'
    )
    graph = fv.load(tmp_path / "old.json")
    assert ([node.outputs for node in graph.nodes], run_machine(graph, [np.arange(4.0)])[0].tolist()) == (
        [("a", "b")],
        [2, 3],
    )
