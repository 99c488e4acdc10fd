"""Running a model as it is written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnxruntime

from fusionverify.adapters.onnx.lift import opset_of
from fusionverify.adapters.onnx.ordering import sorted_model
from fusionverify.adapters.onnx.spellings import FIRST_CHECKED
from fusionverify.ir.dtypes import FOREIGN

Session = Callable[[Sequence[str] | None, Mapping[str, Any]], Sequence[Any]]


_CANNOT = (
    "NOT_IMPLEMENTED",
    "is not a registered function/op",
    "under development",
    "Unsupported model IR version",
)


def reference(model: Any) -> Session:
    from onnx.reference import ReferenceEvaluator

    from fusionverify.adapters.onnx import legacy

    kernels = legacy.kernels() if opset_of(model) < FIRST_CHECKED else None
    run: Session = ReferenceEvaluator(sorted_model(model), new_ops=kernels).run
    return run


def has_foreign_ports(model: Any) -> bool:
    """onnxruntime takes no array of a type from ml_dtypes, and gives its bits as integers, if anything."""
    codes = {each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)}
    return any(onnx.helper.tensor_dtype_to_np_dtype(code).name in FOREIGN for code in codes if code)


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


def parse(content: bytes | str) -> Any:
    return onnx.load_from_string(content.encode() if isinstance(content, str) else content)
