"""Operators that act on each element alone."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Literal

from fusionverify.ir.dtypes import FLOATS, stored
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops.schema import OPERATORS, ElementType, Maybe, operator
from fusionverify.ir.scalars import COMPARISONS, FUNCTIONS, SCALARS
from fusionverify.ir.tensors import Tensor, Tensors

_FAMILIES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max"), "arithmetic"),
    **dict.fromkeys(COMPARISONS, "comparison"),
    **dict.fromkeys(("and", "or"), "logic"),
    **dict.fromkeys((*FUNCTIONS, "abs"), "function"),
    **dict.fromkeys(("tanh", "sigmoid"), "activation"),
}


def _scalar(op: str) -> Callable[..., Tensor]:
    if op in ("add", "min", "max"):
        return lambda t, x, *others: reduce(partial(t.map, op), others, x)
    by_arity: list[Callable[..., Tensor]] = [
        lambda t, x: t.map(op, x),
        lambda t, x, y: t.map(op, x, y),
        lambda t, condition, x, y: t.map(op, condition, x, y),
    ]
    return by_arity[SCALARS[op].arity - 1]


for _name in SCALARS.keys() - {"cast", "if"}:
    operator(_name, family=_FAMILIES.get(_name, ""))(_scalar(_name))


def with_attribute(t: Tensors, op: str, x: Tensor, attribute: float) -> Tensor:
    """A float attribute has 32 bits even in a graph of a narrower type."""
    if x.dtype not in ("float16", "bfloat16") or stored(attribute, x.dtype) == attribute:
        return t.map(op, x, attribute)
    return t.cast(t.map(op, t.cast(x, "float32"), attribute), x.dtype)


@operator("identity")
def identity(t: Tensors, x: Tensor) -> Tensor:
    return x


@operator("cast")
def cast(t: Tensors, x: Tensor, dtype: ElementType) -> Tensor:
    return t.cast(x, dtype)


@operator("negative", family="function")
def negative(t: Tensors, x: Tensor) -> Tensor:
    return t.map("mul", x, -1) if x.dtype in FLOATS else t.map("sub", 0, x)


@operator("relu", family="activation")
def relu(t: Tensors, x: Tensor) -> Tensor:
    return t.map("max", x, 0)


@operator("leaky_relu", family="activation")
def leaky_relu(t: Tensors, x: Tensor, alpha: float = 0.01) -> Tensor:
    """Without a comparison, under which no folded constant could be rounded."""
    return t.map("max" if alpha <= 1 else "min", x, with_attribute(t, "mul", x, alpha))


@operator("silu", family="activation")
def silu(t: Tensors, x: Tensor, alpha: float = 1.0) -> Tensor:
    return t.map("mul", x, t.map("sigmoid", x if alpha == 1 else with_attribute(t, "mul", x, alpha)))


@operator("gelu", family="activation")
def gelu(t: Tensors, x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "tanh":
        cube = t.map("mul", t.map("mul", x, x), x)
        inner = t.map("add", x, t.map("mul", cube, 0.044715))
        gate = t.map("tanh", t.map("mul", inner, t.map("sqrt", t.const(2 / math.pi, x.dtype))))
    elif approximate == "none":
        gate = t.map("erf", t.map("div", x, t.map("sqrt", t.const(2, x.dtype))))
    else:
        raise Unsupported(f"GELU with the approximation {approximate!r}")
    return t.map("mul", t.map("mul", x, 0.5), t.map("add", gate, 1))


@operator("clip")
def clip(t: Tensors, x: Tensor, low: Maybe = None, high: Maybe = None) -> Tensor:
    """The upper limit wins where the two cross."""
    x = x if low is None else t.map("max", x, low)
    return x if high is None else t.map("min", x, high)


@operator("dropout")
def dropout(t: Tensors, x: Tensor, keep: Tensor, rate: float = 0.5) -> Tensor:
    """Dropout while training. The mask is an input, so that both sides of a pair see the same one."""
    return t.map("select", keep, t.map("mul", x, 1 / (1 - rate)), 0)


ACTIVATIONS = {name: OPERATORS[name] for name in ("relu", "gelu", "silu", "leaky_relu", "tanh", "sigmoid")}


def sign(t: Tensors, x: Tensor) -> Tensor:
    above, below = (t.cast(t.map(op, x, 0), x.dtype) for op in ("gt", "lt"))
    return t.map("sub", above, below)
