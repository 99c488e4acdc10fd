"""For each ONNX operator that we model, a node with drawn shapes, attributes and opset."""

import numpy as np
import onnx
from drafts import binary, each, unary
from onnx import helper, numpy_helper

from fusionverify.adapters.registry import compiler


def gemm(d):
    attrs = d.optional(alpha=(0.5, 2.0), beta=(0.0, -1.5), transA=(0, 1), transB=(0, 1))
    a, b = d.floats(d.a, d.b), d.floats(d.b, d.c)
    bias = [d.floats(*shape) for shape in d.pick([], [()], [(d.c,)], [(d.a, 1)], [(d.a, d.c)])]
    return [a.T if attrs.get("transA") else a, b.T if attrs.get("transB") else b, *bias], attrs


def fused_gemm(d):
    inputs, attrs = gemm(d)
    name = d.pick("Relu", "Sigmoid", "Tanh", "LeakyRelu")
    return inputs, attrs | {"activation": name} | ({"activation_alpha": 0.2} if name == "LeakyRelu" else {})


def fused_matmul(d):
    attrs = d.optional(alpha=(0.5,), transA=(1,), transB=(1,), transBatchA=(1,), transBatchB=(1,))
    sides = {"A": d.x, "B": d.floats(d.a, d.c, 2)}
    for name, x in sides.items():
        x = x.swapaxes(1, 2) if f"trans{name}" in attrs else x
        sides[name] = x.swapaxes(0, 1) if f"transBatch{name}" in attrs else x
    return list(sides.values()), attrs


def reduce(name):
    def draft(d):
        d.x = np.abs(d.x) if name == "LogSum" else d.x
        since = 13 if name == "Sum" else 18
        inputs, attrs = d.listed("axes", d.pick(None, [0], [-1], [0, 2]), since, 11, 13, 18)
        noop = d.optional(noop_with_empty_axes=(0, 1)) if d.opset >= since else {}
        return inputs, attrs | noop | d.optional(keepdims=(0, 1))

    return draft


def clip(d):
    d.opset = d.pick(10, 13)
    if d.opset < 11:
        return [d.x], d.optional(min=(-0.5,), max=(0.5,))
    limits = d.optional(min=(-0.5, 1.0), max=(0.5, -1.0))
    return [d.x, *(np.float32(limits[k]) if k in limits else None for k in ("min", "max"))], {}


def split(d):
    d.x, d.outputs = d.floats(d.a, 4), d.pick(["y", "z"], ["z", "y"])
    inputs, attrs = d.listed("split", d.pick(None, [1, 3]), 13, 11, 13, 18)
    return inputs, attrs | {"axis": -1} | ({"num_outputs": 2} if d.opset == 18 and len(inputs) == 1 else {})


def squeeze(d):
    d.x = d.floats(1, d.b, 1)
    return d.listed("axes", d.pick(None, [0], [-1, 0]), 13, 11, 13)


def norm(opset, biased=False):
    def draft(d):
        d.opset, attrs = opset, d.optional(axis=(1, -1, 2), epsilon=(0.1,))
        shape = d.shape[attrs.get("axis", -1) :]
        return [d.x, *(d.floats(*shape) for _ in range(d.pick(1, 1 + biased)))], attrs

    return draft


def skip_norm(d):
    vectors = [d.floats(d.c) for _ in range(d.pick(1, 2, 3))]
    d.outputs = d.pick(["y"], ["y", "", "", "z"])
    return [d.x, d.floats(*d.shape), *vectors], {"epsilon": 0.1}


def in_opsets(draft, *opsets):
    def wrapped(d):
        d.opset = d.pick(*opsets)
        return draft(d)

    return wrapped


def window(d, rank=2, **more):
    attrs = d.optional(strides=([2, 1][:rank],), dilations=([1, 2][-rank:],), **more)
    padding = d.pick(
        {}, {"pads": [1, 0, 1, 1][: 2 * rank]}, {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    )
    return attrs | padding if "auto_pad" not in padding else {**padding, **d.optional(strides=([2] * rank,))}


def conv(d, transposed=False):
    rank, group = d.pick(1, 2), d.pick(1, 2)
    weight = d.floats(*((2 * group, 3) if transposed else (3 * group, 2)), *[3, 2][:rank])
    attrs = window(d, rank) | {"group": group}
    if transposed and "strides" in attrs and "auto_pad" not in attrs:
        attrs |= d.optional(output_padding=([1, 0][:rank],))
    return [d.floats(d.a, 2 * group, *[6, 5][:rank]), weight, d.floats(3 * group)][: d.pick(2, 3)], attrs


def fused_conv(d):
    inputs, attrs = conv(d)
    name, numbers = d.pick(
        ("Relu", 0), ("Tanh", 0), ("Sigmoid", 0), ("LeakyRelu", 1), ("Clip", 2), ("HardSigmoid", 2)
    )
    return inputs, attrs | {"activation": name} | (
        {"activation_params": [0.25, 0.5][:numbers]} if numbers else {}
    )


def pool(**more):
    def draft(d):
        d.opset = 19
        return [d.floats(d.a, 2, 6, 5)], window(d, **more) | {"kernel_shape": [3, 2]}

    return draft


def pad(d):
    d.x, mode = d.floats(3, 4), d.pick("constant", "reflect", "edge")
    rest = d.pick([[1, 0, 2, 1]], [[2, 1], np.float32(7), [-1]], *[[[0, -1, 1, 0]]] * (mode == "constant"))
    return [d.x, *map(np.array, rest)], {"mode": mode}


def resize(d):
    how = d.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    size = d.pick([np.float32([1, 1, 2, 0.5])], [None, np.array([1, 2, 6, 8])])
    attrs = {"mode": d.pick("nearest", "linear", "cubic"), "coordinate_transformation_mode": how}
    attrs |= d.optional(nearest_mode=("floor", "ceil", "round_prefer_ceil"))
    return [d.floats(1, 2, 3, 4), None, *size], attrs | (
        d.optional(exclude_outside=(1,)) if attrs["mode"] == "cubic" else {}
    )


def quantised(d, *shape):
    return [d.integers(0, 30, shape, "uint8"), *scaling(d)]


def scaling(d):
    return [np.float32(d.pick(0.5, 0.25, 1)), np.uint8(d.pick(8, 15))]


def per_channel(d, x):
    return d.pick(
        [x, *scaling(d)], [x, np.float32([0.5, 0.25, 1][: d.b]), d.integers(0, 9, (d.b,), "uint8")]
    ), {}


def mask(d):
    return d.pick(None, d.integers(0, 2, (d.a, 3)), d.integers(0, 2, (d.a, 3, 3)), d.integers(1, 4, (d.a,)))


def heads(d):
    return {"num_heads": 2, "mask_filter_value": -20.0} | d.optional(scale=(0.25,), unidirectional=(1,))


def embed(d):
    d.outputs, ids = ["y", "lengths"], [d.integers(0, n, (d.a, 3)) for n in (5, 2)]
    return [
        *ids,
        *(d.floats(n, 4) for n in (5, 3, 2)),
        d.floats(4),
        d.floats(4),
        d.integers(0, 2, (d.a, 3)),
    ], {"epsilon": 0.1}


def branches(d):
    graphs = (
        onnx.parser.parse_graph(f"g () => (float[{d.a}, {d.b}, {d.c}] {op}) {{ {op} = {op}(c0) }}")
        for op in ("Relu", "Neg")
    )
    d.captured = [d.x]
    return [np.array(d.pick(True, False))], dict(zip(("then_branch", "else_branch"), graphs, strict=True))


def several(draft, count):
    def wrapped(d):
        d.outputs = ["y", "z", "w"][:count]
        return draft(d)

    return wrapped


REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "LogSum", "L1", "L2", "SumSquare", "LogSumExp"]
DRAFTS = {
    **each("Abs Relu Identity Exp Tanh Sigmoid Erf Sin Cos Floor Ceil Neg Reciprocal Dropout", unary),
    **each("Add Sub Mul Div Equal Less LessOrEqual Greater GreaterOrEqual", binary),
    **each("Min Max Sum", lambda d: ([d.x, d.other(), d.other()][: d.pick(1, 2, 3)], {})),
    **each("Log Sqrt", lambda d: ([np.abs(d.x)], {})),
    **each("And Or", lambda d: ([d.x > 0, d.other() > 0], {})),
    **{f"Reduce{name}": reduce(name) for name in REDUCTIONS},
    **each("BitwiseAnd BitwiseOr BitwiseXor", lambda d: ([d.integers(), d.integers()], {})),
    "Atan": unary,
    "Mod": lambda d: ([d.integers(), d.integers() | 1], d.optional(fmod=(0, 1))),
    "BitShift": lambda d: (
        [d.integers(0, 99, dtype="uint8"), np.uint8(2)],
        {"direction": d.pick("LEFT", "RIGHT")},
    ),
    "Einsum": lambda d: ([d.x, d.floats(d.c, 2)], {"equation": d.pick("abc,cd->adb", "abc,cd")}),
    "Not": lambda d: ([d.x > 0], {}),
    "Where": lambda d: ([d.other() > 0, d.x, d.other()], {}),
    "Pow": lambda d: ([np.abs(d.x), d.pick(np.float32(2), np.float32(0.5), np.int64(3), d.other())], {}),
    "LeakyRelu": lambda d: ([d.x], d.optional(alpha=(0.3, -1.0))),
    "Gelu": in_opsets(lambda d: ([d.x], d.optional(approximate=("tanh", "none"))), 20),
    "Cast": lambda d: ([d.x * 9], {"to": d.pick(6, 7, 9, 10, 11)}),
    "MatMul": lambda d: ([d.pick(d.x, d.x[0, 0]), d.floats(*d.pick((d.c,), (d.c, 2), (2, 1, d.c, 2)))], {}),
    "Gemm": gemm,
    "Clip": clip,
    "Transpose": lambda d: ([d.x], d.optional(perm=([0, 2, 1], [1, 2, 0]))),
    "Concat": lambda d: ([d.x, d.floats(*d.shape)], {"axis": d.axis()}),
    "Reshape": lambda d: ([d.x, np.array(d.pick([-1], [0, -1], [0, 0, -1, 1]))], {}),
    "Unsqueeze": lambda d: d.listed("axes", d.pick([0], [-1], [4, 1]), 13, 11, 13),
    "Squeeze": squeeze,
    "Flatten": lambda d: ([d.x], d.optional(axis=(0, 2, 3, -1))),
    "Split": split,
    "Slice": lambda d: (
        [d.x, *np.array(d.pick([0, 9], [-1, 9, 1], [-1, -9, -1, -1], [0, 3, 2, 2]))[:, None]],
        {},
    ),
    "Gather": lambda d: ([d.x, np.array(d.pick(0, [-1, 0], [[0], [-1]]))], d.optional(axis=(1, -1))),
    "Expand": lambda d: ([d.x, np.array(d.pick([1], [2, 1, 1, d.c]))], {}),
    "Shape": lambda d: ([d.x], d.optional(start=(1, -1), end=(2, -1))),
    "Softmax": in_opsets(lambda d: ([d.x], d.optional(axis=(0, 1, -1))), 11, 13),
    "LpNormalization": lambda d: ([d.x], d.optional(axis=(0, 1), p=(1, 2))),
    "BatchNormalization": lambda d: (
        [d.x, *(np.abs(d.floats(d.b)) for _ in range(4))],
        d.optional(epsilon=(0.1,)),
    ),
    "LayerNormalization": norm(17, biased=True),
    "RMSNormalization": norm(23),
    "SimplifiedLayerNormalization": norm(17),
    "com.microsoft.FusedGemm": fused_gemm,
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.SkipLayerNormalization": skip_norm,
    **each("Round Sign IsNaN Size Celu Mish HardSwish Softplus Softsign", unary),
    **each("Elu Selu HardSigmoid ThresholdedRelu", lambda d: ([d.x], d.optional(alpha=(0.5,)))),
    **each("GlobalAveragePool GlobalMaxPool", unary),
    "Swish": in_opsets(unary, 24),
    "Shrink": lambda d: ([d.x], d.optional(bias=(0.25,))),
    "Mean": lambda d: ([d.x, d.floats(*d.shape)], {}),
    "Xor": lambda d: ([d.x > 0, d.other() > 0], {}),
    "PRelu": lambda d: ([d.x, d.floats(d.c)], {}),
    "CastLike": lambda d: ([d.x * 9, d.pick(np.int32(0), np.float64(0))], {}),
    "LogSoftmax": in_opsets(lambda d: ([d.x], d.optional(axis=(0, 1, -1))), 11, 13),
    **dict.fromkeys(
        ("ArgMax", "ArgMin"),
        lambda d: ([d.x.round()], d.optional(axis=(1, -1), keepdims=(0,), select_last_index=(1,))),
    ),
    "CumSum": lambda d: ([d.floats(5, 3), np.array(d.pick(0, -1))], d.optional(exclusive=(1,), reverse=(1,))),
    "InstanceNormalization": lambda d: (
        [d.floats(2, 3, 4), d.floats(3), d.floats(3)],
        d.optional(epsilon=(0.1,)),
    ),
    "GroupNormalization": in_opsets(
        lambda d: ([d.floats(2, 4, 3), d.floats(4), d.floats(4)], {"num_groups": 2, "epsilon": 0.1}), 21
    ),
    "MeanVarianceNormalization": lambda d: ([d.floats(3, 2, 2, 2)], {}),
    "Tile": lambda d: ([d.x, np.array([2, 1, 3])], {}),
    "Trilu": lambda d: ([d.x, np.array(d.pick(0, 1, -1))], d.optional(upper=(0,))),
    "DepthToSpace": lambda d: ([d.floats(1, 8, 2, 3)], {"blocksize": 2} | d.optional(mode=("CRD",))),
    "SpaceToDepth": lambda d: ([d.floats(1, 2, 4, 6)], {"blocksize": 2}),
    "CenterCropPad": lambda d: ([d.x, np.array([2, 4, 1])], {}),
    "GatherElements": lambda d: ([d.floats(3, 3), d.integers(-3, 3, (2, 3), "int64")], d.optional(axis=(1,))),
    "GatherND": lambda d: (
        [d.floats(2, 3, 3), d.integers(-2, 2, (2, 2, d.pick(1, 2)), "int64")],
        d.optional(batch_dims=(1,)),
    ),
    "Scatter": in_opsets(lambda d: ([d.floats(3, 3), np.array([[0, 2]]), d.floats(1, 2)], {}), 10),
    "ScatterElements": lambda d: (
        [d.floats(3, 3), d.integers(-3, 3, (2, 3), "int64"), d.floats(2, 3)],
        d.optional(axis=(1,), reduction=("add", "mul", "max")),
    ),
    "ScatterND": lambda d: (
        [d.floats(3, 2), np.array([[2], [-3]]), d.floats(2, 2)],
        d.optional(reduction=("add", "min")),
    ),
    "Conv": conv,
    "ConvTranspose": lambda d: conv(d, True),
    "MaxPool": pool(ceil_mode=(1,)),
    "AveragePool": pool(ceil_mode=(1,), count_include_pad=(1,)),
    "LpPool": pool(p=(1,)),
    "Pad": pad,
    "Resize": resize,
    **each(
        "QuantizeLinear com.microsoft.QuantizeLinear",
        lambda d: (per_channel(d, np.round(d.x * 40) / 4)[0], {"axis": 1}),
    ),
    **each(
        "DequantizeLinear com.microsoft.DequantizeLinear",
        lambda d: (per_channel(d, d.integers(0, 99, dtype="uint8"))[0], {"axis": 1}),
    ),
    "DynamicQuantizeLinear": several(lambda d: ([d.floats(3, 4)], {}), 3),
    "MatMulInteger": lambda d: (
        [quantised(d, 2, 3)[0], quantised(d, 3, 2)[0], np.uint8(3), np.uint8([1, 2])],
        {},
    ),
    "ConvInteger": lambda d: (
        [quantised(d, 1, 2, 4, 4)[0], quantised(d, 2, 2, 2, 2)[0], np.uint8(3)],
        {"pads": [1] * 4},
    ),
    "QLinearMatMul": lambda d: ([*quantised(d, 2, 3), *quantised(d, 3, 2), *scaling(d)], {}),
    "QLinearConv": lambda d: (
        [*quantised(d, 1, 2, 4, 4), *quantised(d, 2, 2, 2, 2), *scaling(d), d.integers(shape=(2,))],
        {"pads": [1] * 4},
    ),
    "Attention": in_opsets(
        lambda d: (
            [d.floats(1, n, 3, 4) for n in (4, 2, 2)] + d.pick([], [d.floats(3, 3)]),
            d.optional(is_causal=(1,), scale=(0.25,)),
        ),
        23,
    ),
    "RotaryEmbedding": in_opsets(
        lambda d: (
            [d.floats(1, 2, 3, 4), d.floats(1, 3, 2), d.floats(1, 3, 2)],
            d.optional(interleaved=(1,)),
        ),
        23,
    ),
    "If": branches,
    "com.microsoft.FusedConv": fused_conv,
    **each(
        "com.microsoft.QLinearAdd com.microsoft.QLinearMul",
        lambda d: ([*quantised(d, 3, 8), *quantised(d, 3, 8), np.float32(2), np.uint8(d.pick(8, 15))], {}),
    ),
    **each(
        "com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu",
        lambda d: ([*quantised(d, 3, 8), np.float32(2**-5), np.uint8(d.pick(8, 15))], {}),
    ),
    "com.microsoft.QLinearConcat": lambda d: (
        [np.array(0.5, "f"), np.uint8(9), *quantised(d, 2, 3), *quantised(d, 2, 3)],
        {"axis": 0},
    ),
    "com.microsoft.QGemm": lambda d: (
        [*quantised(d, 3, 3), *quantised(d, 3, 3), d.integers(shape=(3,)), *d.pick([], scaling(d))],
        d.optional(alpha=(0.5,), transB=(1,)),
    ),
    "com.microsoft.MatMulIntegerToFloat": lambda d: (
        [
            quantised(d, 2, 3)[0],
            quantised(d, 3, 2)[0],
            np.float32(0.5),
            d.floats(2),
            np.uint8(3),
            np.uint8([1, 2]),
            d.floats(2),
        ],
        {},
    ),
    "com.microsoft.Attention": lambda d: (
        [
            d.floats(d.a, 3, 4),
            d.floats(4, 12),
            d.floats(12),
            mask(d),
            None,
            d.pick(None, d.floats(1, 2, 3, 3)),
        ],
        heads(d),
    ),
    "com.microsoft.MultiHeadAttention": lambda d: (
        [*(d.floats(d.a, 3, 4) for _ in range(3)), d.floats(12), mask(d)],
        heads(d),
    ),
    "com.microsoft.EmbedLayerNormalization": embed,
    "com.microsoft.SkipSimplifiedLayerNormalization": lambda d: (
        [d.x, d.floats(*d.shape), d.floats(d.c), d.floats(d.c)],
        {"epsilon": 0.1},
    ),
    "com.microsoft.Gelu": unary,
    "com.microsoft.BiasGelu": lambda d: ([d.x, d.floats(d.c)], {}),
    "com.microsoft.FastGelu": lambda d: ([d.x, d.floats(d.c)][: d.pick(1, 2)], {}),
    "com.microsoft.QuickGelu": lambda d: ([d.x], d.optional(alpha=(1.0, 0.5))),
}


def drafted(name, draft):
    """The node as a graph, and its input."""
    (first, *rest), attrs = DRAFTS[name](draft)
    domain, _, op = name.rpartition(".")
    names = ["" if each is None else f"c{k}" for k, each in enumerate(rest)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], draft.outputs, "node", domain=domain, **attrs)],
        "main",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(first.dtype), first.shape)],
        [onnx.ValueInfoProto(name=output) for output in draft.outputs if output],
        [numpy_helper.from_array(np.asarray(c), k) for k, c in zip(names, rest, strict=True) if k],
    )
    graph.initializer.extend(numpy_helper.from_array(each, "c0") for each in getattr(draft, "captured", ()))
    opsets = [helper.make_opsetid("", draft.opset), helper.make_opsetid("com.microsoft", 1)]
    return compiler("onnx").lift(helper.make_model(graph, opset_imports=opsets, ir_version=10)), first
