"""Running a model as it is written. This file is also a part of repro.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fusionverify.adapters.standalone import blame, compare, witness

Session = Callable[[Sequence[str] | None, Mapping[str, Any]], Sequence[Any]]


def _reference(model: Any) -> Session:
    from onnx.reference import ReferenceEvaluator

    run: Session = ReferenceEvaluator(model).run
    return run


def _has_float16(graph: Any) -> bool:
    types = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)]
    types += [
        each.i
        for node in graph.node
        if node.op_type == "Cast"
        for each in node.attribute
        if each.name == "to"
    ]
    return bool({onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}.intersection(types))


def session(model: Any) -> Session:
    """Raises `NotImplementedError` for a legal model that neither runtime has kernels for."""
    options = onnxruntime.SessionOptions()
    # A default session would rewrite *before* in the same wrong way, and the two would agree.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        run: Session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        ).run
    except Exception as error:
        if not any(
            sign in str(error)
            for sign in ("NOT_IMPLEMENTED", "is not a registered function/op", "under development")
        ):
            raise
        return _reference(model)
    # onnxruntime computes float16 graphs in float32, which would hide a loss of precision.
    if _has_float16(model.graph) and len(model.graph.node) < 100:
        try:
            return _reference(model)
        except (NotImplementedError, RuntimeError):
            return run
    return run


def parse(content: bytes | str) -> Any:
    return onnx.load_from_string(content.encode() if isinstance(content, str) else content)


def _run(model: Any, inputs: Mapping[str, Any]) -> list[Any]:
    names = {each.name for each in model.graph.input}
    return [
        np.asarray(each)
        for each in session(model)(None, {name: x for name, x in inputs.items() if name in names})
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
    return compare(finding, _run(before, inputs), blame("loading or running the result", _run, after, inputs))
