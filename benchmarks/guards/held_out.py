"""ONNX passes that measure the search and the grouping of findings. Neither is to be tuned on them."""

import numpy as np
from onnx import NodeProto, helper

from benchmarks.guards.onnx_graph import (
    OnnxExample,
    OnnxGraph,
    attribute,
    onnx_pass,
    optional,
    set_attributes,
)
from benchmarks.guards.registry import FLOATS, INTEGERS, along, require, rounded, weights, wide

IMAGE = "float[1,4,6,6] x"
KERNEL = weights(4, 4, 3, 3)


def _sizes(g: OnnxGraph, name: str) -> list[int]:
    sizes = [size for size in g.shape(name) if isinstance(size, int)]
    require(len(sizes) == g.rank(name))
    return sizes


def _axis(g: OnnxGraph, name: str, axis: int) -> int:
    require(-g.rank(name) <= axis < g.rank(name))
    return axis % g.rank(name)


def _fits(g: OnnxGraph, part: str, whole: str) -> bool:
    """Whether broadcasting against `part` leaves the shape of `whole` as it is."""
    sizes = zip(reversed(g.shape(part)), reversed(g.shape(whole)), strict=False)
    return g.rank(part) <= g.rank(whole) and all(own in (1, other) for own, other in sizes)


def _selection(g: OnnxGraph, node: NodeProto) -> tuple[int, int, range]:
    """The axis of a forward Slice along one axis, the size of that axis, and the positions it takes."""
    axis = _axis(g, node.input[0], g.scalar(node.input[3]) if optional(node, 3) else 0)
    size, step = _sizes(g, node.input[0])[axis], g.scalar(node.input[4]) if optional(node, 4) else 1
    require(0 < step < 2**16)
    taken = range(size)[g.scalar(node.input[1]) : g.scalar(node.input[2]) : step]
    require(taken)
    return axis, size, taken


def _explicit_padding(node: NodeProto) -> bool:
    return attribute(node, "auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")


@onnx_pass(
    "Gather",
    "same_axis vector_of_indices indices_not_overridable",
    OnnxExample(
        "float[5,5] x", "t = Gather<axis=1>(x, a) y = Gather<axis=1>(t, b)", {"a": [4, 0, 3], "b": [2, 0]}
    ),
)
def held_out_compose_gathers(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Gather")
    first, second = (g.default(each.input[1]) for each in (inner, outer))
    axis, outer_axis = (_axis(g, each.input[0], attribute(each, "axis", 0)) for each in (inner, outer))
    require(np.all((second >= -first.size) & (second < first.size)))
    g.guard(
        same_axis=axis == outer_axis,
        vector_of_indices=first.ndim == 1,
        indices_not_overridable=g.inputs.isdisjoint((inner.input[1], outer.input[1])),
    )
    g.replace(outer, "Gather", [inner.input[0], g.add_constant(first.ravel()[second])], axis=axis)


@onnx_pass(
    "Where",
    "uniform_condition condition_fits other_branch_fits condition_not_overridable",
    OnnxExample("float[3,4] a, float[3,4] b", "y = Where(mask, a, b)", {"mask": np.ones(4, bool)}),
)
def held_out_constant_condition(g: OnnxGraph, where: NodeProto) -> None:
    condition, mask = where.input[0], g.default(where.input[0])
    require(mask.size)
    taken, other = where.input[1:] if mask.flat[0] else reversed(where.input[1:])
    g.guard(
        uniform_condition=np.all(mask == mask.flat[0]),
        condition_fits=_fits(g, condition, taken),
        other_branch_fits=_fits(g, other, taken),
        condition_not_overridable=condition not in g.inputs,
    )
    g.replace(where, "Identity", [taken])


@onnx_pass(
    "Relu",
    "never_negative positive_floor result_not_output",
    OnnxExample("float[3,4] x", "t = Clip(x, low) u = Relu(t) y = Add(u, x)", {"low": 0.25}),
)
def held_out_redundant_rectifier(g: OnnxGraph, relu: NodeProto) -> None:
    source = g.producer(relu.input[0], "Clip", "Abs", "Sigmoid", "Exp", "Tanh", "Neg", "LeakyRelu")
    require(g.dtype(source.input[0]) in FLOATS)
    clips = source.op_type == "Clip"
    require(not optional(source, 2) or g.scalar(source.input[2]) >= 0)
    g.guard(
        never_negative=clips or source.op_type in ("Abs", "Sigmoid", "Exp"),
        positive_floor=not clips or (optional(source, 1) and g.scalar(source.input[1]) >= 0),
        result_not_output=relu.output[0] not in g.outputs,
    )
    g.bypass(relu, relu.input[0])


@onnx_pass(
    "TopK",
    "takes_one largest indices_unused opset_has_axes_attribute",
    OnnxExample("int32[3,5] x", "y, indices = TopK<axis=1>(x, k)", {"k": [1]}),
)
def held_out_top_one(g: OnnxGraph, top: NodeProto) -> None:
    x, (values, indices) = top.input[0], top.output
    # The two operators need not agree on NaN.
    require(g.dtype(x) in ("int32", "int64"))
    axis = _axis(g, x, attribute(top, "axis", -1))
    g.guard(
        takes_one=g.scalar(top.input[1]) == 1,
        largest=attribute(top, "largest", 1) == 1,
        indices_unused=not g.uses[indices] and indices not in g.outputs,
        opset_has_axes_attribute=g.opset < 18,
    )
    g.splice(top, helper.make_node("ReduceMax", [x], [values], axes=[axis]))


@onnx_pass(
    "Tile",
    "repeats_only_unit_axes repeats_not_overridable",
    OnnxExample("float[3,1,4] x", "y = Tile(x, repeats)", {"repeats": [1, 5, 1]}),
)
def held_out_tile_to_broadcast(g: OnnxGraph, tile: NodeProto) -> None:
    x, other = tile.input
    repeats = g.default(other)
    require(repeats.shape == (g.rank(x),) and np.all(repeats > 0))
    g.guard(
        repeats_only_unit_axes=all(1 in pair for pair in zip(repeats.tolist(), g.shape(x), strict=True)),
        repeats_not_overridable=other not in g.inputs,
    )
    g.replace(tile, "Expand", [x, g.add_constant(repeats)])


@onnx_pass(
    "Conv",
    "adds per_channel unpadded no_bias",
    OnnxExample(IMAGE, "t = Add(x, c) y = Conv(t, w)", {"c": weights(4, 1, 1), "w": KERNEL}),
)
def held_out_input_shift_to_bias(g: OnnxGraph, conv: NodeProto) -> None:
    shift = g.producer(conv.input[0], "Add", "Sub")
    x, other = g.with_constant(shift)
    offset, kernel = wide(g.constant(other)), wide(g.constant(conv.input[1]))
    require(attribute(conv, "group", 1) == 1 and _explicit_padding(conv))
    require(_fits(g, other, x) and offset.size in (1, kernel.shape[1]))
    g.guard(
        adds=shift.op_type == "Add",
        per_channel=along(offset, 1, kernel.ndim),
        # The padding is not shifted, so the border would need a bias of its own.
        unpadded=not any(attribute(conv, "pads", [])),
        no_bias=not optional(conv, 2),
    )
    bias = (kernel.sum(tuple(range(2, kernel.ndim))) * offset.ravel()).sum(1)
    conv.input[:] = [x, conv.input[1], g.add_constant(rounded(bias, g.dtype(x)))]


@onnx_pass(
    "Slice",
    "same_axis adjacent unit_steps opset_has_sizes_input",
    OnnxExample(
        "float[6,6] x",
        "y = Slice(x, a, b, first_axis) z = Slice(x, c, d, second_axis, step)",
        {"a": [0], "b": [2], "first_axis": [1], "c": [2], "d": [6], "second_axis": [1], "step": [1]},
        outputs=("y", "z"),
    ),
)
def held_out_slices_to_split(g: OnnxGraph, first: NodeProto) -> None:
    x = first.input[0]
    pair = [each for each in g.nodes if each.op_type == "Slice" and not each.domain and each.input[0] == x]
    require(len(pair) == 2 and pair[0] is first)
    (axis, size, head), (other_axis, _, tail) = (_selection(g, each) for each in pair)
    require(head.start == 0 and head.stop < size and tail.stop == size)
    g.guard(
        same_axis=axis == other_axis,
        adjacent=head.stop == tail.start,
        unit_steps=head.step == tail.step == 1,
        opset_has_sizes_input=g.opset >= 13,
    )
    sizes = g.add_constant(np.array([head.stop, size - head.stop], np.int64))
    g.splice(first, helper.make_node("Split", [x, sizes], [each.output[0] for each in pair], axis=axis))
    g.remove(*pair)


@onnx_pass(
    "Slice",
    "from_the_start to_the_end unstrided single_consumer",
    OnnxExample(
        IMAGE,
        "t = Conv(x, w) y = Slice(t, start, end, axis, step)",
        {"w": KERNEL, "start": [0], "end": [4], "axis": [2], "step": [2]},
    ),
)
def held_out_subsample_to_stride(g: OnnxGraph, node: NodeProto) -> None:
    conv, (axis, size, taken) = g.producer(node.input[0], "Conv"), _selection(g, node)
    require(axis >= 2 and _explicit_padding(conv) and conv.output[0] not in g.outputs)
    strides = list(attribute(conv, "strides", [1] * (g.rank(conv.output[0]) - 2)))
    g.guard(
        from_the_start=taken.start == 0,
        to_the_end=taken[-1] + taken.step >= size,
        unstrided=strides[axis - 2] == 1,
        single_consumer=g.uses[conv.output[0]] == 1,
    )
    strides[axis - 2] = taken.step
    set_attributes(conv, strides=strides)
    g.absorb(conv, node)


@onnx_pass(
    "MaxPool",
    "inner_takes_the_maximum inner_unit_strides inner_unpadded undilated",
    OnnxExample(IMAGE, "t = MaxPool<kernel_shape=[2,2]>(x) y = MaxPool<kernel_shape=[3,3]>(t)"),
)
def held_out_cascaded_pools(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "MaxPool", "AveragePool")
    pair = (inner, outer)
    require(outer.input[0] == inner.output[0] and len(outer.output) == 1 and g.shape(outer.output[0]))
    require(all(_explicit_padding(each) and not attribute(each, "ceil_mode") for each in pair))
    require(not any(attribute(outer, "pads", [])))
    g.guard(
        inner_takes_the_maximum=inner.op_type == "MaxPool",
        inner_unit_strides=set(attribute(inner, "strides", [1])) == {1},
        inner_unpadded=not any(attribute(inner, "pads", [])),
        undilated=all(set(attribute(each, "dilations", [1])) == {1} for each in pair),
    )
    window = np.add(attribute(inner, "kernel_shape"), attribute(outer, "kernel_shape")) - 1
    set_attributes(outer, kernel_shape=window.tolist())
    outer.input[0] = inner.input[0]


@onnx_pass(
    "ReduceSum ReduceMean ReduceMax ReduceMin",
    "drops_axes survivors_in_order not_output",
    OnnxExample("float[2,3,4] x", "t = Transpose<perm=[0,2,1]>(x) y = ReduceMean<axes=[1], keepdims=0>(t)"),
)
def held_out_reduce_through_transpose(g: OnnxGraph, reduction: NodeProto) -> None:
    transpose, axes = g.producer(reduction.input[0], "Transpose"), g.reduced_axes(reduction)
    order = list(attribute(transpose, "perm") or reversed(range(g.rank(transpose.input[0]))))
    survivors, moved = [axis for k, axis in enumerate(order) if k not in axes], sorted(order[k] for k in axes)
    require(g.uses[transpose.output[0]] == 1)
    g.guard(
        drops_axes=attribute(reduction, "keepdims", 1) == 0,
        survivors_in_order=survivors == sorted(survivors),
        not_output=transpose.output[0] not in g.outputs,
    )
    if optional(reduction, 1):
        reduction.input[1] = g.add_constant(np.array(moved, np.int64))
    else:
        set_attributes(reduction, axes=moved)
    reduction.input[0] = transpose.input[0]
    g.remove(transpose)


@onnx_pass(
    "Softmax LogSoftmax",
    "adds uniform_along_axis no_broadcast opset_has_one_axis",
    OnnxExample("float[2,3,4] x", "t = Add(x, c) y = Softmax<axis=1>(t)", {"c": weights(2, 1, 4)}),
)
def held_out_drop_logit_shift(g: OnnxGraph, softmax: NodeProto) -> None:
    shift = g.producer(softmax.input[0], "Add", "Mul")
    x, other = g.with_constant(shift)
    offset, rank = g.constant(other), g.rank(shift.output[0])
    axis = _axis(g, shift.output[0], attribute(softmax, "axis", -1 if g.opset >= 13 else 1))
    # A large shift is a mask, which rounds the logits away.
    require(g.dtype(x) in ("float32", "float64") and np.all(np.abs(offset) <= 16))
    g.guard(
        adds=shift.op_type == "Add",
        uniform_along_axis=((1,) * (rank - offset.ndim) + offset.shape)[axis] == 1,
        no_broadcast=_fits(g, other, x),
        opset_has_one_axis=g.opset >= 13,
    )
    softmax.input[0] = x


@onnx_pass(
    "Mod",
    "power_of_two sign_of_divisor opset_has_bitwise divisor_not_overridable",
    OnnxExample("int32[3,4] x", "y = Mod(x, c)", {"c": np.int32(8)}, opset=18),
)
def held_out_remainder_to_mask(g: OnnxGraph, mod: NodeProto) -> None:
    x, other = mod.input
    divisor = g.default(other)
    require(g.dtype(x) in INTEGERS and np.all(divisor > 0))
    mask = np.asarray(divisor - 1, divisor.dtype)
    g.guard(
        power_of_two=not np.any(divisor & mask),
        sign_of_divisor=not attribute(mod, "fmod"),
        opset_has_bitwise=g.opset >= 18,
        divisor_not_overridable=other not in g.inputs,
    )
    g.replace(mod, "BitwiseAnd", [x, g.add_constant(mask)])


@onnx_pass(
    "MatMul",
    "all_ones one_column matrix_weight",
    OnnxExample("float[3,4] x", "y = MatMul(x, w)", {"w": np.ones((4, 1), np.float32)}),
)
def held_out_product_with_ones(g: OnnxGraph, matmul: NodeProto) -> None:
    x, weight = matmul.input[0], g.constant(matmul.input[1])
    require(g.opset >= 13 and g.dtype(x) in ("float32", "float64") and weight.size)
    g.guard(
        all_ones=np.all(weight == 1),
        one_column=weight.ndim < 2 or weight.shape[-1] == 1,
        matrix_weight=weight.ndim == 2,
    )
    g.replace(matmul, "ReduceSum", [x, g.add_constant(np.array([g.rank(x) - 1], np.int64))])


@onnx_pass(
    "Reshape",
    "splits_only_channels interleaves_blocks merges_blocks",
    OnnxExample(
        "float[1,8,2,3] x",
        "t = Reshape(x, a) u = Transpose<perm=[0,3,4,1,5,2]>(t) y = Reshape(u, b)",
        {"a": [1, 2, 2, 2, 2, 3], "b": [1, 2, 4, 6]},
    ),
)
def held_out_depth_to_space(g: OnnxGraph, outer: NodeProto) -> None:
    transpose = g.producer(outer.input[0], "Transpose")
    inner = g.producer(transpose.input[0], "Reshape")
    require(g.dtype(inner.input[0]) in ("float32", "float64"))
    before, split, after = (_sizes(g, name) for name in (inner.input[0], inner.output[0], outer.output[0]))
    require(len(before) == 4 and len(split) == 6 and split[1] == split[2])
    batch, block, _, depth, height, width = split
    g.guard(
        splits_only_channels=before == [batch, block * block * depth, height, width],
        interleaves_blocks=attribute(transpose, "perm") == [0, 3, 4, 1, 5, 2],
        merges_blocks=after == [batch, depth, height * block, width * block],
    )
    g.replace(outer, "DepthToSpace", inner.input[:1], blocksize=block)


@onnx_pass(
    "Gather",
    "same_axis last_position inclusive forward",
    OnnxExample("float[4,4] x", "t = CumSum(x, axis) y = Gather<axis=1>(t, last)", {"axis": 1, "last": -1}),
)
def held_out_last_running_sum(g: OnnxGraph, gather: NodeProto) -> None:
    running, index = g.producer(gather.input[0], "CumSum"), gather.input[1]
    x = running.input[0]
    require(g.opset >= 13 and g.dtype(x) in ("float32", "float64") and g.rank(index) <= 1)
    axis = _axis(g, x, attribute(gather, "axis", 0))
    g.guard(
        same_axis=_axis(g, x, g.scalar(running.input[1])) == axis,
        last_position=g.scalar(index) == -1 or g.scalar(index) + 1 == g.shape(x)[axis],
        inclusive=not attribute(running, "exclusive"),
        forward=not attribute(running, "reverse"),
    )
    g.replace(gather, "ReduceSum", [x, g.add_constant(np.array([axis], np.int64))], keepdims=g.rank(index))


@onnx_pass(
    "Shape",
    "static_sizes from_the_first_axis to_the_last_axis",
    OnnxExample("float[2,3,4] x, float[4] b", "sizes = Shape(x) y = Expand(b, sizes)"),
)
def held_out_fold_shape(g: OnnxGraph, node: NodeProto) -> None:
    shape = g.shape(node.input[0])
    g.guard(
        static_sizes=all(isinstance(size, int) for size in shape),
        from_the_first_axis=attribute(node, "start", 0) == 0,
        to_the_last_axis=attribute(node, "end", len(shape)) >= len(shape),
    )
    sizes = np.array([size if isinstance(size, int) else 1 for size in shape], np.int64)
    g.replace(node, "Identity", [g.add_constant(sizes)])
