"""Running a model as it is written. This file is also a part of repro.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fusionverify.adapters.standalone import blame, compare, witness

Session = Callable[[Sequence[str] | None, Mapping[str, Any]], Sequence[Any]]


_CANNOT = (
    "NOT_IMPLEMENTED",
    "is not a registered function/op",
    "under development",
    "Unsupported model IR version",
)


def reference(model: Any) -> Session:
    from onnx.reference import ReferenceEvaluator

    run: Session = ReferenceEvaluator(model).run
    return run


def in_onnxruntime(model: Any) -> Session | None:
    """None for a legal model that it has no kernels for."""
    options = onnxruntime.SessionOptions()
    # A default session would rewrite *before* in the same wrong way, and the two would agree.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        run: Session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        ).run
    except Exception as error:
        if any(sign in str(error) for sign in _CANNOT):
            return None
        raise
    return run


def session(model: Any, literally: bool) -> Session:
    """onnxruntime computes float16 graphs in float32, which hides a loss of precision."""
    return (None if literally else in_onnxruntime(model)) or reference(model)


def parse(content: bytes | str) -> Any:
    return onnx.load_from_string(content.encode() if isinstance(content, str) else content)


def _run(model: Any, inputs: Mapping[str, Any], outputs: Sequence[str], literally: bool) -> list[Any]:
    names = {each.name for each in model.graph.input}
    feed = {name: x for name, x in inputs.items() if name in names}
    return [np.asarray(each) for each in session(model, literally)(outputs, feed)]


def _interface(model: Any) -> object:
    stored = {each.name for each in model.graph.initializer}
    return [
        sorted({each.name for each in ports} - stored) for ports in (model.graph.input, model.graph.output)
    ]


def examine(finding: dict[str, Any], before: Any, rewrite: Any) -> str | None:
    given = parse(before.SerializeToString())
    result = rewrite(given)
    after = given if result is None else result
    if finding["verdict"] == "crashed":
        return None
    print(onnx.printer.to_text(after))
    inputs = dict(zip((each[0] for each in finding["witness"]), witness(finding), strict=True))
    stored = {each.name for each in before.graph.initializer}
    for each in before.graph.input:
        if each.name not in inputs and each.name not in stored:
            kind = each.type.tensor_type
            inputs[each.name] = np.ones(
                [d.dim_value or 2 for d in kind.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
            )
    if finding["reason"] == "interface" and _interface(before) != _interface(after):
        return f"the inputs and outputs change from {_interface(before)} to {_interface(after)}"
    if finding["reason"] == "ill-formed":
        blame("checking the result", onnx.checker.check_model, after)
    how = inputs, [each.name for each in before.graph.output], finding["reason"] == "precision"
    return compare(finding, _run(before, *how), blame("loading or running the result", _run, after, *how))
