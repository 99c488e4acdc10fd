"""Kernels for the old ways to broadcast, which onnxruntime lacks and `onnx.reference` takes for NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from fusionverify.adapters.onnx.spellings import FIRST_CHECKED
from fusionverify.ir.dtypes import Array

_WITH_AXIS = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")


def _from_axis(operand: Array, axis: int, rank: int) -> Array:
    """Shaped so that its first axis meets this one of the other operand."""
    return operand.reshape(operand.shape + (1,) * (rank - axis % rank - operand.ndim))


def _by_attribute(a: Array, b: Array, axis: int | None) -> Array:
    return b if axis is None or b.size == 1 else _from_axis(b, axis, a.ndim)


def _by_channel(x: Array, slope: Array, axis: int | None) -> Array:
    return _from_axis(slope, 1, x.ndim) if slope.shape == x.shape[1:2] != () else slope


def _kernel(op_type: str, aligned: Callable[[Array, Array, int | None], Array]) -> type:
    """It aligns the second operand, and leaves the rest to the operator of opset 7."""

    def run(self: Any, a: Array, b: Array, axis: int | None = None, **others: Any) -> Any:
        node = type(self.onnx_node)(op_type=op_type, input=["a", "b"], output=["y"])
        plain = load_op("", op_type, FIRST_CHECKED)(node, self.run_params)
        return plain.run(a, np.asarray(aligned(a, b, axis)))

    return type(op_type, (OpRun,), {"op_domain": "", "op_schema": None, "_run": run})


def kernels() -> list[type]:
    return [_kernel("PRelu", _by_channel), *(_kernel(op_type, _by_attribute) for op_type in _WITH_AXIS)]
