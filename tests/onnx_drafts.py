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
    opsets = [helper.make_opsetid("", draft.opset), helper.make_opsetid("com.microsoft", 1)]
    return compiler("onnx").lift(helper.make_model(graph, opset_imports=opsets, ir_version=10)), first
