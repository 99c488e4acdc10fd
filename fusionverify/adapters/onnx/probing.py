"""Variants of a model that show or disturb its inner values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from fusionverify.ir.dtypes import Array

_SUFFIX = "/fusionverify."


def noise_feed(shaken: Mapping[str, tuple[Array, Array]]) -> dict[str, Array]:
    return {
        f"{name}{_SUFFIX}{part}": values
        for name, pair in shaken.items()
        for part, values in zip(("factor", "addend"), pair, strict=True)
    }


def probed(model: Any, outputs: Sequence[str], dtypes: Mapping[str, Any]) -> Any:
    """A copy with further outputs, in which each value of `dtypes` becomes `value * factor + addend`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for name, dtype in dtypes.items():
        code = helper.np_dtype_to_tensor_dtype(dtype)
        graph.input.extend(
            helper.make_tensor_value_info(f"{name}{_SUFFIX}{part}", code, None)
            for part in ("factor", "addend")
        )
    if dtypes:
        graph.ClearField("node")
        for node in model.graph.node:
            _append_shaken(graph, node, dtypes)
    return copy


def _append_shaken(graph: Any, node: Any, names: Collection[str]) -> None:
    graph.node.append(node)
    graph.node[-1].output[:] = [f"{name}{_SUFFIX}plain" if name in names else name for name in node.output]
    for name in filter(names.__contains__, node.output):
        plain, factor, scaled, addend = (
            f"{name}{_SUFFIX}{part}" for part in ("plain", "factor", "scaled", "addend")
        )
        graph.node.extend(
            [
                helper.make_node("Mul", [plain, factor], [scaled]),
                helper.make_node("Add", [scaled, addend], [name]),
            ]
        )
