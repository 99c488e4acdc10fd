"""The arithmetic of composing Linear layers: `W = W1 @ W2` and `b = b1 @ W2 + b2`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Declined
from fusionverify.ir.graph import Origin

_UNIT = FLOATS["float64"].unit
_LONG = 8


class Layer(NamedTuple):
    weight: Array
    bias: Array | None
    origin: Origin | None


class Composed(NamedTuple):
    weight: Array
    bias: Array | None
    rank_bound: int
    source_count: int
    epsilon: float


def _product(start: Array, layers: Sequence[Layer], add_biases: bool) -> tuple[Array, Array]:
    """The value in float64, and the sum of the sizes of its terms."""
    value = start.astype(np.float64)
    mass = np.abs(value)
    for weight, bias, _ in layers:
        wide = weight.astype(np.float64)
        terms = mass @ np.abs(wide)
        if (
            terms.min(initial=1.0) < 1e-290
            and ((terms < 1e-290) & ((mass > 0) * 1.0 @ (wide != 0) > 0)).any()
        ):
            raise Declined("the product would flush to zero")
        value, mass = value @ wide, terms
        if add_biases and bias is not None:
            value, mass = value + bias.astype(np.float64), mass + np.abs(bias.astype(np.float64))
    return value, mass


def _stored(value: Array, mass: Array, like: Array) -> Array:
    result = value.astype(like.dtype)
    if not np.isfinite(result).all():
        raise Declined(f"the product would overflow {like.dtype.name}")
    # A zero that cancellation explains is an ordinary rounding.
    lost = result == 0
    if (np.abs(value[lost]) > FLOATS[like.dtype.name].unit * mass[lost]).any():
        raise Declined(f"the product would flush to zero in {like.dtype.name}")
    return result


def _norm(matrix: Array) -> float:
    """The Frobenius norm, which bounds the spectral one, without overflow or underflow in its squares."""
    scale = float(np.abs(matrix).max(initial=0.0))
    if not np.isfinite(scale):
        return np.inf
    return scale * float(np.linalg.norm(np.divide(matrix, scale, dtype=np.float64))) if scale else 0.0


def _error_by_norms(layers: Sequence[Layer]) -> float:
    """A bound on float64's error in the product. Unlike the sizes of the terms, it stays small for rotations."""
    value, error = layers[0].weight.astype(np.float64), 0.0
    for layer in layers[1:]:
        wide = layer.weight.astype(np.float64)
        gain = float(np.linalg.norm(wide, 2)) * (1 + 8 * sum(wide.shape) * _UNIT)
        error = error * gain + 2 * len(wide) * _UNIT * _norm(value) * _norm(wide)
        value = value @ wide
    return error


def _inherited_error(layers: Sequence[Layer]) -> float:
    """How far the product is from that of the low-rank matrices which the fused layers stand for."""
    error, norm = 0.0, 1.0
    for layer in layers if any(layer.origin for layer in layers) else ():
        own, size = layer.origin.epsilon if layer.origin else 0.0, _norm(layer.weight)
        error, norm = error * (size + own) + norm * own, norm * size
    return error


def compose(layers: Sequence[Layer]) -> Composed:
    """Raises `Declined` where the result cannot be stored in the layers' type."""
    first = layers[0].weight
    widths = [size for layer in layers for size in layer.weight.shape]
    with np.errstate(all="ignore"):
        value, mass = _product(first, layers[1:], add_biases=False)
        weight, bias = _stored(value, mass, first), None
        value -= weight
        error = sum(widths) * _UNIT * _norm(mass)
        if len(layers) > _LONG:
            error = min(error, _error_by_norms(layers))
        epsilon = _norm(value) + error + _inherited_error(layers)
        if not np.isfinite(epsilon):
            raise Declined("the rounding of the product has no bound in float64")
        if any(layer.bias is not None for layer in layers):
            start = np.zeros(first.shape[1]) if layers[0].bias is None else layers[0].bias
            bias = _stored(*_product(start, layers[1:], add_biases=True), first)
    bound = min(widths + [layer.origin.structural_rank_upper_bound for layer in layers if layer.origin])
    count = sum(layer.origin.source_linear_count if layer.origin else 1 for layer in layers)
    return Composed(weight, bias, bound, count, epsilon)
