"""The operators of the graph form, each defined once in terms of the primitive tensor operations."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, stored
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.scalars import SCALARS
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape

Definition: TypeAlias = Callable[..., Tensor]
"""Takes a `Tensors`, the node's inputs (None where omitted), and its attributes as keywords."""


def matmul(t: Tensors, a: Tensor, b: Tensor, out_dtype: str | None = None) -> Tensor:
    """NumPy's rules: a vector is a row on the left and a column on the right."""
    if not a.rank or not b.rank:
        raise bad_shape("a scalar is not an operand of matmul")
    if out_dtype:
        a, b = t.cast(a, out_dtype), t.cast(b, out_dtype)
    product = t.matmul(
        t.reshape(a, (1, *a.shape)) if a.rank == 1 else a, t.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    )
    *batch, rows, columns = product.shape
    return t.reshape(product, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


def linear(t: Tensors, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.rank != 2 or (bias is not None and bias.shape != weight.shape[1:]):
        raise bad_shape(
            f"a Linear layer cannot have a weight of {weight.shape} and a bias of {bias and bias.shape}"
        )
    product = matmul(t, x, weight)
    return product if bias is None else t.map("add", product, bias)


def transpose(t: Tensors, x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return t.transpose(x, range(x.rank)[::-1] if axes is None else axes)


def reduction(
    op: str, t: Tensors, x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = False
) -> Tensor:
    folded = {axis_of(axis, x.rank) for axis in (range(x.rank) if axes is None else axes)}
    result = t.reduce("add" if op == "mean" else op, x, list(folded))
    if op == "mean":
        result = t.map("div", result, math.prod(x.shape[axis] for axis in folded))
    return (
        result if keepdims else t.reshape(result, [n for axis, n in enumerate(x.shape) if axis not in folded])
    )


def take(t: Tensors, x: Tensor, indices: Tensor, axis: int = 0, mode: str = "fast") -> Tensor:
    """`fast` needs indices in range, `signed` counts negative ones from the end, `clip` and `wrap` take any."""
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    if indices.dtype in INTEGERS and size > INTEGERS[indices.dtype][1]:
        indices = t.cast(indices, "int64")
    if mode not in ("fast", "signed", "clip", "wrap"):
        raise Unsupported(f"take in the mode {mode!r}")
    match mode:
        case "clip":
            indices = t.map("min", t.map("max", indices, 0), size - 1)
        case "wrap":
            indices = t.map("floormod", indices, size)
        case "signed":
            indices = t.map("select", t.map("lt", indices, 0), t.map("add", indices, size), indices)
    rows = t.gather(t.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)]), indices)
    k = indices.rank
    return t.transpose(rows, [*range(k, k + axis), *range(k), *range(k + axis, rows.rank)])


def einsum(t: Tensors, *operands: Tensor, subscripts: str) -> Tensor:
    """Without an ellipsis. A repeated letter takes the diagonal."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    letters = sorted(set(left) - {","})
    result = result if arrow else "".join(letter for letter in letters if left.count(letter) == 1)
    order = [*result, *(letter for letter in letters if letter not in result)]
    spread = []
    for x, names in zip(operands, left.split(","), strict=True):
        sizes = dict(zip(names, x.shape, strict=True))
        grids = np.indices([sizes.get(letter, 1) for letter in order])
        flat = (
            np.ravel_multi_index(tuple(grids[order.index(name)] for name in names), x.shape)
            if names
            else grids[0]
        )
        spread.append(t.choose(x, flat))
    total = t.reduce("add", reduce(partial(t.map, "mul"), spread), range(len(result), len(order)))
    return t.reshape(total, total.shape[: len(result)])


def gelu(t: Tensors, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        cube = t.map("mul", t.map("mul", x, x), x)
        inner = t.map("add", x, t.map("mul", cube, 0.044715))
        gate = t.map("tanh", t.map("mul", inner, t.map("sqrt", t.const(2 / math.pi, x.dtype))))
    elif approximate == "none":
        gate = t.map("erf", t.map("div", x, t.map("sqrt", t.const(2, x.dtype))))
    else:
        raise Unsupported(f"GELU with the approximation {approximate!r}")
    return t.map("mul", t.map("mul", x, 0.5), t.map("add", gate, 1))


def clip(t: Tensors, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """The upper limit wins where the two cross."""
    x = x if low is None else t.map("max", x, low)
    return x if high is None else t.map("min", x, high)


def dropout(t: Tensors, x: Tensor, keep: Tensor, rate: float = 0.5) -> Tensor:
    """Dropout while training. The mask is an input, so that both sides of a pair see the same one."""
    return t.map("select", keep, t.map("mul", x, 1 / (1 - rate)), 0)


def softmax(t: Tensors, x: Tensor, axis: int = -1) -> Tensor:
    weights = t.map("exp", t.map("sub", x, t.reduce("max", x, [axis])))
    return t.map("div", weights, t.reduce("add", weights, [axis]))


def with_attribute(t: Tensors, op: str, x: Tensor, attribute: float) -> Tensor:
    """A float attribute has 32 bits even in a graph of a narrower type."""
    if stored(attribute, x.dtype) == attribute or x.dtype not in ("float16", "bfloat16"):
        return t.map(op, x, attribute)
    return t.cast(t.map(op, t.cast(x, "float32"), attribute), x.dtype)


def leaky_relu(t: Tensors, x: Tensor, alpha: float = 0.01) -> Tensor:
    """Without a comparison, under which no folded constant could be rounded."""
    return t.map("max" if alpha <= 1 else "min", x, with_attribute(t, "mul", x, alpha))


def negative(t: Tensors, x: Tensor) -> Tensor:
    return t.map("mul", x, -1) if x.dtype in FLOATS else t.map("sub", 0, x)


def _scalar(op: str, t: Tensors, *args: Tensor) -> Tensor:
    return t.map(op, *args)


def _folded(op: str, t: Tensors, *args: Tensor) -> Tensor:
    return reduce(partial(t.map, op), args)


ACTIVATIONS: dict[str, Definition] = {
    "relu": lambda t, x: t.map("max", x, 0),
    "gelu": gelu,
    "silu": lambda t, x, alpha=1.0: t.map(
        "mul", x, t.map("sigmoid", x if alpha == 1 else with_attribute(t, "mul", x, alpha))
    ),
    "leaky_relu": leaky_relu,
    "tanh": partial(_scalar, "tanh"),
    "sigmoid": partial(_scalar, "sigmoid"),
}

OPERATORS: dict[str, Any] = {
    **{name: partial(_scalar, name) for name in SCALARS if name not in ("cast", "if")},
    **{name: partial(_folded, name) for name in ("add", "min", "max")},
    **{f"reduce_{op}": partial(reduction, op) for op in ("add", "mul", "min", "max", "mean")},
    **ACTIVATIONS,
    "identity": lambda t, x: x,
    "negative": negative,
    "cast": lambda t, x, dtype: t.cast(x, dtype),
    "clip": clip,
    "dropout": dropout,
    "softmax": softmax,
    "matmul": matmul,
    "linear": linear,
    "transpose": transpose,
    "reshape": lambda t, x, shape: t.reshape(x, shape),
    "expand": lambda t, x, shape: t.expand(x, shape),
    "concat": lambda t, *parts, axis=-1: t.concat(parts, axis),
    "slice": lambda t, x, axis, start, stop=None, step=1: t.slice(x, axis, slice(start, stop, step)),
    "take": take,
    "einsum": einsum,
}
