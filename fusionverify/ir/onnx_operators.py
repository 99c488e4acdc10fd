"""The ONNX operators that have no plain counterpart, with ONNX's own inputs, attributes and defaults.

Each is named `onnx.<type>`, or `com.microsoft.<type>` for onnxruntime's, and gets the graph's `opset`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fusionverify.ir import operators as plain
from fusionverify.ir.dtypes import FLOATS, holds, stored
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.tensors import Known, Tensor, Tensors, axis_of, bad_shape, integers

Maybe = Tensor | None
# A float attribute has 32 bits, and so has its default, which shows in a float64 model.
_EPSILON, _SKIP_EPSILON, LEAKY_ALPHA, _QUICK_ALPHA = np.array([1e-5, 1e-12, 0.01, 1.702], np.float32).tolist()
_LARGEST_ENDS = (2**31 - 1, 2**63 - 1)
_WIDE_STASH_TYPES = (1, 11)  # ONNX's codes for float32 and float64.


def _scaled(t: Tensors, x: Tensor, factor: float) -> Tensor:
    if factor != 1 and x.dtype not in FLOATS:
        raise Unsupported("a scale on integers")
    return x if factor == 1 else plain.with_attribute(t, "mul", x, factor)


def _same_shape(result: Tensor, like: Tensor) -> Tensor:
    if result.shape != like.shape:
        raise bad_shape(f"an operand widens the result from {like.shape} to {result.shape}")
    return result


def gemm(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    c: Maybe = None,
    *,
    opset: int,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if (a.rank, b.rank) != (2, 2) or (c is None and opset < 11):
        raise bad_shape("Gemm needs two matrices, and before opset 11 also a bias")
    product = _scaled(
        t, t.matmul(plain.transpose(t, a) if transA else a, plain.transpose(t, b) if transB else b), alpha
    )
    return product if c is None else _same_shape(t.map("add", product, _scaled(t, c, beta)), product)


def fused_gemm(
    t: Tensors, *args: Any, activation: str, activation_alpha: float = LEAKY_ALPHA, opset: int, **attrs: Any
) -> Tensor:
    product = gemm(t, *args, opset=max(opset, 11), **attrs)
    if activation not in ("Relu", "Sigmoid", "Tanh", "LeakyRelu"):
        raise Unsupported(f"FusedGemm with {activation}")
    leaky = partial(plain.ACTIVATIONS["leaky_relu"], alpha=activation_alpha)
    return plain.ACTIVATIONS.get(activation.lower(), leaky)(t, product)


def fused_matmul(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    *,
    opset: int,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, swap: int, batch: int) -> Tensor:
        axes = [*range(1, x.rank - 1), 0, x.rank - 1] if batch else list(range(x.rank))
        return t.transpose(x, axes[:-2] + axes[-2:][::-1] if swap else axes)

    return _scaled(
        t, plain.matmul(t, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha
    )


def clip(
    t: Tensors,
    x: Tensor,
    low: Maybe = None,
    high: Maybe = None,
    *,
    opset: int,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    if opset < 11 and x.dtype == "float64" and None in (min, max):
        raise Unsupported("Clip of float64 to its default limits, which are those of float32,")
    limits = [
        t.const(given, x.dtype) if given is not None else tensor and t.reshape(tensor, ())
        for given, tensor in ((min, low), (max, high))
    ]
    return plain.clip(t, x, *limits)


def reduction(
    before: str | None,
    op: str,
    after: str | None,
    t: Tensors,
    x: Tensor,
    given: Maybe = None,
    *,
    opset: int,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = axes if given is None else integers(given)
    x = t.map("mul", x, x) if before == "square" else t.map(before, x) if before else x
    result = (
        x
        if not chosen and noop_with_empty_axes
        else plain.reduction(op, t, x, chosen or None, bool(keepdims))
    )
    return t.map(after, result) if after else result


def reshape(t: Tensors, x: Tensor, shape: Tensor, *, opset: int, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    if not allowzero and 0 in sizes[x.rank :]:
        raise bad_shape(f"{sizes} copies a dimension that {x.shape} does not have")
    return t.reshape(x, [x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(sizes)])


def unsqueeze(t: Tensors, x: Tensor, given: Maybe = None, *, opset: int, axes: Sequence[int] = ()) -> Tensor:
    chosen, shape = axes if given is None else integers(given), list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(chosen)) for axis in chosen):
        shape.insert(axis, 1)
    return t.reshape(x, shape)


def squeeze(t: Tensors, x: Tensor, given: Maybe = None, *, opset: int, axes: Sequence[int] = ()) -> Tensor:
    chosen = [axis_of(axis, x.rank) for axis in (axes if given is None else integers(given))]
    return t.reshape(x, [n for k, n in enumerate(x.shape) if not (k in chosen if chosen else n == 1)])


def flatten(t: Tensors, x: Tensor, *, opset: int, axis: int = 1) -> Tensor:
    if not -x.rank <= axis <= x.rank:
        raise bad_shape(f"axis {axis} does not exist in {x.rank} dimensions")
    return t.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def split(
    t: Tensors,
    x: Tensor,
    given: Maybe = None,
    *,
    opset: int,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
    result: int = 0,
    results: int = 1,
) -> Tensor:
    if num_outputs not in (0, results):
        raise bad_shape(f"num_outputs is {num_outputs}, and there are {results} outputs")
    size = x.shape[axis_of(axis, x.rank)]
    chunk = -(-size // results)
    sizes = (split if given is None else integers(given)) or [chunk] * (results - 1) + [
        size - chunk * (results - 1)
    ]
    if sum(sizes) != size or len(sizes) != results or min(sizes) < 0:
        raise bad_shape(f"{size} cannot be split into {results} parts of {list(sizes)}")
    return t.slice(x, axis, slice(sum(sizes[:result]), sum(sizes[: result + 1])))


def slice_(
    t: Tensors,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Maybe = None,
    steps: Maybe = None,
    *,
    opset: int,
) -> Tensor:
    first = integers(starts)
    spans = zip(
        integers(axes) if axes else range(len(first)),
        first,
        integers(ends),
        integers(steps) if steps else [1] * len(first),
        strict=True,
    )
    for axis, start, stop, step in spans:
        size = x.shape[axis_of(axis, x.rank)]
        if step < 0 and stop in _LARGEST_ENDS:
            raise Unsupported(
                "a backward Slice to the largest integer, where onnxruntime departs from the standard,"
            )
        # Python would take nothing from a start before the first element.
        x = t.slice(x, axis, slice(max(start, -size), stop, step))
    return x


def softmax(t: Tensors, x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    if opset >= 13:
        return plain.softmax(t, x, -1 if axis is None else axis)
    return t.reshape(plain.softmax(t, flatten(t, x, opset=opset, axis=1 if axis is None else axis)), x.shape)


def batch_norm(
    t: Tensors,
    x: Tensor,
    *statistics: Tensor,
    opset: int,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    if training_mode or not spatial:
        raise Unsupported("BatchNormalization in training")
    wide = next(
        kind for kind in ("float32", "float64") if all(holds(kind, each.dtype) for each in (x, *statistics))
    )
    channels = x.shape[1] if x.rank > 1 else 1
    if any(each.shape != (channels,) for each in statistics):
        raise bad_shape(f"the statistics of BatchNormalization must be vectors of {channels}")
    scale, bias, mean, variance = (
        t.reshape(t.cast(each, wide), (channels, *[1] * (x.rank - 2))) for each in statistics
    )
    normal = t.map("div", t.map("sub", t.cast(x, wide), mean), t.map("sqrt", t.map("add", variance, epsilon)))
    return t.cast(t.map("add", t.map("mul", normal, scale), bias), x.dtype)


def norm(
    centred: bool,
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    bias: Maybe = None,
    *,
    opset: int,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Tensor:
    if stash_type not in _WIDE_STASH_TYPES:
        raise Unsupported(f"a normalization with stash_type {stash_type}")
    axes = range(axis_of(axis, x.rank), x.rank)
    wide = x if holds(x.dtype, "float32") else t.cast(x, "float32")
    if centred:
        wide = t.map("sub", wide, plain.reduction("mean", t, wide, axes, True))
    spread = t.map(
        "sqrt", t.map("add", plain.reduction("mean", t, t.map("mul", wide, wide), axes, True), epsilon)
    )
    result = t.map("mul", t.cast(t.map("div", wide, spread), scale.dtype), scale)
    return _same_shape(result if bias is None else t.map("add", result, bias), x)


def skip_norm(
    t: Tensors,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Maybe = None,
    bias: Maybe = None,
    *,
    opset: int,
    epsilon: float = _SKIP_EPSILON,
    result: int = 0,
    results: int = 1,
) -> Tensor:
    if (
        x.rank not in (2, 3)
        or skip.shape[-2:] != x.shape[-2:]
        or any(v and v.shape != x.shape[-1:] for v in (gamma, beta))
    ):
        raise bad_shape(f"the operands of SkipLayerNormalization do not fit an input of {x.shape}")
    total = _biased(t, _same_shape(t.map("add", x, skip), x), bias)
    if result not in (0, 3):
        raise Unsupported("the statistics of SkipLayerNormalization")
    return total if result else norm(True, t, total, gamma, beta, opset=opset, epsilon=epsilon)


def lp_norm(t: Tensors, x: Tensor, *, opset: int, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise Unsupported(f"LpNormalization with p = {p}")
    size = reduction(
        "abs" if p == 1 else "square", "add", None if p == 1 else "sqrt", t, x, opset=opset, axes=[axis]
    )
    return t.map("select", t.map("eq", size, 0), 0, t.map("div", x, size))


def power(t: Tensors, x: Tensor, y: Tensor, *, opset: int) -> Tensor:
    """The exponent has a type of its own, and is not rounded to that of the base."""
    if isinstance(y, Known):
        exact = all(stored(each, x.dtype) == each for each in integers(y))
    else:
        exact = (x.dtype in FLOATS) == (y.dtype in FLOATS) and holds(x.dtype, y.dtype)
    if not exact:
        raise Unsupported(f"Pow with an exponent that {x.dtype} may not hold")
    return t.map("pow", x, t.cast(y, x.dtype))


def _biased(t: Tensors, x: Tensor, bias: Maybe) -> Tensor:
    if bias is not None and (not x.rank or bias.shape != x.shape[-1:]):
        raise bad_shape(
            f"the bias must be a vector as long as the last axis of {x.shape}, and is {bias.shape}"
        )
    return x if bias is None else t.map("add", x, bias)


def _dropout(t: Tensors, x: Tensor, ratio: Maybe = None, *, opset: int, **ignored: float) -> Tensor:
    if ignored.keys() - {"seed"}:
        raise Unsupported("Dropout's mask or ratio attribute")
    return x


_REDUCTIONS = {
    "Sum": (None, "add", None),
    "Mean": (None, "mean", None),
    "Prod": (None, "mul", None),
    "Max": (None, "max", None),
    "Min": (None, "min", None),
    "LogSum": (None, "add", "log"),
    "L1": ("abs", "add", None),
    "L2": ("square", "add", "sqrt"),
    "SumSquare": ("square", "add", None),
    "LogSumExp": ("exp", "add", "log"),
}
_STANDARD: dict[str, Any] = {
    **{f"Reduce{name}": partial(reduction, *parts) for name, parts in _REDUCTIONS.items()},
    "Gemm": gemm,
    "Clip": clip,
    "Reshape": reshape,
    "Unsqueeze": unsqueeze,
    "Squeeze": squeeze,
    "Flatten": flatten,
    "Split": split,
    "Slice": slice_,
    "Softmax": softmax,
    "Dropout": _dropout,
    "BatchNormalization": batch_norm,
    "LayerNormalization": partial(norm, True),
    "RMSNormalization": partial(norm, False),
    "SimplifiedLayerNormalization": partial(norm, False),
    "LpNormalization": lp_norm,
    "Pow": power,
    "Reciprocal": lambda t, x, *, opset: t.map("div", 1, x),
    "Gelu": lambda t, x, *, opset, approximate="none": plain.gelu(t, x, approximate),
    "Gather": lambda t, x, indices, *, opset, axis=0: plain.take(t, x, indices, axis, "signed"),
    "Expand": lambda t, x, shape, *, opset: t.expand(x, integers(shape)),
    "Shape": lambda t, x, *, opset, start=0, end=None: t.literal(
        np.array(x.shape[start:end], np.int64), "int64"
    ),
}
_MICROSOFT: dict[str, Any] = {
    "FusedGemm": fused_gemm,
    "FusedMatMul": fused_matmul,
    "SkipLayerNormalization": skip_norm,
    "Gelu": lambda t, x, *, opset: plain.gelu(t, x),
    "BiasGelu": lambda t, x, bias, *, opset: plain.gelu(t, _biased(t, x, bias)),
    "FastGelu": lambda t, x, bias=None, *, opset: plain.gelu(t, _biased(t, x, bias), "tanh"),
    "QuickGelu": lambda t, x, *, opset, alpha=_QUICK_ALPHA: plain.ACTIVATIONS["silu"](t, x, alpha),
}
ONNX_OPERATORS = {f"onnx.{name}": f for name, f in _STANDARD.items()} | {
    f"com.microsoft.{name}": f for name, f in _MICROSOFT.items()
}
