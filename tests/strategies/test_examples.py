"""The examples are valid, and reach the passes that they are written for."""

import hashlib
from functools import cache
from pkgutil import resolve_name

import numpy as np
import onnx
import pytest

import fusionverify as fv
from fusionverify.adapters.onnx.targets import TARGETS as ONNX_TARGETS
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.tvm.targets import TARGETS as TVM_TARGETS
from fusionverify.strategies.examples import for_onnx, for_relax

TARGETS = {target.name: target for target in (*ONNX_TARGETS, *TVM_TARGETS)}


@cache
def emitted(form):
    graphs = for_onnx() if form == "onnx" else for_relax()
    return {name: compiler(form).emit(graph) for name, graph in graphs.items()}


def rewritten(target, name, **options):
    return resolve_name(target.rewrite)(compiler(target.form).copy(emitted(target.form)[name]), **options)


def essence(model):
    """What each node computes, whatever it and its values are called."""
    graph = model.graph
    known = {each.name: each.name for each in graph.input}
    for each in graph.initializer:
        array = onnx.numpy_helper.to_array(each)
        known[each.name] = (array.dtype.name, array.shape, array.tobytes())
    nodes = []
    for node in graph.node:
        attrs = sorted(each.SerializeToString() for each in node.attribute)
        text = repr((node.domain, node.op_type, attrs, [known.get(name) for name in node.input]))
        nodes.append(hashlib.sha256(text.encode()).hexdigest())
        known |= {name: (nodes[-1], position) for position, name in enumerate(node.output) if name}
    return sorted(nodes), len(graph.initializer), [known.get(each.name) for each in graph.output]


def passes_that_fire(target, name, candidates):
    """Those whose absence alone changes the result. A group whose absence changes nothing is skipped."""
    whole = essence(rewritten(target, name))

    def among(group):
        if not group or essence(rewritten(target, name, without=tuple(group))) == whole:
            return []
        half = len(group) // 2
        return among(group[:half]) + among(group[half:]) if half else group

    return [] if whole == essence(emitted("onnx")[name]) else among(candidates)


def test_every_onnx_example_is_accepted_and_runs():
    for name, model in emitted("onnx").items():
        assert compiler("onnx").objection(model) is None, name
        inputs = [
            np.ones([2 if isinstance(size, str) else size for size in each.shape], each.dtype)
            for each in for_onnx()[name].inputs
        ]
        results = compiler("onnx").build(model)(inputs)
        assert not results.by_stand_in, name
        assert all(np.isfinite(each).all() for each in results), name


def test_every_relax_example_is_well_formed():
    for name, module in emitted("relax").items():
        assert compiler("relax").objection(module) is None, name


def test_every_graph_target_has_the_examples_of_its_form():
    for target in TARGETS.values():
        if target.form != "tir":
            assert resolve_name(target.examples) is {"onnx": for_onnx, "relax": for_relax}[target.form]


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("tvm.FoldBatchnormToConv2D", "conv-batch-norm"),
        ("tvm.DataflowUseInplaceCalls", "elementwise-chain"),
        ("tvm.FuseOpsByPattern", "matmul-add-relu"),
        ("tvm.ConvertLayout", "conv-add"),
        ("onnx.onnxscript_opt_in", "conv-affine"),
        ("onnx.onnxruntime_transformers", "masked-self-attention"),
    ],
)
def test_a_target_without_a_generator_gets_its_example_right(target, name):
    target = TARGETS[target]
    before, after = emitted(target.form)[name], rewritten(target, name)
    assert not compiler(target.form).same(before, after)
    assert fv.check(before, after).verdict in ("proved", "tested")


@pytest.mark.parametrize("tool", ["onnxruntime", "onnxoptimizer", "onnxslim", "onnxscript"])
def test_four_in_five_passes_fire(tool):
    target = TARGETS[f"onnx.{tool}"]
    silent = list(target.passes())
    allowed = len(silent) // 5
    for name in emitted("onnx"):
        fired = passes_that_fire(target, name, silent)
        silent = [each for each in silent if each not in fired]
        if len(silent) <= allowed:
            break
    assert len(silent) <= allowed, silent
