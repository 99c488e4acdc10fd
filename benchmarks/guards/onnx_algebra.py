"""ONNX passes that rest on an algebraic identity."""

import math

import numpy as np
from onnx import NodeProto, helper

from benchmarks.guards.onnx_graph import OnnxExample, OnnxGraph, attribute, onnx_pass, optional
from benchmarks.guards.registry import FLOATS, INTEGERS, require, rounded, weights, wide

COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


@onnx_pass(
    "Add Sub",
    "operand_order single_consumer not_output",
    OnnxExample("float[3,4] a, float[3,4] b", "t = Neg(b) y = Sub(a, t)"),
)
def absorb_negation(g: OnnxGraph, node: NodeProto) -> None:
    negation, other = g.either(node, "Neg")
    negated = negation.output[0]
    g.guard(
        operand_order=node.op_type == "Add" or negated == node.input[1],
        single_consumer=g.uses[negated] == 1,
        not_output=negated not in g.outputs,
    )
    g.replace(node, "Sub" if node.op_type == "Add" else "Add", [other, negation.input[0]])
    g.remove(negation)


@onnx_pass(
    "Where",
    "tests_above zero_threshold same_input one_slope",
    OnnxExample(
        "float[3,4] x",
        "above = Greater(x, threshold) t = Mul(x, slope) y = Where(above, x, t)",
        {"threshold": 0.0, "slope": 0.125},
    ),
)
def leaky_relu(g: OnnxGraph, where: NodeProto) -> None:
    test = g.producer(where.input[0], *COMPARISONS)
    (x, threshold), (scaled, slope) = test.input, g.with_constant(g.producer(where.input[2], "Mul"))
    # The attribute is float32, whatever the type of the operand.
    require(where.input[1] == x and g.dtype(x) == "float32")
    require(max(g.rank(threshold), g.rank(slope)) <= g.rank(x))
    slopes = wide(g.constant(slope))
    g.guard(
        tests_above=test.op_type.startswith("Greater"),
        zero_threshold=g.scalar(threshold) == 0,
        same_input=scaled == x,
        one_slope=slopes.size == 1,
    )
    g.replace(where, "LeakyRelu", [x], alpha=float(slopes.flat[0]))


@onnx_pass(
    "Max",
    "two_operands ordered_bounds one_element_bounds bounds_not_overridable",
    OnnxExample("float[3,4] x", "t = Min(x, high) y = Max(t, low)", {"high": 0.75, "low": -0.5}),
)
def min_max_to_clip(g: OnnxGraph, outer: NodeProto) -> None:
    inner = g.producer(outer.input[0], "Min")
    x, names = inner.input[0], (optional(outer, 1), optional(inner, 1))
    require(g.dtype(x) in FLOATS and all(g.rank(name) <= g.rank(x) for name in names))
    low, high = (g.default(name) for name in names)
    require(np.isfinite(low).all() and np.isfinite(high).all())
    g.guard(
        two_operands=len(inner.input) == len(outer.input) == 2,
        # Where the bounds cross, Clip gives the upper one and this pair gives the lower one.
        ordered_bounds=low.flat[0] <= high.flat[0],
        one_element_bounds=low.size == high.size == 1,
        bounds_not_overridable=g.inputs.isdisjoint(names),
    )
    g.replace(outer, "Clip", [x, g.add_constant(low.flat[0]), g.add_constant(high.flat[0])])


@onnx_pass(
    "Clip",
    "adds_the_offset zero_minimum unit_maximum low_rank_constants",
    OnnxExample(
        "float[3,4] x",
        "t = Mul(x, slope) u = Add(t, offset) y = Clip(u, low, high)",
        {"slope": 0.25, "offset": 0.5, "low": 0.0, "high": 1.0},
    ),
)
def hard_sigmoid(g: OnnxGraph, clip: NodeProto) -> None:
    shift = g.producer(clip.input[0], "Add", "Sub")
    mul, offset = g.either(shift, "Mul")
    x, slope = g.with_constant(mul)
    require(g.dtype(x) == "float32")
    alpha, beta = g.scalar(slope), g.scalar(offset)
    require(math.isfinite(alpha) and math.isfinite(beta))
    g.guard(
        adds_the_offset=shift.op_type == "Add",
        zero_minimum=optional(clip, 1) and g.scalar(clip.input[1]) == 0,
        unit_maximum=optional(clip, 2) and g.scalar(clip.input[2]) == 1,
        low_rank_constants=max(g.rank(slope), g.rank(offset)) <= g.rank(x),
    )
    g.replace(clip, "HardSigmoid", [x], alpha=alpha, beta=beta)


@onnx_pass(
    "Sqrt",
    "sums squares keeps_axes opset_has_axes_attribute",
    OnnxExample(
        "float[2,3,4] x", "t = Pow(x, two) u = ReduceSum(t, axes) y = Sqrt(u)", {"two": 2.0, "axes": [2]}
    ),
)
def euclidean_norm(g: OnnxGraph, root: NodeProto) -> None:
    total = g.producer(root.input[0], "ReduceSum", "ReduceMean", "ReduceMax")
    x, exponent = g.producer(total.input[0], "Pow").input
    require(g.dtype(x) in ("float32", "float64") and g.rank(exponent) <= g.rank(x))
    axes = g.reduced_axes(total)
    g.guard(
        sums=total.op_type == "ReduceSum",
        squares=g.scalar(exponent) == 2,
        keeps_axes=attribute(total, "keepdims", 1) == 1,
        opset_has_axes_attribute=g.opset < 18,
    )
    g.replace(root, "ReduceL2", [x], axes=axes)


@onnx_pass(
    "Add Sub",
    "adds same_input equal_ranks weights_not_overridable",
    OnnxExample(
        "float[4,4] x",
        "t = MatMul(x, v) u = MatMul(x, w) y = Add(t, u)",
        {"v": weights(4, 4), "w": weights(4, 4, start=-0.5)},
    ),
)
def factor_matmuls(g: OnnxGraph, node: NodeProto) -> None:
    (x, left), (other, right) = (g.producer(name, "MatMul").input for name in node.input)
    first, second = wide(g.default(left)), wide(g.default(right))
    sizes = zip(reversed(first.shape), reversed(second.shape), strict=False)
    require(all(a == b or 1 in (a, b) for a, b in sizes))
    g.guard(
        adds=node.op_type == "Add",
        same_input=x == other,
        equal_ranks=first.ndim == second.ndim,
        weights_not_overridable=g.inputs.isdisjoint((left, right)),
    )
    g.replace(node, "MatMul", [x, g.add_constant(rounded(first + second, g.dtype(left)))])


@onnx_pass(
    "ReduceMax ReduceMin",
    "positive_scale one_element floating",
    OnnxExample("float[3,4] x", "t = Mul(x, c) y = ReduceMax<axes=[1]>(t)", {"c": 3.0}),
)
def scale_after_extremum(g: OnnxGraph, reduction: NodeProto) -> None:
    x, other = g.with_constant(g.producer(reduction.input[0], "Mul"))
    require(g.dtype(x) in (*FLOATS, *INTEGERS) and g.shape(x) == g.shape(reduction.input[0]))
    scale, result = g.constant(other), reduction.output[0]
    require(scale.size and np.isfinite(scale).all())
    g.guard(
        positive_scale=np.all(scale > 0),
        one_element=scale.size == 1,
        # A product of integers may wrap around, which changes their order.
        floating=g.dtype(x) in FLOATS,
    )
    reduction.input[0], reduction.output[0] = x, g.fresh()
    mul = helper.make_node("Mul", [reduction.output[0], g.add_constant(scale.flat[0])], [result])
    g.splice(reduction, reduction, mul)


@onnx_pass(
    "Not",
    "strict integers opset_has_or_equal",
    OnnxExample("int32[3,4] a, int32[3,4] b", "t = Less(a, b) y = Not(t)"),
)
def invert_comparison(g: OnnxGraph, negation: NodeProto) -> None:
    test = g.producer(negation.input[0], *COMPARISONS)
    g.guard(
        strict=test.op_type in ("Less", "Greater"),
        # A comparison with NaN is false in both directions.
        integers=g.dtype(test.input[0]) in INTEGERS,
        opset_has_or_equal=g.opset >= 12,
    )
    g.replace(negation, "GreaterOrEqual" if test.op_type.startswith("Less") else "LessOrEqual", test.input)
