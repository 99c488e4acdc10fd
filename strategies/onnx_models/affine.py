"""Scales and shifts that can be folded into a layer, and constants that do nothing or nearly so."""

import numpy as np

from fusionverify.ir.symbols import is_symbolic
from fusionverify.strategies.onnx_models.draft import ModelDraft

_NEUTRAL = {
    "times-one": ("mul", 1),
    "plus-zero": ("add", 0),
    "minus-zero": ("sub", 0),
    "over-one": ("div", 1),
    "power-one": ("onnx.Pow", 1),
}
_NEUTRAL_FIRST = {
    "zero-minus": ("sub", 0),
    "one-over": ("div", 1),
    "one-over-times": ("div", 1),
    "zero-plus": ("add", 0),
    "one-times": ("mul", 1),
}


def _higher_rank(d: ModelDraft, value: str, lead: int) -> tuple[int, ...]:
    return (lead, *(1,) * d.rank(value))


def batch_norm(d: ModelDraft, value: str) -> str:
    kind, shape = d.traits.get("batch-norm"), d.shape(value)
    if not kind or not d.is_float or len(shape) < 2 or is_symbolic(shape[1]):
        return value
    statistics = [d.weight(name, shape[1:2]) for name in ("gamma", "beta", "mean")]
    variance = d.literal("variance", np.resize([0.25, 4, 1], shape[1]))
    epsilon = 0.5 if kind == "large-epsilon" else 1e-5
    return d.node("onnx.BatchNormalization", value, *statistics, variance, epsilon=epsilon)


def scale(d: ModelDraft, value: str) -> str:
    if not d.has("scale", "wide-scale"):
        return value
    kind, wide, shape = d.traits.get("scale", ""), d.traits.get("wide-scale"), d.shape(value)
    own = {"scalar": (), "column": (*shape[-2:-1], 1)}.get(kind, shape[-1:])
    if wide == "last-axis":
        value, own = d.reshape(value, (*shape, 1)), shape[-1:]
    elif wide:
        own = (2 if wide == "higher-rank" else 1, *(1,) * len(shape[1:]), *shape[-1:])
    if kind == "divisor":
        sizes = [1 if is_symbolic(size) else size for size in own]
        return d.node("div", value, d.literal("divisor", np.resize([2, -4, 8], sizes)))
    return d.node("mul", value, d.weight("scale", own))


def shift(d: ModelDraft, value: str) -> str:
    if not (kind := d.traits.get("shift")):
        return value
    shape = {"scalar": (), "higher-rank": _higher_rank(d, value, 2)}.get(kind, d.shape(value)[-1:])
    return d.node("sub" if kind == "subtracted" else "add", value, d.weight("shift", shape))


def neutral(d: ModelDraft, value: str) -> str:
    wide, first = d.traits.get("wide-neutral"), d.traits.get("neutral-first")
    shape = _higher_rank(d, value, 2 if wide == "higher-rank" else 1) if wide else ()
    if kind := d.traits.get("neutral-constant", "times-one" if wide and not first else None):
        op, constant = _NEUTRAL[kind if d.is_float or kind != "power-one" else "times-one"]
        value = d.node(op, value, d.filled("neutral", constant, shape))
    if first:
        op, constant = _NEUTRAL_FIRST[first]
        if op == "div" and not d.is_float:
            # An integer division by zero would stop the runtime.
            value = d.node("add", d.node("abs", value), d.literal("one", 1))
        value = d.node(op, d.filled("neutral", constant, shape), value)
        if first == "one-over-times":
            value = d.node("mul", value, d.operand("z", d.shape(value)[-1:]))
    return value


def nearly_neutral(d: ModelDraft, value: str) -> str:
    if not d.is_float:
        return value
    half = d.dtype == "float16"
    if kind := d.traits.get("near-zero"):
        # Only beside an exact zero does so small a constant survive rounding.
        tiny, floor = d.filled("tiny", 2.0 ** (-14 if half else -30)), d.relu(value)
        shifted = d.node("sub" if kind == "subtracted" else "add", floor, tiny)
        value = d.node("div", floor, shifted) if kind == "denominator" else shifted
    if kind := d.traits.get("near-one"):
        factor = d.literal("nearly_one", 1 + 2.0 ** (-6 if half else -17))
        value = d.node("mul" if kind == "factor" else "div", value, factor)
    return value
