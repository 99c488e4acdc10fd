"""ONNX passes that are held out: they measure how findings are grouped, and nothing is tuned on them."""

import numpy as np
from onnx import NodeProto, helper

from benchmarks.guards.onnx_graph import OnnxExample, OnnxGraph, attribute, onnx_pass, optional
from benchmarks.guards.registry import FLOATS, INTEGERS, require, rounded, weights, wide

IMAGE = "float[1,4,6,6] x"
INDEX_TYPES = ("int32", "int64")
NEAREST = 'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"'
SELECTING = "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin"


def _axis(g: OnnxGraph, node: NodeProto, default: int = 0) -> int:
    require(g.rank(node.input[0]))
    return int(attribute(node, "axis", default)) % g.rank(node.input[0])


def _all(node: NodeProto, name: str, default: int) -> bool:
    """Whether an attribute with an entry for each axis has its default everywhere."""
    return all(each == default for each in attribute(node, name, []))


def _explicit(node: NodeProto) -> bool:
    return bool(attribute(node, "auto_pad", b"NOTSET") == b"NOTSET")


@onnx_pass(
    "Gather",
    "same_axis single_consumer picks_not_overridable",
    OnnxExample(
        "float[4,4] x", "t = Gather(x, rows) y = Gather(t, picks)", {"rows": [3, 0, 2], "picks": [2, 0]}
    ),
)
def held_out_compose_gathers(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Gather")
    rows, picks = g.constant(inner.input[1]), g.default(outer.input[1])
    require(rows.ndim and np.all((-len(rows) <= picks) & (picks < len(rows))))
    require(inner.output[0] not in g.outputs)
    g.guard(
        same_axis=_axis(g, inner) == _axis(g, outer),
        single_consumer=g.uses[inner.output[0]] == 1,
        picks_not_overridable=outer.input[1] not in g.inputs,
    )
    g.replace(outer, "Gather", [inner.input[0], g.add_constant(rows[picks])], axis=_axis(g, inner))
    g.remove(inner)


@onnx_pass(
    "Where",
    "tests_greater true_branch_is_left false_branch_is_right",
    OnnxExample("int32[3,4] a, int32[3,4] b", "c = Greater(a, b) y = Where(c, a, b)"),
)
def held_out_select_to_max(g: OnnxGraph, where: NodeProto) -> None:
    test = g.producer(where.input[0], "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    # With floats, the two forms treat NaN differently.
    require(g.opset >= 12 and g.dtype(where.input[1]) in INDEX_TYPES)
    g.guard(
        tests_greater=test.op_type.startswith("Greater"),
        true_branch_is_left=where.input[1] == test.input[0],
        false_branch_is_right=where.input[2] == test.input[1],
    )
    g.replace(where, "Max", where.input[1:])


@onnx_pass(
    "TopK",
    "one_element largest count_not_overridable",
    OnnxExample("int32[3,4] x", "y, z = TopK(x, k)", {"k": [1]}, outputs=("y", "z")),
)
def held_out_top_one(g: OnnxGraph, top: NodeProto) -> None:
    (x, count), axis = top.input, _axis(g, top, -1)
    require(g.dtype(x) in INDEX_TYPES and all(top.output))
    g.guard(
        one_element=g.default(count).tolist() == [1],
        largest=attribute(top, "largest", 1) == 1,
        count_not_overridable=count not in g.inputs,
    )
    place = helper.make_node("ArgMax", [x], top.output[1:], axis=axis)
    g.splice(top, place, helper.make_node("GatherElements", [x, *place.output], top.output[:1], axis=axis))


@onnx_pass(
    "Tile",
    "repeats_unit_axes repeats_not_overridable",
    OnnxExample("float[3,1,4] x", "y = Tile(x, repeats)", {"repeats": [1, 2, 1]}),
)
def held_out_tile_to_broadcast(g: OnnxGraph, tile: NodeProto) -> None:
    shape, repeats = g.shape(tile.input[0]), g.default(tile.input[1])
    require(repeats.shape == (len(shape),) and np.all(repeats >= 1))
    g.guard(
        repeats_unit_axes=all(1 in pair for pair in zip(shape, repeats.tolist(), strict=True)),
        repeats_not_overridable=tile.input[1] not in g.inputs,
    )
    g.replace(tile, "Expand", [tile.input[0], g.add_constant(repeats)])


@onnx_pass(
    "BitShift",
    "same_direction amount_not_shared not_output",
    OnnxExample(
        "uint32[3,4] x",
        't = BitShift<direction="LEFT">(x, a) y = BitShift<direction="LEFT">(t, b)',
        {"a": np.uint32(2), "b": np.uint32(3)},
    ),
)
def held_out_merge_shifts(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "BitShift")
    first, second = g.constant(inner.input[1]), g.constant(outer.input[1])
    total = wide(first) + wide(second)
    require(first.dtype.kind == "u" and np.all(total < 8 * first.itemsize) and g.uses[inner.output[0]] == 1)
    g.guard(
        same_direction=attribute(inner, "direction") == attribute(outer, "direction"),
        amount_not_shared=g.private(outer.input[1]),
        not_output=inner.output[0] not in g.outputs,
    )
    g.overwrite(outer.input[1], np.asarray(total, first.dtype))
    outer.input[0] = inner.input[0]
    g.remove(inner)


@onnx_pass(
    "MatMul",
    "gathers_rows table_not_shared weight_not_overridable",
    OnnxExample(
        "int64[4] ids",
        "t = Gather(table, ids) y = MatMul(t, w)",
        {"table": weights(6, 4), "w": weights(4, 4)},
    ),
)
def held_out_project_embedding(g: OnnxGraph, matmul: NodeProto) -> None:
    gather = g.producer(matmul.input[0], "Gather")
    table, weight = g.constant(gather.input[0]), g.default(matmul.input[1])
    require(table.ndim == weight.ndim == 2 and table.shape[1] == len(weight) and g.private(gather.output[0]))
    g.guard(
        gathers_rows=_axis(g, gather) == 0,
        table_not_shared=g.private(gather.input[0]),
        weight_not_overridable=matmul.input[1] not in g.inputs,
    )
    g.overwrite(gather.input[0], rounded(wide(table) @ wide(weight), table.dtype.name))
    g.absorb(gather, matmul)


@onnx_pass(
    "Conv",
    "covers_the_image unpadded one_group no_bias",
    OnnxExample("float[2,4,3,3] x", "y = Conv(x, w)", {"w": weights(6, 4, 3, 3)}),
)
def held_out_conv_to_dense(g: OnnxGraph, conv: NodeProto) -> None:
    x, kernel = conv.input[0], g.constant(conv.input[1])
    require(kernel.size and _explicit(conv))
    g.guard(
        covers_the_image=g.shape(x)[2:] == kernel.shape[2:],
        unpadded=_all(conv, "pads", 0),
        one_group=attribute(conv, "group", 1) == 1,
        no_bias=not optional(conv, 2),
    )
    matrix = g.add_constant(kernel.reshape(len(kernel), -1).T)
    shape = g.add_constant(np.array([0, len(kernel), *[1] * (kernel.ndim - 2)], np.int64))
    flat = helper.make_node("Flatten", [x], [g.fresh()])
    dense = helper.make_node("MatMul", [*flat.output, matrix], [g.fresh()])
    g.splice(conv, flat, dense, helper.make_node("Reshape", [*dense.output, shape], conv.output))


@onnx_pass(
    "MaxPool AveragePool",
    "same_operator inner_windows_tile unpadded rounds_down",
    OnnxExample(
        "float[1,2,9,9] x",
        "t = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) y = MaxPool<kernel_shape=[2,2]>(t)",
    ),
)
def held_out_stack_pools(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "MaxPool", "AveragePool")
    pair, ones = (inner, outer), [1] * (g.rank(outer.output[0]) - 2)
    require(all(len(each.output) == 1 and _explicit(each) and _all(each, "dilations", 1) for each in pair))
    window = np.array(attribute(inner, "kernel_shape"))
    g.guard(
        same_operator=inner.op_type == outer.op_type,
        inner_windows_tile=attribute(inner, "strides", ones) == window.tolist(),
        unpadded=all(_all(each, "pads", 0) for each in pair),
        rounds_down=not any(attribute(each, "ceil_mode") for each in pair),
    )
    sizes = {name: (window * attribute(outer, name, ones)).tolist() for name in ("kernel_shape", "strides")}
    g.replace(outer, outer.op_type, inner.input, **sizes)


@onnx_pass(
    "ScatterND",
    "no_reduction every_row in_order indices_not_overridable",
    OnnxExample("float[3,4] x, float[3,4] new", "y = ScatterND(x, rows, new)", {"rows": [[0], [1], [2]]}),
)
def held_out_full_overwrite(g: OnnxGraph, scatter: NodeProto) -> None:
    x, indices, new = scatter.input
    require(g.default(indices).shape[1:] == (1,))
    rows = g.default(indices).ravel().tolist()
    require(rows and min(rows) >= 0 and len(set(rows)) == len(rows))
    g.guard(
        no_reduction=attribute(scatter, "reduction", b"none") == b"none",
        every_row=g.shape(x)[:1] == (len(rows),),
        in_order=rows == sorted(rows),
        indices_not_overridable=indices not in g.inputs,
    )
    g.replace(scatter, "Identity", [new])


@onnx_pass(
    "Slice",
    "channel_axis unit_step one_group weight_not_shared",
    OnnxExample(
        IMAGE,
        "t = Conv(x, w) y = Slice(t, start, end, axis, step)",
        {"w": weights(6, 4, 3, 3), "start": [1], "end": [3], "axis": [1], "step": [1]},
    ),
)
def held_out_prune_filters(g: OnnxGraph, cut: NodeProto) -> None:
    conv = g.producer(cut.input[0], "Conv")
    kept = slice(g.scalar(cut.input[1]), g.scalar(cut.input[2]))
    kernel, *bias = (g.constant(name)[kept] for name in conv.input[1:] if name)
    require(kernel.size and optional(cut, 3) and g.private(conv.output[0]))
    g.guard(
        channel_axis=g.scalar(cut.input[3]) % kernel.ndim == 1,
        unit_step=not optional(cut, 4) or g.scalar(cut.input[4]) == 1,
        one_group=attribute(conv, "group", 1) == 1,
        weight_not_shared=g.private(conv.input[1]),
    )
    g.overwrite(conv.input[1], kernel)
    conv.input[2:] = [g.add_constant(each) for each in bias]
    g.absorb(conv, cut)


@onnx_pass(
    "Gather",
    "other_axis keeps_rank single_consumer",
    OnnxExample("float[4,3,4] x", "t = Softmax<axis=1>(x) y = Gather(t, rows)", {"rows": [2, 0]}),
)
def held_out_gather_before_softmax(g: OnnxGraph, gather: NodeProto) -> None:
    norm = g.producer(gather.input[0], "Softmax", "LogSoftmax")
    axis, picked = _axis(g, norm, -1), _axis(g, gather)
    require(g.opset >= 13 and norm.output[0] not in g.outputs)
    g.guard(
        other_axis=axis != picked,
        keeps_rank=g.rank(gather.input[1]) == 1,
        single_consumer=g.uses[norm.output[0]] == 1,
    )
    early = helper.make_node("Gather", [norm.input[0], gather.input[1]], [g.fresh()], axis=picked)
    g.splice(gather, early, helper.make_node(norm.op_type, early.output, gather.output, axis=axis))
    g.remove(norm)


@onnx_pass(
    "Add",
    "adds_the_input one_group centred weight_not_overridable",
    OnnxExample(IMAGE, "t = Conv<pads=[1,1,1,1]>(x, w) y = Add(t, x)", {"w": weights(4, 4, 3, 3)}),
)
def held_out_fold_residual(g: OnnxGraph, add: NodeProto) -> None:
    conv, skip = g.either(add, "Conv")
    kernel = wide(g.default(conv.input[1])).copy()
    centre = [size // 2 for size in kernel.shape[2:]]
    require(g.shape(conv.input[0]) == g.shape(conv.output[0]) == g.shape(skip) and g.private(conv.output[0]))
    require(_explicit(conv) and _all(conv, "strides", 1) and _all(conv, "dilations", 1))
    g.guard(
        adds_the_input=skip == conv.input[0],
        one_group=attribute(conv, "group", 1) == 1,
        centred=attribute(conv, "pads", [0] * len(centre))[: len(centre)] == centre,
        weight_not_overridable=conv.input[1] not in g.inputs,
    )
    kernel[(..., *centre)] += np.eye(len(kernel), kernel.shape[1])
    conv.input[1] = g.add_constant(rounded(kernel, g.dtype(skip)))
    g.absorb(conv, add)


@onnx_pass(
    "Equal Less Greater",
    "equality adds integers",
    OnnxExample("int32[3,4] x", "t = Add(x, a) y = Equal(t, b)", {"a": np.int32(2), "b": np.int32(3)}),
)
def held_out_offset_into_bound(g: OnnxGraph, test: NodeProto) -> None:
    inner = g.producer(test.input[0], "Add", "Sub")
    x, offset, bound = inner.input[0], g.constant(inner.input[1]), g.constant(test.input[1])
    require(g.dtype(x) in (*FLOATS, *INTEGERS))
    g.guard(
        # A sum that wraps around keeps equality, but not order.
        equality=test.op_type == "Equal",
        adds=inner.op_type == "Add",
        integers=g.dtype(x) in INTEGERS,
    )
    test.input[:] = [x, g.add_constant(np.subtract(bound, offset))]


@onnx_pass(
    "ConvTranspose",
    "unit_strides undilated uncropped one_group",
    OnnxExample("float[1,4,4,4] x", "y = ConvTranspose(x, w)", {"w": weights(4, 2, 3, 3)}),
)
def held_out_deconv_to_conv(g: OnnxGraph, deconv: NodeProto) -> None:
    kernel = g.constant(deconv.input[1])
    require(_explicit(deconv) and _all(deconv, "output_padding", 0) and not attribute(deconv, "output_shape"))
    g.guard(
        unit_strides=_all(deconv, "strides", 1),
        undilated=_all(deconv, "dilations", 1),
        uncropped=_all(deconv, "pads", 0),
        one_group=attribute(deconv, "group", 1) == 1,
    )
    flipped = g.add_constant(np.flip(kernel.swapaxes(0, 1), tuple(range(2, kernel.ndim))))
    pads = [size - 1 for size in kernel.shape[2:]] * 2
    g.replace(deconv, "Conv", [deconv.input[0], flipped, *deconv.input[2:]], pads=pads)


@onnx_pass(
    "Resize",
    "nearest rounds_down asymmetric whole_factors",
    OnnxExample(
        "float[1,2,3,3] x",
        f't = Resize<{NEAREST}>(x, "", a) y = Resize<{NEAREST}>(t, "", b)',
        {"a": np.array([1, 1, 2, 2], np.float32), "b": np.array([1, 1, 3, 2], np.float32)},
    ),
)
def held_out_stack_upsamples(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Resize")
    pair = (inner, outer)
    require(not any(optional(each, 3) or attribute(each, "axes") for each in pair))
    first, second = (g.constant(optional(each, 2)) for each in pair)
    require(first.size and first.shape == second.shape)
    g.guard(
        nearest=all(attribute(each, "mode", b"nearest") == b"nearest" for each in pair),
        rounds_down=all(attribute(each, "nearest_mode") == b"floor" for each in pair),
        asymmetric=all(attribute(each, "coordinate_transformation_mode") == b"asymmetric" for each in pair),
        whole_factors=not np.any(first % 1) and not np.any(second % 1),
    )
    outer.input[0], outer.input[2] = inner.input[0], g.add_constant(first * second)


@onnx_pass(
    f"{SELECTING} ReduceL1 ReduceL2 ReduceSumSquare",
    "unit_axes keeps_axes returns_the_element",
    OnnxExample("float[3,1,4] x", "y = ReduceMax<axes=[1]>(x)"),
)
def held_out_drop_unit_reduction(g: OnnxGraph, reduce: NodeProto) -> None:
    g.guard(
        unit_axes=all(g.shape(reduce.input[0])[axis] == 1 for axis in g.reduced_axes(reduce)),
        keeps_axes=attribute(reduce, "keepdims", 1) == 1,
        returns_the_element=reduce.op_type in SELECTING.split(),
    )
    g.replace(reduce, "Identity", reduce.input[:1])
