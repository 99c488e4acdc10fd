"""The Linear layer at the start of each graph."""

import math
from collections.abc import Sequence

from fusionverify.ir.symbols import is_symbolic
from fusionverify.strategies.onnx_models.draft import BATCH, ModelDraft


def first_layer(d: ModelDraft) -> str:
    rows, inner, columns = d.traits.get("extents", (3, 3, 3))
    vector, batched, wide = (d.traits.get(name) for name in ("vector-operand", "batched-input", "wide-bias"))
    shape = [1 if batched == "one-row" or wide in ("rows", "batch") else rows, inner]
    if batched or wide == "batch" or d.traits.get("transposed") == "batch":
        shape.insert(0, 2)
    if vector in ("input", "both"):
        shape = [inner]
    elif d.has("symbolic-batch") and shape[0] > 1:
        shape[0] = BATCH
    weight = [inner] if vector in ("weight", "both") else [inner, columns]
    if batched == "and-weight" and len(weight) == 2:
        weight.insert(0, 1 if shape[0] == BATCH else 2)
    gemm = d.has("gemm", "gemm-alpha", "gemm-beta", "gemm-transposed")
    # onnxruntime has no Gemm for integers.
    value = (_gemm if gemm and d.is_float and len(weight) == 2 else _matmul)(d, shape, weight)
    d.marks["layer"] = value
    return value


def _swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _input(d: ModelDraft, shape: Sequence[int]) -> str:
    kind, axes = d.traits.get("transposed"), _swapped(len(shape))
    if kind in ("input", "twice", "batch") and len(shape) > 1:
        axes = [1, 0, 2] if kind == "batch" else axes
        value = d.input("x", shape if kind == "twice" else [shape[axis] for axis in axes])
        for _ in range(1 + (kind == "twice")):
            value = d.node("transpose", value, axes=axes)
    else:
        value = d.input("x", shape)
    if d.traits.get("scaled-product") == "input":
        value = d.node("mul", value, d.filled("factor", 3))
    d.marks["input"] = value
    return value


def _weight(d: ModelDraft, shape: Sequence[int]) -> str:
    kind, transposed = d.traits.get("computed-weight"), d.traits.get("transposed") == "weight" and shape[1:]
    stored = [shape[axis] for axis in _swapped(len(shape))] if transposed else shape
    if kind == "product" and stored[1:]:
        value = d.node("matmul", d.weight("U", (*stored[:-1], 2)), d.weight("V", (2, stored[-1])))
    else:
        value = d.marks["weight"] = (d.input if kind == "input" else d.weight)("W", stored)
    if kind == "sum":
        value = d.node("add", value, d.weight("dW", stored))
    return d.node("transpose", value, axes=_swapped(len(shape))) if transposed else value


def _after_product(d: ModelDraft, value: str) -> str:
    kind = d.traits.get("scaled-product")
    if d.traits.get("transposed") == "result" and d.rank(value) > 1:
        value = d.node("transpose", value, axes=_swapped(d.rank(value)))
    if kind in ("result", "higher-rank"):
        shape = (1,) * (d.rank(value) + 1) if kind == "higher-rank" else ()
        return d.node("mul", value, d.filled("factor", 3, shape))
    if kind == "divided":
        return d.node("div", value, d.literal("divisor", 4))
    if kind == "dividend" and d.is_float:
        return d.node("div", d.filled("dividend", 4), value)
    return value


def _bias(d: ModelDraft, shape: Sequence[int], may_widen: bool = True) -> str:
    form, last = d.traits.get("bias-form", ""), tuple(shape[-1:])
    forms = {"matrix": shape[-2:], "row": (1, *last), "column": (*shape[-2:-1], 1), "scalar": ()}
    wide = {
        "higher-rank": (2, *(1,) * len(shape[1:]), *last),
        "unit-rank": (*(1,) * len(shape), *last),
        **(dict.fromkeys(("rows", "batch"), (2, *last)) if tuple(shape[-2:-1]) in ((), (1,)) else {}),
    }
    own = shape[-2:] if d.traits.get("shared-initializer") == "weight-as-bias" else forms.get(form, last)
    own = wide.get(d.traits.get("wide-bias", ""), own) if may_widen else own
    if form == "input":
        return d.operand("b", own)
    d.marks["bias"] = d.filled("b", 0, own) if d.has("zero-bias") else d.weight("b", own)
    return d.marks["bias"]


def _is_unbiased(d: ModelDraft) -> bool:
    return d.traits.get("bias-form") == "none" or d.traits.get("batch-norm") == "no-bias"


def _biased(d: ModelDraft, value: str) -> str:
    if _is_unbiased(d):
        return value
    operands = [value, _bias(d, d.shape(value))][:: -1 if d.traits.get("bias-form") == "first" else 1]
    # Sum with two operands would be written as Add.
    if d.traits.get("gemm") == "then-sum" and d.is_float:
        operands.append(d.weight("c", d.shape(value)[-1:]))
    return d.node("add", *operands)


def _matmul(d: ModelDraft, shape: Sequence[int], weight: Sequence[int]) -> str:
    d.marks["product"] = d.node("matmul", _input(d, shape), _weight(d, weight))
    return _biased(d, _after_product(d, d.marks["product"]))


def _gemm(d: ModelDraft, shape: Sequence[int], weight: Sequence[int]) -> str:
    """An input that is no matrix is reshaped around the Gemm, as exporters do."""
    flipped = d.traits.get("gemm-transposed")
    flip_a, flip_b = flipped in ("input", "both") and len(shape) == 2, flipped in ("weight", "both")
    rows, value = math.prod(shape[:-1]), _input(d, shape[::-1] if flip_a else shape)
    if len(shape) != 2:
        value = d.reshape(value, (rows, shape[-1]))
    operands = [value, _weight(d, weight[::-1] if flip_b else weight)]
    apart = d.traits.get("gemm", "with-bias") != "with-bias" or d.has("wide-bias") or _is_unbiased(d)
    if not apart:
        operands.append(_bias(d, (rows, weight[1]), may_widen=False))
    elif d.opset < 11:
        operands.append(d.filled("C", 0, weight[1:]))
    value = d.marks["product"] = d.node(
        "onnx.Gemm",
        *operands,
        alpha=d.traits.get("gemm-alpha"),
        beta=d.traits.get("gemm-beta"),
        transA=1 if flip_a else None,
        transB=1 if flip_b else None,
    )
    if len(shape) != 2:
        value = d.reshape(value, (*shape[:-1], weight[1]))
    value = _after_product(d, value)
    return _biased(d, value) if apart else value


def second_layer(d: ModelDraft, value: str) -> str:
    kind, shape = d.traits.get("second-layer"), d.shape(value)
    if not kind or not shape or is_symbolic(shape[-1]):
        return value
    value = d.node("matmul", value, d.weight("W2", (shape[-1], shape[-1] if shape[-1] < 5 else 2)))
    return d.node("add", value, d.weight("b2", d.shape(value)[-1:])) if kind == "biased" else value
