"""How ONNX says our operators. Those in `PLAIN` differ only in name, and are lifted as ours."""

from collections.abc import Sequence
from typing import Any

from fusionverify.adapters.spelling import Speller, Spelling, in_others, take_in_range

PLAIN = {
    **{
        name: name.lower()
        for name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Abs", "Relu", "Not", "And", "Or")
    },
    **{name: name.lower() for name in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Atan")},
    **{
        name: name.lower()
        for name in ("Floor", "Ceil", "Round", "MatMul", "Transpose", "Concat", "Cast", "Identity")
    },
    **{f"Bitwise{name}": f"bit{name.lower()}" for name in ("And", "Or", "Xor")},
    "Neg": "negative",
    "Where": "select",
    "LeakyRelu": "leaky_relu",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}
ATTRIBUTES = {"perm": "axes", "to": "dtype"}
DEFAULT_OPSET = 20
FIRST_CHECKED, LAST_CHECKED = 7, 29
"""Our models were held against the versions of the operators that these opsets, and those between, have."""
ORIGINS = "fusionverify.origins"
CONSTANT_NODE, SHAPES, MINUS_ONE = "constant-node", "inferred-shapes", "unknown-is-minus-one"
"""The habits of a graph."""
_END = 2**63 - 1


def _reduction(name: str) -> Spelling:
    def spell(s: Speller, x: str, axes: Sequence[int] | None = None, keepdims: bool = False) -> str:
        if axes is not None and not axes:
            return x
        if axes and (s.opset or DEFAULT_OPSET) >= (13 if name == "Sum" else 18):
            return s(f"onnx.Reduce{name}", x, s.const(axes), keepdims=int(keepdims))
        return s(f"onnx.Reduce{name}", x, axes=axes, keepdims=int(keepdims))

    return spell


def _slice(s: Speller, x: str, axis: int, start: int, stop: int | None = None, step: int = 1) -> str:
    if step < 0 and start < -s.type(x).shape[axis]:  # ONNX would start at the first element.
        start = stop = 0
    stop = min(stop, _END - 1) if stop is not None else _END if step > 0 else -_END
    return s("onnx.Slice", x, *(s.const([each]) for each in (start, stop, axis, step)))


def _take(s: Speller, x: str, indices: str, axis: int = 0, mode: str = "fast") -> str:
    is_plain = mode in ("fast", "signed") and s.type(indices).dtype in ("int32", "int64")
    return s("onnx.Gather", x, indices if is_plain else take_in_range(s, x, indices, axis, mode), axis=axis)


def _matmul(s: Speller, a: str, b: str, out_dtype: str | None = None) -> str | None:
    return out_dtype and s("matmul", s("cast", a, dtype=out_dtype), s("cast", b, dtype=out_dtype))


def _transpose(s: Speller, x: str, axes: Sequence[int] | None = None) -> str | None:
    if axes is None or (axes and min(axes) >= 0):
        return None
    return s("transpose", x, axes=[axis % len(axes) for axis in axes]) if axes else x


def _concat(s: Speller, *parts: str, axis: int | None = None) -> str | None:
    return s("concat", *parts, axis=-1) if axis is None else None


def _softmax(s: Speller, x: str, axis: int = -1) -> str | None:
    if (s.opset or DEFAULT_OPSET) >= 13 or axis in (-1, s.type(x).rank - 1):
        return s("onnx.Softmax", x, axis=axis)
    weights = s("exp", s("sub", x, s("reduce_max", x, axes=[axis], keepdims=True)))
    return s("div", weights, s("reduce_add", weights, axes=[axis], keepdims=True))


def _renamed(op: str, **fixed: Any) -> Spelling:
    return lambda s, *inputs, **attrs: s(op, *inputs, **attrs, **fixed)


SPELLINGS: dict[str, Spelling] = {
    **in_others(["linear", "dropout", "silu", "ne", "exp2", "log2", "log1p", "rsqrt", "trunc", "floordiv"]),
    **{
        f"reduce_{op}": _reduction(name)
        for op, name in {"add": "Sum", "mul": "Prod", "min": "Min", "max": "Max", "mean": "Mean"}.items()
    },
    "add": lambda s, *args: None if len(args) == 2 else s("onnx.Sum", *args),
    "pow": _renamed("onnx.Pow"),
    "gelu": _renamed("onnx.Gelu"),
    "mod": _renamed("onnx.Mod", fmod=1),
    "floormod": _renamed("onnx.Mod"),
    "shl": _renamed("onnx.BitShift", direction="LEFT"),
    "shr": _renamed("onnx.BitShift", direction="RIGHT"),
    "clip": lambda s, x, *limits: (
        s("onnx.Clip", x, *limits)
        if all(not each or not s.type(each).rank for each in limits)
        else in_others(["clip"])["clip"](s, x, *limits)
    ),
    "softmax": _softmax,
    "matmul": _matmul,
    "transpose": _transpose,
    "concat": _concat,
    "reshape": lambda s, x, shape: s("onnx.Reshape", x, s.const(shape), allowzero=1 if 0 in shape else None),
    "expand": lambda s, x, shape: s("onnx.Expand", x, s.const(shape)),
    "slice": _slice,
    "take": _take,
    "einsum": lambda s, *operands, subscripts: s("onnx.Einsum", *operands, equation=subscripts),
}
