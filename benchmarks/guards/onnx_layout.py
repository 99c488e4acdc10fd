"""ONNX passes that merge or cancel neighbouring operators of one kind."""

import numpy as np
from onnx import NodeProto

from benchmarks.guards.onnx_graph import (
    OnnxExample,
    OnnxGraph,
    attribute,
    onnx_pass,
    optional,
    set_attributes,
)
from benchmarks.guards.registry import FLOATS, INTEGERS, require, widens

REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin"
PURE = "Add Sub Mul Div MatMul Gemm Relu LeakyRelu Elu Sigmoid Tanh Softmax Transpose Concat"


def _permutation(g: OnnxGraph, transpose: NodeProto) -> list[int]:
    return list(attribute(transpose, "perm") or reversed(range(g.rank(transpose.input[0]))))


def _window(g: OnnxGraph, node: NodeProto) -> tuple[int, int, int, int]:
    """The start, end, axis and step of a Slice along one axis."""
    axis = g.scalar(node.input[3]) % g.rank(node.input[0]) if optional(node, 3) else 0
    step = g.scalar(node.input[4]) if optional(node, 4) else 1
    return g.scalar(node.input[1]), g.scalar(node.input[2]), axis, step


def _axis(g: OnnxGraph, node: NodeProto) -> int:
    return int(attribute(node, "axis", 0)) % g.rank(node.input[0])


@onnx_pass(
    "Transpose",
    "inverse result_not_output single_consumer",
    OnnxExample(
        "float[2,3,4] x", "t = Transpose<perm=[1,2,0]>(x) u = Transpose<perm=[2,0,1]>(t) y = Relu(u)"
    ),
)
def cancel_transposes(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Transpose")
    first, second = _permutation(g, inner), _permutation(g, outer)
    require(inner.output[0] not in g.outputs)
    g.guard(
        inverse=[first[axis] for axis in second] == list(range(len(first))),
        result_not_output=outer.output[0] not in g.outputs,
        single_consumer=g.uses[inner.output[0]] == 1,
    )
    g.bypass(outer, inner.input[0])
    g.remove(inner)


@onnx_pass(
    "Reshape",
    "no_copied_size not_output",
    OnnxExample("float[2,3,4] x", "t = Reshape(x, a) y = Reshape(t, b)", {"a": [6, 4], "b": [6, 2, 2]}),
)
def merge_reshapes(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Reshape")
    require(g.uses[inner.output[0]] == 1)
    g.guard(no_copied_size=g.constant(outer.input[1]).all(), not_output=inner.output[0] not in g.outputs)
    outer.input[0] = inner.input[0]
    g.remove(inner)


@onnx_pass(
    "Slice",
    "same_axis unit_steps from_the_front inside_the_first",
    OnnxExample(
        "float[8,8] x",
        "t = Slice(x, a, b, first_axis, first_step) y = Slice(t, c, d, second_axis, second_step)",
        {"a": [1], "b": [6], "first_axis": [1], "first_step": [1]}
        | {"c": [1], "d": [4], "second_axis": [1], "second_step": [1]},
    ),
)
def merge_slices(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Slice")
    (offset, limit, axis, step), (start, end, outer_axis, outer_step) = _window(g, inner), _window(g, outer)
    require(offset + max(start, end) < 2**63 and offset + min(start, end) >= -(2**63))
    g.guard(
        same_axis=axis == outer_axis,
        unit_steps=step == outer_step == 1,
        from_the_front=min(offset, limit, start, end) >= 0,
        inside_the_first=offset + end <= limit,
    )
    bounds = [g.add_constant(np.array([each], np.int64)) for each in (offset + start, offset + end, axis)]
    g.replace(outer, "Slice", [inner.input[0], *bounds])


@onnx_pass(
    "Cast",
    "lossless single_consumer",
    OnnxExample("float[3,4] x", "t = Cast<to=11>(x) y = Cast<to=1>(t)"),
)
def merge_casts(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Cast")
    names = [g.dtype(name) for name in (inner.input[0], inner.output[0], outer.output[0])]
    require(all(name in (*FLOATS, *INTEGERS, "bool") for name in names) and inner.output[0] not in g.outputs)
    g.guard(
        lossless=widens(names[0], names[1]),
        single_consumer=g.uses[inner.output[0]] == 1,
    )
    outer.input[0] = inner.input[0]
    g.remove(inner)


@onnx_pass(
    "Concat",
    "same_axis same_order every_part_once",
    OnnxExample("float[4,6] x", "a, b, c = Split<axis=1>(x) y = Concat<axis=1>(a, b, c)"),
)
def split_concat(g: OnnxGraph, concat: NodeProto) -> None:
    split = g.producer(concat.input[0], "Split")
    parts = list(split.output)
    require(set(concat.input) <= set(parts))
    order = [parts.index(name) for name in concat.input]
    g.guard(
        same_axis=_axis(g, split) == _axis(g, concat),
        same_order=order == sorted(order),
        every_part_once=sorted(order) == list(range(len(parts))),
    )
    g.replace(concat, "Identity", split.input[:1])


@onnx_pass(
    "Concat",
    "same_axis comes_first",
    OnnxExample(
        "float[2,3] a, float[2,3] b, float[4,3] c", "t = Concat<axis=0>(a, b) y = Concat<axis=0>(t, c)"
    ),
)
def flatten_concats(g: OnnxGraph, outer: NodeProto) -> None:
    nested = [k for k, name in enumerate(outer.input) if g.made_by(name, "Concat")]
    require(nested)
    inner = g.producer(outer.input[nested[0]], "Concat")
    g.guard(same_axis=_axis(g, inner) == _axis(g, outer), comes_first=nested[0] == 0)
    outer.input[:] = [*inner.input, *(name for k, name in enumerate(outer.input) if k != nested[0])]


@onnx_pass(
    REDUCTIONS,
    "same_operator inner_keeps_axes outer_keeps_axes",
    OnnxExample("float[2,3,4] x", "t = ReduceMean<axes=[0]>(x) y = ReduceMean<axes=[1]>(t)"),
)
def merge_reductions(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], *REDUCTIONS.split())
    require(g.dtype(outer.input[0]) in FLOATS)
    axes = sorted({*g.reduced_axes(inner), *g.reduced_axes(outer)})
    g.guard(
        same_operator=inner.op_type == outer.op_type,
        inner_keeps_axes=attribute(inner, "keepdims", 1) == 1,
        outer_keeps_axes=attribute(outer, "keepdims", 1) == 1,
    )
    if optional(outer, 1):
        outer.input[1] = g.add_constant(np.array(axes, np.int64))
    else:
        set_attributes(outer, axes=axes)
    set_attributes(outer, keepdims=1)
    outer.input[0] = inner.input[0]


@onnx_pass(
    PURE,
    "same_attributes same_operand_order result_not_output",
    OnnxExample("float[3,3] a, float[3,3] b", "t = Gemm(a, b) u = Gemm(a, b) y = Mul(t, u)"),
)
def common_subexpressions(g: OnnxGraph, node: NodeProto) -> None:
    earlier = g.nodes[: next(k for k, each in enumerate(g.nodes) if each is node)]
    key = (node.domain, node.op_type, sorted(node.input))
    twins = [each for each in earlier if (each.domain, each.op_type, sorted(each.input)) == key]
    require(twins)
    g.guard(
        same_attributes=list(twins[0].attribute) == list(node.attribute),
        same_operand_order=list(twins[0].input) == list(node.input),
        result_not_output=node.output[0] not in g.outputs,
    )
    g.bypass(node, twins[0].output[0])


@onnx_pass(
    "QuantizeLinear",
    "same_scale same_zero_point same_type",
    OnnxExample(
        "uint8[3,4] x",
        "t = DequantizeLinear(x, a, p) y = QuantizeLinear(t, b, q)",
        {"a": 0.5, "p": np.uint8(3), "b": 0.5, "q": np.uint8(3)},
    ),
)
def cancel_requantize(g: OnnxGraph, quantize: NodeProto) -> None:
    dequantize = g.producer(quantize.input[0], "DequantizeLinear")
    pair, types = (dequantize, quantize), (g.dtype(dequantize.input[0]), g.dtype(quantize.output[0]))
    require(set(types) <= {"int8", "uint8"} and all(g.dtype(each.input[1]) == "float32" for each in pair))
    scales = [g.scalar(each.input[1]) for each in pair]
    zeros = [g.scalar(each.input[2]) if optional(each, 2) else 0 for each in pair]
    # The round trip is exact only while 255 steps neither overflow nor underflow.
    require(all(1e-30 < scale < 1e30 for scale in scales))
    g.guard(
        same_scale=scales[0] == scales[1],
        same_zero_point=zeros[0] == zeros[1],
        same_type=types[0] == types[1],
    )
    g.replace(quantize, "Identity", dequantize.input[:1])
