"""Operators that fold an axis: products, reductions, softmax and norms."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from fusionverify.ir.dtypes import holds
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops.elementwise import with_attribute
from fusionverify.ir.ops.schema import Axes, Axis, ElementType, Maybe, operator
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape


@operator("matmul")
def matmul(t: Tensors, a: Tensor, b: Tensor, out_dtype: ElementType | None = None) -> Tensor:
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


@operator("linear")
def linear(t: Tensors, x: Tensor, weight: Tensor, bias: Maybe = None) -> Tensor:
    if weight.rank != 2 or (bias is not None and bias.shape != weight.shape[1:]):
        raise bad_shape(
            f"a Linear layer cannot have a weight of {weight.shape} and a bias of {bias and bias.shape}"
        )
    product = matmul(t, x, weight)
    return product if bias is None else t.map("add", product, bias)


def reduction(op: str, t: Tensors, x: Tensor, axes: Axes | None = None, keepdims: bool = False) -> Tensor:
    folded = {axis_of(axis, x.rank) for axis in (range(x.rank) if axes is None else axes)}
    result = t.reduce("add" if op == "mean" else op, x, list(folded))
    if op == "mean":
        result = t.map("div", result, math.prod(x.shape[axis] for axis in folded))
    return (
        result if keepdims else t.reshape(result, [n for axis, n in enumerate(x.shape) if axis not in folded])
    )


for _op in ("add", "mul", "min", "max", "mean"):
    operator(f"reduce_{_op}", family="reduction")(partial(reduction, _op))


@operator("einsum")
def einsum(t: Tensors, *operands: Tensor, subscripts: str) -> Tensor:
    """Without an ellipsis. A repeated letter takes the diagonal."""
    if "." in subscripts:
        raise Unsupported("an ellipsis in einsum")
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
            else np.zeros(grids.shape[1:], int)
        )
        spread.append(t.choose(t.reshape(x, (x.size,)), 0, flat))
    total = t.reduce("add", reduce(partial(t.map, "mul"), spread), range(len(result), len(order)))
    return t.reshape(total, total.shape[: len(result)])


@operator("softmax", family="softmax")
def softmax(t: Tensors, x: Tensor, axis: Axis = -1) -> Tensor:
    weights = t.map("exp", t.map("sub", x, t.reduce("max", x, [axis])))
    return t.map("div", weights, t.reduce("add", weights, [axis]))


def widened(t: Tensors, x: Tensor) -> Tensor:
    """Statistics of narrow floats are kept in float32."""
    return x if holds(x.dtype, "float32") else t.cast(x, "float32")


def normalised(
    t: Tensors, x: Tensor, axes: Sequence[int], epsilon: float, centred: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` over its root mean square on these axes, in float32 at least; then its mean, and that root."""
    wide = widened(t, x)
    mean = reduction("mean", t, wide, axes, True) if centred else wide
    wide = t.map("sub", wide, mean) if centred else wide
    spread = t.map("sqrt", t.map("add", reduction("mean", t, t.map("mul", wide, wide), axes, True), epsilon))
    return t.map("div", wide, spread), mean, spread


def along(t: Tensors, vector: Tensor, axis: int, like: Tensor) -> Tensor:
    """A vector with one element for each position on an axis of `like`, shaped to broadcast against it."""
    axis = axis_of(axis, like.rank)
    if vector.shape != (like.shape[axis],):
        raise bad_shape(f"a tensor of {vector.shape} does not run along axis {axis} of {like.shape}")
    return t.reshape(vector, (like.shape[axis], *[1] * (like.rank - axis - 1)))


def batch_norm(t: Tensors, x: Tensor, statistics: Sequence[Maybe], axis: int, epsilon: float) -> Tensor:
    """At inference. `statistics` are the scale, the bias, the mean and the variance, and the first two may be None."""
    types = [each.dtype for each in (x, *statistics) if each]
    wide = "float32" if all(holds("float32", dtype) for dtype in types) else "float64"
    scale, bias, mean, variance = (each and along(t, t.cast(each, wide), axis, x) for each in statistics)
    assert mean and variance
    result = t.map("div", t.map("sub", t.cast(x, wide), mean), t.map("sqrt", t.map("add", variance, epsilon)))
    result = t.map("mul", result, scale) if scale else result
    return t.cast(t.map("add", result, bias) if bias else result, x.dtype)


def log_softmax(t: Tensors, x: Tensor, axis: int) -> Tensor:
    shifted = t.map("sub", x, t.reduce("max", x, [axis]))
    return t.map("sub", shifted, t.map("log", t.reduce("add", t.map("exp", shifted), [axis])))


def group_norm(t: Tensors, x: Tensor, groups: int, scale: Maybe, bias: Maybe, epsilon: float) -> Tensor:
    """The channels are axis 1."""
    if x.rank < 2 or groups < 1 or x.shape[1] % groups:
        raise bad_shape(f"the channels of {x.shape} do not fall into {groups} groups")
    grouped = t.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    result = t.cast(t.reshape(normalised(t, grouped, [2], epsilon, True)[0], x.shape), x.dtype)
    result = t.map("mul", result, along(t, scale, 1, x)) if scale else result
    return t.map("add", result, along(t, bias, 1, x)) if bias else result


def attention(
    t: Tensors, query: Tensor, key: Tensor, value: Tensor, scale: float | None, *biases: Tensor
) -> Tensor:
    """The last two axes are the positions and the features of one head. The scale is 1/√features by default."""
    scores = t.matmul(query, t.transpose(key, [*range(key.rank - 2), key.rank - 1, key.rank - 2]))
    if scale is None:
        scores = t.map("div", scores, t.map("sqrt", t.const(query.shape[-1], scores.dtype)))
    else:
        scores = with_attribute(t, "mul", scores, scale)
    return t.matmul(softmax(t, reduce(partial(t.map, "add"), biases, scores)), value)
