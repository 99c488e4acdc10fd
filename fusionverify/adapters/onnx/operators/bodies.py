"""Operators that the standard defines by a graph: those with a function body, and If. ONNX is imported on use."""

from functools import lru_cache, partial
from typing import Any

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import ANY_RANK, Attribute, Encoded, Graph, Input, Node
from fusionverify.ir.inference import branch, run_body
from fusionverify.ir.ops import operator
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor, Tensors

# Each agrees with the standard's node tests. Bernoulli's body does not, and random operators have no place here.
_FAMILIES = {
    "activation": "Celu Elu HardSigmoid HardSwish Mish Selu Shrink Softplus Softsign Swish ThresholdedRelu",
    "": "Attention CenterCropPad DynamicQuantizeLinear GroupNormalization MeanVarianceNormalization RotaryEmbedding",
}


@lru_cache(256)
def _function_body(node: Node, opset: int | None, types: tuple[Input | None, ...]) -> Graph:
    from fusionverify.adapters.onnx.lift import lift_function

    return lift_function(node, opset, types)


def by_function(op: str, t: Tensors, *operands: Maybe, **attrs: Attribute) -> list[Maybe]:
    ports = tuple(
        x and Input(f"x{k}", tuple(str(n) if is_symbolic(n) else n for n in x.shape), x.dtype)
        for k, x in enumerate(operands)
    )
    first, *more = (f"y{k}" for k in range(t.outputs))
    node = Node(
        op, tuple(each.name if each else "" for each in ports), first, tuple(attrs.items()), more=tuple(more)
    )
    return run_body(t, _function_body(node, t.opset, ports), [each for each in operands if each])


for _family, _names in _FAMILIES.items():
    for _name in _names.split():
        operator(f"onnx.{_name}", family=_family)(partial(by_function, f"onnx.{_name}"))


@lru_cache(256)
def _subgraph(attribute: Encoded, opset: int | None, captured: tuple[str, ...]) -> Graph:
    from fusionverify.adapters.onnx.lift import lift_subgraph

    return lift_subgraph(attribute, opset, tuple(Input(name, ANY_RANK, "") for name in captured))


@operator("onnx.If")
def if_(
    t: Tensors,
    condition: Tensor,
    *outer: Tensor,
    then_branch: Encoded,
    else_branch: Encoded,
    captured: Any = (),
) -> list[Maybe]:
    then, otherwise = (_subgraph(each, t.opset, captured) for each in (then_branch, else_branch))
    if unread := then.unread + otherwise.unread:
        raise Unsupported(f"a branch with {unread[0]}")
    return branch(t, condition, *outer, then=then, otherwise=otherwise)
