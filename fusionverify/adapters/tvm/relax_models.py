"""Whether we have a model of a Relax call, short of asking TVM to lower it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tvm import relax

from fusionverify.adapters.tvm.relax_values import type_of
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, limits
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Graph, Node
from fusionverify.ir.inference import apply_node, tensor_of
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.tensors import Tensors


def operand_types(call: Any) -> list[Any]:
    kinds = (kind for arg in call.args for kind in getattr(arg.ty, "fields", [arg.ty]))
    return [kind for kind in kinds if isinstance(kind, relax.TensorType)]


def is_modelled(node: Node, operands: Sequence[Any], results: Sequence[Any], env: Mapping[int, Any]) -> bool:
    """Whether our model takes these attributes, and gives the types that TVM does. Only fixed sizes can show otherwise."""
    if node.op not in OPERATORS:
        return False
    try:
        given, declared = ([type_of(kind, env) for kind in kinds] for kinds in (operands, results))
    except Unsupported:
        return True
    if any(isinstance(size, str) for each in (*given, *declared) for size in each.shape):
        return True
    try:
        made = apply_node(Tensors(), node, [tensor_of(each) for each in given], None)
    except Unsupported:
        return False
    except Malformed:
        return True
    return [each and each[:2] for each in made] == [(each.shape, each.dtype) for each in declared]


def _fits(bound: object, dtype: str) -> bool:
    return isinstance(bound, int | float) and (
        dtype in FLOATS or limits(dtype)[0] <= bound <= limits(dtype)[1]
    )


def in_ours(node: Node) -> Graph | None:
    """A body in our own operators, through which the analyzer can see."""
    parts, attrs = Assembly(), dict[str, Any](node.attrs)
    x, dtype = parts.input("x", ANY_RANK, ""), node.types[0].dtype
    bounds = [attrs.get("low"), attrs.get("high")]
    if node.op == "relax.clip" and all(_fits(bound, dtype) for bound in bounds):
        low, high = (parts.constant("limit", np.array(bound), dtype) for bound in bounds)
        return parts.graph(parts.node("max", parts.node("min", x, high), low))
    if node.op == "relax.split":
        sizes = [each.shape[attrs["axis"]] if each.shape != ANY_RANK else "" for each in node.types]
        if all(isinstance(size, int) for size in sizes):
            spans = itertools.pairwise(np.cumsum([0, *sizes]).tolist())
            return parts.graph(
                *(parts.node("slice", x, axis=attrs["axis"], start=a, stop=b) for a, b in spans)
            )
    return None
