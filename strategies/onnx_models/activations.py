"""Clips, activations, and the GELU patterns."""

import math

import numpy as np

from fusionverify.strategies.onnx_models.draft import ModelDraft

_RELU = (0, None)
_CLIPS: dict[str, dict[str, tuple[tuple[int | None, int | None], ...]]] = {
    "stacked-clips": {
        "overlapping": ((-2, 3), (-1, 5)),
        "relu-clip": (_RELU, (-1, 4)),
        "clip-relu": ((-1, 4), _RELU),
        "relu-relu": (_RELU, _RELU),
        "one-sided": ((-2, None), (None, 3)),
    },
    "disjoint-clips": {"rising": ((-2, 1), (3, 5)), "falling": ((3, 5), (-2, 1))},
    "negative-clip": {"then-relu": ((-5, -2), _RELU), "after-relu": (_RELU, (-5, -2))},
}
_EXTREMA = {
    "max-min": (("max", -1), ("min", 4)),
    "min-max": (("min", 4), ("max", -1)),
    "min-min": (("min", 4), ("min", 2)),
    "max-max": (("max", 2), ("max", -1)),
    "crossed": (("max", 4), ("min", -1)),
}


def clips(d: ModelDraft, value: str) -> str:
    for trait, variants in _CLIPS.items():
        for limits in variants.get(d.traits.get(trait, ""), ()):
            value = d.relu(value) if limits == _RELU else d.clip(value, *limits)
    if d.has("min-max", "wide-bound") and d.can_compare:
        shapes = {"unit-rank": (1,) * (d.rank(value) + 1), "vector": d.shape(value)[-1:]}
        for op, bound in _EXTREMA[d.traits.get("min-max", "max-min")]:
            value = d.node(
                op, value, d.filled("bound", bound, shapes.get(d.traits.get("wide-bound", ""), ()))
            )
    return value


def activation(d: ModelDraft, value: str) -> str:
    if not (kind := d.traits.get("activation")):
        return value
    if kind == "clip":
        return d.clip(value, 0, 6)
    if kind == "relu" or not d.is_float or not d.rank(value):
        return d.relu(value)
    if kind == "leaky-relu":
        return d.node("leaky_relu", value, alpha=0.25) if d.dtype != "float64" else d.relu(value)
    return d.node("onnx.Softmax", value, axis=d.rank(value) - 1) if kind == "softmax" else d.node(kind, value)


def gelu(d: ModelDraft, value: str) -> str:
    if not d.is_float or not d.has("gelu", "gelu-constant", "gelu-operand", "wide-gelu-constant"):
        return value
    wrong, operand = d.traits.get("gelu-constant"), d.traits.get("gelu-operand")
    kind = d.traits.get("gelu", "tanh" if wrong == "exponent" else "erf")
    if d.dtype == "float64" and kind not in ("quick", "silu"):
        kind = "tanh"  # onnxruntime has no Erf for float64.
    if kind == "operator" and d.opset >= 20:
        return d.node("onnx.Gelu", value)
    shape = (1,) * (d.rank(value) + 1) if d.has("wide-gelu-constant") else ()

    def constant(role: str, usual: float) -> str:
        return d.literal(role, np.full(shape if role == "inner" else (), usual + (role == wrong)))

    outer = d.operand("z", d.shape(value)) if operand == "other" else value
    if kind in ("quick", "silu"):
        inner = value if kind == "silu" else d.node("mul", value, constant("inner", 1.702))
        return d.node("mul", *[outer, d.node("sigmoid", inner)][:: -1 if operand == "swapped" else 1])
    if kind == "tanh":
        cube = d.node("mul", d.node("onnx.Pow", value, constant("exponent", 3)), constant("cubic", 0.044715))
        inner = d.node("mul", d.node("add", value, cube), constant("inner", math.sqrt(2 / math.pi)))
        gate = d.node("tanh", inner)
    else:
        operands = [value, constant("inner", math.sqrt(2))]
        gate = d.node("erf", d.node("div", *operands[:: -1 if operand == "swapped" else 1]))
    gate = d.node("add", gate, constant("one", 1))
    if kind in ("half-first", "tanh"):
        return d.node("mul", d.node("mul", outer, constant("half", 0.5)), gate)
    return d.node("mul", d.node("mul", outer, gate), constant("half", 0.5))
