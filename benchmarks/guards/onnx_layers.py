"""ONNX passes that fold a neighbour into a convolution, a pool or a matrix product."""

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
from benchmarks.guards.registry import FLOATS, Array, along, require, rounded, weights, wide

IMAGE = "float[1,4,6,6] x"
KERNEL = weights(4, 4, 3, 3)
BORDER = [0, 0, 1, 1, 0, 0, 1, 1]


def _scale_filters(kernel: Array, scale: Array) -> Array:
    return rounded(wide(kernel) * scale.reshape(-1, *[1] * (kernel.ndim - 1)), kernel.dtype.name)


def _pads(g: OnnxGraph, pad: NodeProto) -> Array:
    """One row for the starts of all axes, and one for their ends."""
    require(not optional(pad, 3) and g.rank(pad.input[0]) >= 3)
    return g.constant(pad.input[1]).reshape(2, -1)


def _fills_zero(g: OnnxGraph, pad: NodeProto) -> bool:
    return not optional(pad, 2) or g.scalar(pad.input[2]) == 0


@onnx_pass(
    "BatchNormalization",
    "single_consumer default_epsilon no_bias weight_not_shared",
    OnnxExample(
        IMAGE,
        "t = Conv(x, w) y = BatchNormalization(t, scale, shift, mean, var)",
        {
            "w": KERNEL,
            "scale": weights(4, start=0.5),
            "shift": weights(4),
            "mean": weights(4, start=-0.5),
            "var": weights(4, start=0.25),
        },
    ),
)
def conv_batchnorm(g: OnnxGraph, norm: NodeProto) -> None:
    conv, epsilon = g.producer(norm.input[0], "Conv"), float(np.float32(1e-5))
    require(len(norm.output) == 1 and not attribute(norm, "training_mode") and norm.input[0] not in g.outputs)
    kernel = g.constant(conv.input[1])
    scale, shift, mean, var = (wide(g.constant(name)) for name in norm.input[1:])
    require(np.all(var >= 0) and all(each.shape == kernel.shape[:1] for each in (scale, shift, mean, var)))
    g.guard(
        single_consumer=g.uses[conv.output[0]] == 1,
        default_epsilon=attribute(norm, "epsilon", epsilon) == epsilon,
        no_bias=not optional(conv, 2),
        weight_not_shared=g.private(conv.input[1]),
    )
    factor = scale / np.sqrt(var + epsilon)
    folded, bias = _scale_filters(kernel, factor), rounded(shift - mean * factor, kernel.dtype.name)
    g.overwrite(conv.input[1], folded)
    conv.input[2:] = [g.add_constant(bias)]
    g.absorb(conv, norm)


@onnx_pass(
    "Add",
    "per_channel not_output addend_not_overridable",
    OnnxExample(IMAGE, "t = Conv(x, w) y = Add(t, c)", {"w": KERNEL, "c": weights(4, 1, 1)}),
)
def conv_add(g: OnnxGraph, add: NodeProto) -> None:
    conv, other = g.either(add, "Conv")
    addend, shape = g.default(other), g.shape(conv.input[1])
    require(addend.size == shape[0] and g.uses[conv.output[0]] == 1)
    g.guard(
        per_channel=along(addend, 1, len(shape)),
        not_output=conv.output[0] not in g.outputs,
        addend_not_overridable=other not in g.inputs,
    )
    old = wide(g.constant(conv.input[2])) if optional(conv, 2) else 0
    conv.input[2:] = [g.add_constant(rounded(wide(addend).ravel() + old, g.dtype(other)))]
    g.absorb(conv, add)


@onnx_pass(
    "Mul",
    "per_channel no_bias weight_not_overridable",
    OnnxExample(IMAGE, "t = Conv(x, w) y = Mul(t, c)", {"w": KERNEL, "c": weights(1, 4, 1, 1, start=0.5)}),
)
def conv_mul(g: OnnxGraph, mul: NodeProto) -> None:
    conv, other = g.either(mul, "Conv")
    kernel, scale = g.default(conv.input[1]), wide(g.constant(other))
    require(scale.size in (1, len(kernel)) and g.private(conv.output[0]))
    g.guard(
        per_channel=along(scale, 1, kernel.ndim),
        no_bias=not optional(conv, 2),
        weight_not_overridable=conv.input[1] not in g.inputs,
    )
    conv.input[1] = g.add_constant(_scale_filters(kernel, scale))
    g.absorb(conv, mul)


@onnx_pass(
    "Conv",
    "constant_mode zero_fill no_cropping explicit_padding",
    OnnxExample(IMAGE, "t = Pad(x, pads) y = Conv(t, w)", {"pads": BORDER, "w": KERNEL}),
)
def pad_conv(g: OnnxGraph, conv: NodeProto) -> None:
    pad = g.producer(conv.input[0], "Pad")
    pads = _pads(g, pad)
    require(not pads[:, :2].any())
    g.guard(
        constant_mode=attribute(pad, "mode", b"constant") == b"constant",
        zero_fill=_fills_zero(g, pad),
        no_cropping=pads.min() >= 0,
        explicit_padding=attribute(conv, "auto_pad", b"NOTSET") == b"NOTSET",
    )
    set_attributes(conv, pads=(pads[:, 2:].ravel() + attribute(conv, "pads", 0)).tolist())
    conv.input[0] = pad.input[0]


@onnx_pass(
    "AveragePool",
    "spatial_only unpadded_pool zero_fill",
    OnnxExample(IMAGE, "t = Pad(x, pads) y = AveragePool<kernel_shape=[3,3]>(t)", {"pads": BORDER}),
)
def pad_average_pool(g: OnnxGraph, pool: NodeProto) -> None:
    pad = g.producer(pool.input[0], "Pad")
    pads = _pads(g, pad)
    require(attribute(pad, "mode", b"constant") == b"constant" and pads.min() >= 0)
    require(attribute(pool, "auto_pad", b"NOTSET") == b"NOTSET" and not attribute(pool, "ceil_mode"))
    # Runtimes refuse a window that lies wholly in the padding.
    require(np.all(pads[:, 2:] < attribute(pool, "kernel_shape")))
    require(set(attribute(pool, "dilations", [1])) == {1})
    g.guard(
        spatial_only=not pads[:, :2].any(),
        unpadded_pool=not any(attribute(pool, "pads", [])),
        zero_fill=_fills_zero(g, pad),
    )
    set_attributes(pool, pads=pads[:, 2:].ravel().tolist(), count_include_pad=1)
    pool.input[0] = pad.input[0]


@onnx_pass(
    "Add",
    "matrices bias_fits single_consumer",
    OnnxExample("float[3,4] x", "t = MatMul(x, w) y = Add(t, b)", {"w": weights(4, 5), "b": weights(5)}),
)
def matmul_add(g: OnnxGraph, add: NodeProto) -> None:
    matmul, bias = g.either(add, "MatMul")
    product = matmul.output[0]
    require(g.dtype(product) in FLOATS and product not in g.outputs)
    sizes = zip(reversed(g.shape(bias)), reversed(g.shape(product)), strict=False)
    g.guard(
        matrices=all(g.rank(name) == 2 for name in matmul.input),
        bias_fits=g.rank(bias) <= g.rank(product) and all(own in (1, whole) for own, whole in sizes),
        single_consumer=g.uses[product] == 1,
    )
    g.replace(add, "Gemm", [*matmul.input, bias])
    g.remove(matmul)


@onnx_pass(
    "Gemm",
    "swaps_axes not_transposed_yet not_output",
    OnnxExample("float[3,4] x, float[4,4] w", "t = Transpose<perm=[1,0]>(w) y = Gemm(x, t)"),
)
def transpose_gemm(g: OnnxGraph, gemm: NodeProto) -> None:
    transpose = g.producer(gemm.input[1], "Transpose")
    require(g.uses[gemm.input[1]] == 1)
    g.guard(
        swaps_axes=attribute(transpose, "perm", [1, 0]) == [1, 0],
        not_transposed_yet=not attribute(gemm, "transB"),
        not_output=gemm.input[1] not in g.outputs,
    )
    gemm.input[1] = transpose.input[0]
    set_attributes(gemm, transB=1)
    g.remove(transpose)


@onnx_pass(
    "Mul",
    "one_element low_rank unit_beta",
    OnnxExample(
        "float[3,4] x", "t = Gemm(x, w, b) y = Mul(t, c)", {"w": weights(4, 5), "b": weights(5), "c": 0.75}
    ),
)
def gemm_scale(g: OnnxGraph, mul: NodeProto) -> None:
    gemm, other = g.either(mul, "Gemm")
    # The attributes are float32, whatever the type of the operands.
    require(g.dtype(other) == "float32" and g.private(gemm.output[0]) and g.constant(other).size)
    scale = wide(g.constant(other))
    g.guard(one_element=scale.size == 1, low_rank=scale.ndim <= 2, unit_beta=attribute(gemm, "beta", 1) == 1)
    alpha = rounded(scale.flat[0] * attribute(gemm, "alpha", 1.0), "float32")
    require(alpha != 0)
    set_attributes(gemm, alpha=float(alpha), beta=float(scale.flat[0]))
    g.absorb(gemm, mul)


@onnx_pass(
    "MatMul",
    "per_feature matrix_weight weight_not_shared",
    OnnxExample(
        "float[4,4] x", "t = Mul(x, c) y = MatMul(t, w)", {"c": weights(4, start=0.5), "w": weights(4, 4)}
    ),
)
def scale_matmul(g: OnnxGraph, matmul: NodeProto) -> None:
    x, other = g.with_constant(g.producer(matmul.input[0], "Mul"))
    scale, weight = wide(g.constant(other)), wide(g.constant(matmul.input[1]))
    require(g.shape(x) == g.shape(matmul.input[0]) and scale.size in (1, g.shape(x)[-1]))
    g.guard(
        per_feature=along(scale, g.rank(x) - 1, g.rank(x)),
        matrix_weight=weight.ndim >= 2,
        weight_not_shared=g.private(matmul.input[1]),
    )
    g.overwrite(matmul.input[1], rounded(scale.reshape(-1, 1) * weight, g.dtype(x)))
    matmul.input[0] = x


@onnx_pass(
    "MatMul",
    "equal_widths matrix_input weights_not_overridable split_needs_no_count",
    OnnxExample(
        "float[3,4] x",
        "y = MatMul(x, v) z = MatMul(x, w)",
        {"v": weights(4, 2), "w": weights(4, 2, start=-0.5)},
        outputs=("y", "z"),
    ),
)
def parallel_matmuls(g: OnnxGraph, first: NodeProto) -> None:
    x = first.input[0]
    group = [each for each in g.nodes if each.op_type == "MatMul" and not each.domain and each.input[0] == x]
    require(len(group) > 1 and group[0] is first)
    matrices = [g.default(each.input[1]) for each in group]
    require(all(each.ndim == 2 and each.size for each in matrices))
    g.guard(
        equal_widths=len({each.shape for each in matrices}) == 1,
        matrix_input=g.rank(x) == 2,
        weights_not_overridable=g.inputs.isdisjoint(each.input[1] for each in group),
        split_needs_no_count=g.opset < 18,
    )
    joined = helper.make_node("MatMul", [x, g.add_constant(np.hstack(matrices))], [g.fresh()])
    split = helper.make_node("Split", joined.output, [each.output[0] for each in group], axis=1)
    g.splice(first, joined, split)
    g.remove(*group)
