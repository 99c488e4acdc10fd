"""ONNX passes that merge, move or drop operators."""

from typing import Any

import numpy as np
from onnx import NodeProto, helper

from benchmarks.guards.onnx_graph import OnnxExample, OnnxGraph, attribute, onnx_pass, optional
from benchmarks.guards.registry import FLOATS, INTEGERS, require, rounded, weights, wide

IMAGE = "float[1,4,6,6] x"
INCREASING = ("Relu", "LeakyRelu", "Sigmoid", "Tanh")
ELEMENTWISE = (*INCREASING, "Abs", "Neg")


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _all_ones(node: NodeProto, name: str) -> bool:
    return set(attribute(node, name, [1])) == {1}


@onnx_pass(
    "Pad",
    "constant_modes same_fill no_cropping pads_not_overridable",
    OnnxExample(
        "float[4,5] x",
        "t = Pad(x, a, first_fill) y = Pad(t, b, second_fill)",
        {"a": [1, 0, 1, 2], "first_fill": 0.5, "b": [1, 1, 0, 1], "second_fill": 0.5},
    ),
)
def merge_pads(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Pad")
    pair = (inner, outer)
    require(g.dtype(inner.input[0]) in (*FLOATS, *INTEGERS) and not any(optional(each, 3) for each in pair))
    first, second = (g.default(each.input[1]) for each in pair)
    fills = [g.scalar(each.input[2]) if optional(each, 2) else 0 for each in pair]
    g.guard(
        constant_modes=all(attribute(each, "mode", b"constant") == b"constant" for each in pair),
        same_fill=fills[0] == fills[1],
        no_cropping=np.all(first >= 0) and np.all(second >= 0),
        pads_not_overridable=g.inputs.isdisjoint(each.input[1] for each in pair),
    )
    outer.input[:2] = [inner.input[0], g.add_constant(first + second)]


@onnx_pass(
    "MaxPool AveragePool",
    "takes_the_maximum increasing_operator positive_slope no_indices",
    OnnxExample(IMAGE, "t = LeakyRelu<alpha=0.25>(x) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t)"),
)
def pool_before_activation(g: OnnxGraph, pool: NodeProto) -> None:
    activation, result = g.producer(pool.input[0], *ELEMENTWISE), pool.output[0]
    # No window may lie wholly in the padding.
    require(_all_ones(pool, "dilations") and not attribute(pool, "ceil_mode"))
    require(max(attribute(pool, "pads", [0])) < min(attribute(pool, "kernel_shape")))
    g.guard(
        takes_the_maximum=pool.op_type == "MaxPool",
        increasing_operator=activation.op_type in INCREASING,
        positive_slope=attribute(activation, "alpha", 0.01) > 0,
        # An activation may make two elements equal, which moves the index of the maximum.
        no_indices=not any(pool.output[1:]),
    )
    pool.input[0], pool.output[0] = activation.input[0], g.fresh()
    g.splice(
        pool, pool, helper.make_node(activation.op_type, pool.output[:1], [result], **_attributes(activation))
    )


@onnx_pass(
    "AveragePool MaxPool",
    "whole_image unpadded no_automatic_padding",
    OnnxExample(IMAGE, "y = AveragePool<kernel_shape=[6,6]>(x)"),
)
def global_pool(g: OnnxGraph, pool: NodeProto) -> None:
    x = pool.input[0]
    require(g.dtype(x) in FLOATS and len(pool.output) == 1 and _all_ones(pool, "dilations"))
    g.guard(
        whole_image=tuple(attribute(pool, "kernel_shape")) == g.shape(x)[2:],
        unpadded=not any(attribute(pool, "pads", [])),
        no_automatic_padding=attribute(pool, "auto_pad", b"NOTSET") in (b"NOTSET", b"VALID"),
    )
    g.replace(pool, f"Global{pool.op_type}", [x])


@onnx_pass(
    "Gather",
    "vector_of_indices consecutive from_the_front indices_not_overridable",
    OnnxExample("float[5,6] x", "y = Gather<axis=1>(x, indices)", {"indices": [1, 2, 3]}),
)
def gather_to_slice(g: OnnxGraph, gather: NodeProto) -> None:
    x, other = gather.input
    indices, axis = g.default(other), attribute(gather, "axis", 0)
    flat, size = indices.ravel().tolist(), g.shape(x)[axis]
    require(flat and isinstance(size, int) and max(flat) < size)
    g.guard(
        vector_of_indices=indices.ndim == 1,
        consecutive=flat == list(range(flat[0], flat[0] + len(flat))),
        from_the_front=min(flat) >= 0,
        indices_not_overridable=other not in g.inputs,
    )
    bounds = [g.add_constant(np.array([each], np.int64)) for each in (flat[0], flat[0] + len(flat), axis)]
    g.replace(gather, "Slice", [x, *bounds])


@onnx_pass(
    "Transpose",
    "moves_only_unit_axes one_unknown_size",
    OnnxExample("float[3,1,4] x", "y = Transpose<perm=[1,0,2]>(x)"),
)
def transpose_to_reshape(g: OnnxGraph, transpose: NodeProto) -> None:
    x = transpose.input[0]
    shape = g.shape(x)
    require(shape)
    order = list(attribute(transpose, "perm") or reversed(range(len(shape))))
    long_axes = [axis for axis in order if shape[axis] != 1]
    target = [shape[axis] if isinstance(shape[axis], int) else -1 for axis in order]
    g.guard(moves_only_unit_axes=long_axes == sorted(long_axes), one_unknown_size=target.count(-1) <= 1)
    g.replace(transpose, "Reshape", [x, g.add_constant(np.array(target, np.int64))])


@onnx_pass(
    "Add Sub Mul Div MatMul",
    "elementwise other_has_the_rank other_has_the_sizes shape_not_overridable",
    OnnxExample("float[4,4] a, float[1,4] b", "t = Expand(b, shape) y = Mul(a, t)", {"shape": [4, 4]}),
)
def drop_expand(g: OnnxGraph, node: NodeProto) -> None:
    expand, other = g.either(node, "Expand")
    target = g.default(expand.input[1]).tolist()
    sizes = zip(reversed(target), reversed(g.shape(other)), strict=False)
    g.guard(
        elementwise=node.op_type != "MatMul",
        other_has_the_rank=len(target) <= g.rank(other),
        other_has_the_sizes=all(wanted in (1, given) for wanted, given in sizes),
        shape_not_overridable=expand.input[1] not in g.inputs,
    )
    node.input[list(node.input).index(expand.output[0])] = expand.input[0]


@onnx_pass(
    "Conv",
    "first_ungrouped first_has_no_bias second_unit_strides second_unpadded",
    OnnxExample(IMAGE, "t = Conv(x, v) y = Conv(t, w)", {"v": weights(4, 4, 3, 3), "w": weights(2, 4, 1, 1)}),
)
def fold_pointwise_conv(g: OnnxGraph, second: NodeProto) -> None:
    first = g.producer(second.input[0], "Conv")
    kernel, mixing = (wide(g.constant(each.input[1])) for each in (first, second))
    require(set(mixing.shape[2:]) == {1} and mixing.shape[1] == len(kernel))
    require(attribute(second, "group", 1) == 1 and g.private(first.output[0]))
    g.guard(
        first_ungrouped=attribute(first, "group", 1) == 1,
        first_has_no_bias=not optional(first, 2),
        second_unit_strides=_all_ones(second, "strides"),
        second_unpadded=not any(attribute(second, "pads", [])),
    )
    folded = rounded(np.tensordot(mixing.reshape(mixing.shape[:2]), kernel, 1), g.dtype(first.input[1]))
    inputs = [first.input[0], g.add_constant(folded), *second.input[2:]]
    g.replace(second, "Conv", inputs, **_attributes(first))


@onnx_pass(
    "Concat",
    "elementwise same_operator same_attributes not_output",
    OnnxExample(
        "float[2,3] a, float[2,3] b",
        "t = LeakyRelu<alpha=0.25>(a) u = LeakyRelu<alpha=0.25>(b) y = Concat<axis=1>(t, u)",
    ),
)
def activation_after_concat(g: OnnxGraph, concat: NodeProto) -> None:
    parts = [g.producer(name, *ELEMENTWISE, "Softmax", "LogSoftmax") for name in concat.input]
    require(len(parts) > 1 and all(g.uses[name] == 1 for name in concat.input))
    first, result = parts[0], concat.output[0]
    g.guard(
        elementwise=all(each.op_type in ELEMENTWISE for each in parts),
        same_operator=all(each.op_type == first.op_type for each in parts),
        same_attributes=all(_attributes(each) == _attributes(first) for each in parts),
        not_output=g.outputs.isdisjoint(concat.input),
    )
    concat.input[:], concat.output[0] = [each.input[0] for each in parts], g.fresh()
    g.splice(concat, concat, helper.make_node(first.op_type, concat.output, [result], **_attributes(first)))
    g.remove(*parts)
