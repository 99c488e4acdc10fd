"""The node tests of the installed `onnx` package."""

import importlib
import pkgutil
import random
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from fusionverify.adapters.onnx.lift import lift
from fusionverify.ir.dtypes import widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.semantics.graphs import run_machine

DISAGREEMENTS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "onnxruntime gives our values too",
}
REFUTATIONS = {"test_bernoulli_seed": "the body gives 1 with probability 1 − p, and draws other numbers"}
"""By how the name of an expansion's test starts."""


class NodeTest(NamedTuple):
    name: str
    model: Any
    inputs: list[Any]
    outputs: list[Any]


def _array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _with_constants(model: Any, inputs: list[Any]) -> tuple[Any, list[Any]]:
    """Shapes, axes and other small operands are inputs in the tests, and constants in a real model."""
    fixed, free = onnx.ModelProto(), []
    fixed.CopyFrom(model)
    fixed.graph.ClearField("input")
    fixed.ir_version = max(fixed.ir_version, 4)
    for position, (port, values) in enumerate(zip(model.graph.input, inputs, strict=True)):
        is_setting = values.dtype == np.int64 or (
            position and (values.size == 1 or values.shape == (inputs[0].ndim,))
        )
        if is_setting and (position or len(inputs) > 1):
            fixed.graph.initializer.append(numpy_helper.from_array(values, port.name))
        else:
            fixed.graph.input.append(port)
            free.append(values)
    return fixed, free


def sampled_modules(seed: int, count: int) -> list[str]:
    """Of the modules that define node tests, one for each operator."""
    from onnx.backend.test.case import node

    names = sorted(each.name for each in pkgutil.iter_modules(node.__path__))
    return random.Random(seed).sample(names, count)


@cache
def _cases(modules: tuple[str, ...]) -> list[Any]:
    """Importing a module makes its tests, which is slow. With `modules`, no others are imported."""
    from onnx.backend.test.case import node

    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            importlib.import_module(f"{node.__name__}.{name}")
        return list(node._NodeTestCases if modules else node.collect_testcases(None))


@cache
def node_tests(modules: tuple[str, ...] = ()) -> dict[str, NodeTest]:
    """Those whose inputs and outputs are all tensors of numbers."""
    found = {}
    for case in _cases(modules):
        inputs, outputs = ([_array(each) for each in side] for side in case.data_sets[0])
        if all(
            isinstance(each, np.ndarray | np.generic) and each.dtype.kind not in "OUS"
            for each in inputs + outputs
        ):
            model, free = _with_constants(case.model, [np.asarray(each) for each in inputs])
            found[case.name] = NodeTest(case.name, model, free, [np.asarray(each) for each in outputs])
    return found


def expansions() -> Iterator[tuple[str, Any, Any]]:
    """The name of each test of a function body, the model of the same test of its operator, and its own."""
    tests = node_tests(())
    models = {case.name: tests[case.name].model if case.name in tests else case.model for case in _cases(())}
    for name, expanded in models.items():
        plain, marker, _ = name.partition("_expanded")
        if marker and plain in models:
            yield name, models[plain], expanded


def evaluator_agrees(test: NodeTest) -> bool | None:
    """None if something in the test is not modelled."""
    try:
        results = run_machine(lift(test.model), test.inputs)
    except Unsupported:
        return None
    except Malformed:
        return False
    narrow = any(each.dtype.itemsize == 2 and each.dtype.kind not in "iu" for each in test.outputs)
    tolerance = 2e-2 if narrow else 1e-3
    return all(
        (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        and np.allclose(
            widest(ours),
            widest(theirs),
            tolerance * (ours.dtype.kind not in "iub"),
            tolerance / 10,
            equal_nan=True,
        )
        for ours, theirs in zip(results, test.outputs, strict=True)
    )
