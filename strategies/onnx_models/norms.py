"""Layer and RMS norms, as operators and as the patterns that exporters write."""

import numpy as np

from fusionverify.ir.symbols import is_symbolic
from fusionverify.strategies.onnx_models.draft import ModelDraft

_OF_PATTERNS = ("norm-swapped", "norm-exponent", "norm-keepdims")


def norm(d: ModelDraft, value: str) -> str:
    wanted = d.has("norm", "skip", "norm-axis", "norm-gain", "norm-epsilon", *_OF_PATTERNS)
    if not wanted or not d.is_float or not d.rank(value) or is_symbolic(d.shape(value)[-1]):
        return value
    kind, value = d.traits.get("norm", "layer"), _skip(d, value)
    rank, where = d.rank(value), d.traits.get("norm-axis")
    axes = {"last-two": [-2, -1], "first": [0]}.get(where or "", [-1]) if rank > 1 else [-1]
    if kind == "l2":
        return d.node("div", value, d.with_axes("ReduceL2", value, axes))
    first_opset = {"layer-operator": 17, "rms-operator": 23}.get(kind)
    if first_opset and d.opset >= first_opset and not d.has(*_OF_PATTERNS):
        return _operator(d, value, kind == "layer-operator", axes[0])
    return _pattern(d, value, kind.startswith("layer"), axes, [0] if where == "mixed" else axes)


def _skip(d: ModelDraft, value: str) -> str:
    """Transformers add the skip connection to a tensor of rank 3."""
    if not (kind := d.traits.get("skip")):
        return value
    if d.rank(value) == 2:
        value = d.with_axes("Unsqueeze", value, [0])
    shape = d.shape(value)
    if kind == "biased":
        value = d.node("add", value, d.weight("skip_bias", shape[-1:]))
    return d.node("add", value, d.operand("skip", shape[1:] if kind == "broadcast" else shape))


def _epsilon(d: ModelDraft) -> float:
    given = d.traits.get("norm-epsilon")
    return given if isinstance(given, float) else 2.0**-10


def _operator(d: ModelDraft, value: str, centred: bool, axis: int) -> str:
    shape = d.shape(value)[-1:] if d.traits.get("norm-gain") != "matrix" else d.shape(value)[axis:]
    operands = [d.weight(name, shape) for name in ("gain", "offset")[: 1 + centred]]
    op = "onnx.LayerNormalization" if centred else "onnx.RMSNormalization"
    return d.node(op, value, *operands, axis=axis, epsilon=_epsilon(d))


def _mean(d: ModelDraft, value: str, axes: list[int], drop: bool) -> str:
    """The axes are dropped only where the mean still broadcasts against its operand."""
    shape = d.shape(value)
    left = [size for axis, size in enumerate(shape) if axis not in axes and axis - len(shape) not in axes]
    fits = all(size in (1, other) for size, other in zip(left[::-1], shape[::-1], strict=False))
    return d.with_axes("ReduceMean", value, axes, keepdims=0 if drop and fits else 1)


def _pattern(d: ModelDraft, value: str, centred: bool, axes: list[int], spread_axes: list[int]) -> str:
    swapped, exponent, dropped = (d.traits.get(name) for name in _OF_PATTERNS)
    shape = d.shape(value)
    if centred:
        mean = _mean(d, value, axes, dropped == "both")
        value = d.node("sub", *[value, mean][:: -1 if swapped == "difference" else 1])
    if exponent == "product":
        square = d.node("mul", value, value)
    else:
        square = d.node("onnx.Pow", value, d.literal("exponent", exponent or 2))
    epsilon = _epsilon(d) * (np.arange(shape[-1]) * 64 + 1 if d.traits.get("norm-epsilon") == "vector" else 1)
    variance = d.node("add", _mean(d, square, spread_axes, bool(dropped)), d.literal("epsilon", epsilon))
    value = d.node("div", *[value, d.node("sqrt", variance)][:: -1 if swapped == "quotient" else 1])
    gain = d.traits.get("norm-gain", "")
    if gain == "none":
        return value
    usual = shape[-2:] if len(axes) == 2 else shape[-1:]
    odd = {"higher-rank": (2, *(1,) * len(shape[1:]), shape[-1]), "matrix": shape[-2:], "scalar": ()}
    value = d.node("mul", value, d.weight("gain", odd.get(gain, usual)))
    return d.node("add", value, d.weight("offset", odd.get(gain, usual))) if centred else value
