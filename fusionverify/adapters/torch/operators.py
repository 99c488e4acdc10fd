"""The ATen operators that have a model, with those of `moving`. This module does not import PyTorch.

The operands come in the order of ATen's schema, and the attributes have its names.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from importlib import import_module
from typing import Any, Literal

import numpy as np

from fusionverify.adapters.torch import ADAPTER, allowlist
from fusionverify.adapters.torch.moving import Ints
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import elementwise, indexing, sums, windows
from fusionverify.ir.ops.schema import RESOLVERS, Maybe, operator
from fusionverify.ir.scalars import COMPARISONS, FUNCTIONS
from fusionverify.ir.tensors import Tensor, Tensors, numbers

OURS = {
    **{name: name for name in (*FUNCTIONS, *COMPARISONS, "mul", "abs", "relu", "silu", "gelu")},
    **{f"bitwise_{name}": f"bit{name}" for name in ("and", "or", "xor")},
    **{f"logical_{name}": name for name in ("and", "or", "not")},
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), "matmul"),
    "neg": "negative",
    "maximum": "max",
    "clamp_min": "max",
    "minimum": "min",
    "clamp_max": "min",
    "clamp": "clip",
    "hardtanh": "clip",
    "where": "select",
}
"""Those that are one of our own operators."""
PROMOTING = {
    "sum",
    "mean",
    "prod",
    "cumsum",
    "cat",
    "stack",
    "_softmax",
    "_log_softmax",
    "_safe_softmax",
    "any",
    "all",
}
PROMOTING |= {"hardtanh", "leaky_relu", "gelu", "constant_pad_nd", "slice_scatter", "select_scatter"}
"""Like the pointwise ones, these first convert their operands to the type of the result."""


def _register_call(op: str) -> None:
    """Any other name stays an unknown operator, which nothing runs."""
    if allowlist.is_allowed(op) and not ADAPTER.failure():
        import_module(f"{__package__}.calls").register(op)


RESOLVERS["torch."] = _register_call


def aten(*names: str) -> Callable[[Callable[..., Any]], Any]:
    return operator(*(f"aten.{name}" for name in names))


def _scaled(t: Tensors, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else elementwise.with_attribute(t, "mul", x, factor)


@aten("add")
def add(t: Tensors, x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    return t.map("or" if x.dtype == "bool" else "add", x, _scaled(t, y, alpha))


@aten("sub")
def sub(t: Tensors, x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    return t.map("sub", x, _scaled(t, y, alpha))


@aten("rsub")
def rsub(t: Tensors, x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    return t.map("sub", y, _scaled(t, x, alpha))


@aten("div")
def div(t: Tensors, x: Tensor, y: Tensor, rounding_mode: Literal["", "floor", "trunc"] = "") -> Tensor:
    if x.dtype not in FLOATS:
        return t.map("floordiv" if rounding_mode == "floor" else "div", x, y)
    if rounding_mode == "floor":
        raise Unsupported("a division of floats that rounds down, which does not round their quotient")
    return t.map("trunc", t.map("div", x, y)) if rounding_mode else t.map("div", x, y)


@aten("reciprocal")
def reciprocal(t: Tensors, x: Tensor) -> Tensor:
    return t.map("div", 1, x)


@aten("sign")
def sign(t: Tensors, x: Tensor) -> Tensor:
    return x if x.dtype == "bool" else elementwise.sign(t, x)


@aten("expm1")
def expm1(t: Tensors, x: Tensor) -> Tensor:
    return t.map("sub", t.map("exp", x), 1)


@aten("pow")
def power(t: Tensors, x: Tensor, exponent: Tensor) -> Tensor:
    (n,) = numbers(exponent) if exponent.fixed and not exponent.rank else (None,)
    if n == 0:
        return t.expand(t.const(1, x.dtype), x.shape)
    if n in (1, 2, 3, 4):
        return reduce(partial(t.map, "mul"), [x] * int(n))
    return t.map("sqrt" if n > 0 else "rsqrt", x) if n in (0.5, -0.5) else t.map("pow", x, exponent)


@aten("bitwise_not")
def bitwise_not(t: Tensors, x: Tensor) -> Tensor:
    return t.map("not", x) if x.dtype == "bool" else t.map("sub", -1, x)


@aten("leaky_relu")
def leaky_relu(t: Tensors, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return elementwise.leaky_relu(t, x, negative_slope)


@aten("masked_fill")
def masked_fill(t: Tensors, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return t.map("select", mask, value, x)


@aten("copy", "fill")
def copy(t: Tensors, x: Tensor, source: Tensor) -> Tensor:
    return t.reshape(t.expand(t.cast(source, x.dtype), x.shape), x.shape)


@operator("aten.addmm", same_as=lambda beta=1, alpha=1: "linear_bias_first" if beta == alpha == 1 else None)
@aten("baddbmm", "addmv")
def addmm(t: Tensors, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _scaled(t, sums.matmul(t, a, b), alpha)
    return t.map("add", product, _scaled(t, bias, beta)) if beta else product


def _reduction(op: str, t: Tensors, x: Tensor, dim: Ints | int = (), keepdim: bool = False) -> Tensor:
    axes = [dim] if isinstance(dim, int) else dim
    return sums.reduction(op, t, x, axes if axes and x.rank else None, keepdim)


for _name, _op in {"sum": "add", "prod": "mul", "mean": "mean", "amax": "max", "amin": "min"}.items():
    aten(_name)(partial(_reduction, _op))


def _extreme(op: str, t: Tensors, x: Tensor, dim: Ints | int = (), keepdim: bool = False) -> list[Maybe]:
    return [_reduction(op, t, x, dim, keepdim), None]


def _quantifier(
    op: str, t: Tensors, x: Tensor, dim: Ints | int | None = None, keepdim: bool = False
) -> Tensor:
    flags = t.cast(t.cast(x, "bool"), "int32")
    return t.cast(
        flags if dim == () else _reduction(op, t, flags, () if dim is None else dim, keepdim), x.dtype
    )


for _name, _op in {"any": "max", "all": "min"}.items():
    aten(_name)(partial(_quantifier, _op))
    aten(_op)(partial(_extreme, _op))


@aten("var", "var_mean")
def var_mean(
    t: Tensors,
    x: Tensor,
    dim: Ints = (),
    correction: float = 1,
    keepdim: bool = False,
) -> list[Tensor]:
    wide = sums.widened(t, x)
    mean = _reduction("mean", t, wide, dim, True)
    centred = t.map("sub", wide, mean)
    total = _reduction("add", t, t.map("mul", centred, centred), dim, keepdim)
    variance = t.map("div", total, max(x.size // mean.size - correction, 0))
    return [t.cast(variance, x.dtype), t.cast(t.reshape(mean, total.shape), x.dtype)]


@aten("cumsum")
def cumsum(t: Tensors, x: Tensor, dim: int) -> Tensor:
    return indexing.running(t, "add", x, dim)


@aten("_softmax")
def softmax(t: Tensors, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    return sums.softmax(t, x, dim)


@aten("_log_softmax")
def log_softmax(t: Tensors, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    return sums.log_softmax(t, x, dim)


@aten("logsumexp")
def logsumexp(t: Tensors, x: Tensor, dim: Ints, keepdim: bool = False, infinite: bool = False) -> Tensor:
    if infinite or not x.size or x.dtype not in FLOATS:
        raise Unsupported("logsumexp of what may be infinite")
    top = _reduction("max", t, x, dim, True)
    total = _reduction("add", t, t.map("exp", t.map("sub", x, top)), dim, keepdim)
    return t.map("add", t.map("log", total), t.reshape(top, total.shape))


@aten("_safe_softmax")
def safe_softmax(t: Tensors, x: Tensor, dim: int, infinite: bool = False) -> Tensor:
    """A row of −∞ gives zeros. `infinite` says that the program has such a constant."""
    if not infinite:
        return sums.softmax(t, x, dim)
    is_live = t.map("gt", t.reduce("max", x, [dim]), -math.inf)
    return t.map("select", is_live, sums.softmax(t, t.map("select", is_live, x, 0), dim), 0)


@aten("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    t: Tensors,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Maybe = None,
    is_causal: bool = False,
    scale: float | None = None,
    infinite: bool = False,
) -> list[Maybe]:
    dtype, heads = query.dtype, query.shape[1]
    key, value = (
        x if x.shape[1] == heads else t.choose(x, 1, np.arange(heads) // (heads // x.shape[1]))
        for x in (key, value)
    )
    query, key, value = (sums.widened(t, x) for x in (query, key, value))
    scores = t.matmul(query, t.transpose(key, [0, 1, 3, 2]))
    scores = _scaled(t, scores, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    scores = t.map("add", scores, t.cast(mask, scores.dtype)) if mask else scores
    if is_causal:
        seen = indexing.triangle_mask(t, scores.shape[-2], scores.shape[-1], 0, False)
        fill = t.const(-math.inf, scores.dtype)
        scores = t.merge(seen.fixed(), scores, fill) if seen.fixed else t.map("select", seen, scores, fill)
    return [t.cast(t.matmul(safe_softmax(t, scores, -1, infinite and bool(mask)), value), dtype), None]


@aten("native_layer_norm")
def layer_norm(
    t: Tensors, x: Tensor, weight: Maybe = None, bias: Maybe = None, *, normalized_shape: Ints, eps: float
) -> list[Tensor]:
    y, mean, spread = sums.normalised(t, x, range(-len(normalized_shape), 0), eps, True)
    y = t.map("mul", y, t.cast(weight, y.dtype)) if weight else y
    y = t.map("add", y, t.cast(bias, y.dtype)) if bias else y
    return [t.cast(y, x.dtype), mean, t.map("div", 1, spread)]


@aten("native_group_norm")
def group_norm(
    t: Tensors,
    x: Tensor,
    weight: Maybe = None,
    bias: Maybe = None,
    *,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> list[Maybe]:
    return [t.reshape(sums.group_norm(t, t.reshape(x, (N, C, HxW)), group, weight, bias, eps), x.shape), None]


@aten("native_batch_norm", "_native_batch_norm_legit_no_training")
def batch_norm(
    t: Tensors,
    x: Tensor,
    weight: Maybe = None,
    bias: Maybe = None,
    mean: Maybe = None,
    variance: Maybe = None,
    *,
    training: bool = False,
    momentum: float,
    eps: float,
) -> list[Maybe]:
    if training:
        variance, mean = var_mean(t, sums.widened(t, x), [0, *range(2, x.rank)], 0)
    return [sums.batch_norm(t, x, (weight, bias, mean, variance), 1, eps), None]


@aten("convolution", "_convolution")
def convolution(
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    frames = windows.windows(weight.shape[2:], stride, dilation, padding)
    if not transposed:
        return windows.convolution(t, x, weight, bias, frames, groups)
    extras = list(output_padding) * (len(frames) // len(output_padding))
    frames = [each._replace(after=each.after - extra) for each, extra in zip(frames, extras, strict=True)]
    return windows.transposed_convolution(t, x, weight, bias, frames, groups)


def _frames(rank: int, kernel: Ints, stride: Ints, dilation: Ints, padding: Ints) -> list[windows.Window]:
    return windows.windows(list(kernel) * (rank // len(kernel)), stride or kernel, dilation, padding)


def _batched(t: Tensors, x: Tensor, rank: int, pool: Callable[[Tensor], Tensor]) -> Tensor:
    """The input of a pooling may lack the batch axis."""
    if x.rank != rank + 1:
        return pool(x)
    y = pool(t.reshape(x, (1, *x.shape)))
    return t.reshape(y, y.shape[1:])


def _max_pool(
    rank: int,
    t: Tensors,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    dilation: Ints = (),
    ceil_mode: bool = False,
) -> list[Maybe]:
    frames = _frames(rank, kernel_size, stride, dilation, padding)
    return [_batched(t, x, rank, lambda y: windows.max_pool(t, y, frames, ceil_mode)), None]


def _average_pool(
    rank: int,
    t: Tensors,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Tensor:
    frames = _frames(rank, kernel_size, stride, (), padding)
    if divisor_override:
        total = _batched(t, x, rank, lambda y: windows.sum_pool(t, y, frames, ceil_mode))
        return t.map("div", total, divisor_override)
    return _batched(t, x, rank, lambda y: windows.average_pool(t, y, frames, ceil_mode, count_include_pad))


for _rank in (2, 3):
    aten(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    aten(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
