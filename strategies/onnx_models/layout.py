"""Operators that only move or convert elements."""

import math

from fusionverify.ir.symbols import is_symbolic
from fusionverify.strategies.onnx_models.draft import ModelDraft


def _sliced(d: ModelDraft, value: str, start: int) -> str:
    if d.opset < 10 or d.shape(value)[-1] <= start or is_symbolic(d.shape(value)[-1]):
        return value
    bounds = (("starts", start), ("ends", 2**31 - 1), ("axes", d.rank(value) - 1), ("steps", 1))
    return d.node("onnx.Slice", value, *(d.literal(name, [each], "int64") for name, each in bounds))


def reshape(d: ModelDraft, value: str) -> str:
    kind, shape = d.traits.get("reshape"), d.shape(value)
    if not kind or not shape:
        return value
    if kind == "flatten":
        return d.node("onnx.Flatten", value, axis=len(shape) - 1)
    if kind == "unsqueeze":
        return d.with_axes("Unsqueeze", value, [1])
    shapes = {"column": (*shape, 1), "regrouped": (*shape[::-1], 1), "flat": (math.prod(shape),)}
    return d.reshape(value, shapes.get(kind, shape))


def stacked(d: ModelDraft, value: str) -> str:
    shape = d.shape(value)
    match d.traits.get("stacked-reshapes") if shape else None:
        case "back":
            return d.reshape(d.reshape(value, (math.prod(shape),)), shape)
        case "squeezes":
            value = d.with_axes("Unsqueeze", value, [0, 2])
            return d.with_axes("Squeeze", d.with_axes("Squeeze", value, [0]), [1])
        case "unsqueezes":
            return d.with_axes("Unsqueeze", d.with_axes("Unsqueeze", value, [-1]), [1])
        case "transposes":
            return d.node("transpose", d.node("transpose", value, axes=[*range(1, len(shape)), 0]))
        case "slices":
            return _sliced(d, _sliced(d, value, 1), 1)
        case "concats" if not is_symbolic(shape[-1]):
            other, axis = d.node("negative", value), len(shape) - 1
            return d.node("concat", d.node("concat", value, other, axis=axis), other, axis=axis)
    return value


def copied_dimension(d: ModelDraft, value: str) -> str:
    """In the shape of a Reshape, 0 stands for the operand's size on that axis."""
    if not (kind := d.traits.get("copied-dimension")) or not d.shape(value):
        return value
    if kind == "second":
        value = d.reshape(value, (1, math.prod(d.shape(value))))
    return d.reshape(value, (0, -1))


def no_op(d: ModelDraft, value: str) -> str:
    rank = d.rank(value)
    match d.traits.get("no-op"):
        case None:
            return value
        case "dropout" if d.is_float:
            return d.node("onnx.Dropout", value)
        case "expand":
            return d.node("onnx.Expand", value, d.literal("shape", [1] * max(rank, 1), "int64"))
        case "transpose" if rank:
            return d.node("transpose", value, axes=list(range(rank)))
        case "concat" if rank:
            return d.node("concat", value, axis=0)
        case "slice" if rank:
            return _sliced(d, value, 0)
    return d.node("identity", value)


def cast(d: ModelDraft, value: str) -> str:
    if not (kind := d.traits.get("cast")):
        return value
    if kind != "same":
        value = d.node("cast", value, dtype=kind)
    return d.node("cast", value, dtype=d.dtype)
