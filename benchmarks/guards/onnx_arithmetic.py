"""ONNX passes that simplify arithmetic, or recognise an operator in its expansion."""

import math

import numpy as np
from onnx import NodeProto

from benchmarks.guards.onnx_graph import OnnxExample, OnnxGraph, attribute, onnx_pass, optional
from benchmarks.guards.registry import FLOATS, INTEGERS, representable, require, weights, wide


@onnx_pass(
    "Clip",
    "has_minimum minimum_not_negative minimum_not_overridable",
    OnnxExample("float[3,4] x", "t = Relu(x) y = Clip(t, low, high)", {"low": 0.0, "high": 6.0}),
)
def relu_clip(g: OnnxGraph, clip: NodeProto) -> None:
    relu, low = g.producer(clip.input[0], "Relu"), optional(clip, 1)
    require(g.dtype(relu.input[0]) in (*FLOATS, *INTEGERS))
    g.guard(
        has_minimum=low,
        minimum_not_negative=not low or np.all(g.default(low) >= 0),
        minimum_not_overridable=low not in g.inputs,
    )
    clip.input[0] = relu.input[0]


@onnx_pass(
    "Add Sub Mul Div",
    "operand_order every_element no_broadcast not_overridable",
    OnnxExample("float[3,4] x", "y = Sub(x, c)", {"c": np.zeros(4, np.float32)}),
)
def neutral_constant(g: OnnxGraph, node: NodeProto) -> None:
    x, other = g.with_constant(node)
    values, neutral = g.default(other), 0 if node.op_type in ("Add", "Sub") else 1
    require(values.size and values.flat[0] == neutral)
    sizes = zip(reversed(values.shape), reversed(g.shape(x)), strict=False)
    g.guard(
        operand_order=node.op_type in ("Add", "Mul") or other == node.input[1],
        every_element=np.all(values == neutral),
        no_broadcast=values.ndim <= g.rank(x) and all(own in (1, whole) for own, whole in sizes),
        not_overridable=other not in g.inputs,
    )
    g.replace(node, "Identity", [x])


@onnx_pass(
    "Div",
    "floating operand_order divisor_not_shared",
    OnnxExample("float[3,4] x", "y = Div(x, c)", {"c": 4.0}),
)
def divide_by_constant(g: OnnxGraph, div: NodeProto) -> None:
    x, other = g.with_constant(div)
    dtype = g.dtype(other)
    require(dtype in (*FLOATS, *INTEGERS))
    divisor = wide(g.constant(other))
    require(divisor.all() and (dtype not in FLOATS or representable(1 / divisor, dtype)))
    g.guard(
        floating=dtype in FLOATS, operand_order=other == div.input[1], divisor_not_shared=g.private(other)
    )
    g.overwrite(other, np.asarray(1 / divisor).astype(dtype))
    g.replace(div, "Mul", [x, other])


@onnx_pass(
    "Mul",
    "mean_over_last_axis variance_over_last_axis squares",
    OnnxExample(
        "float[2,3,4] x",
        """mean = ReduceMean<axes=[-1]>(x) centred = Sub(x, mean) square = Pow(centred, two)
        var = ReduceMean<axes=[-1]>(square) padded = Add(var, epsilon) deviation = Sqrt(padded)
        unit = Div(centred, deviation) y = Mul(unit, gain)""",
        {"two": 2.0, "epsilon": 1e-5, "gain": weights(4, start=0.5)},
    ),
)
def layer_norm(g: OnnxGraph, mul: NodeProto) -> None:
    div, gain = g.either(mul, "Div")
    sub, root = g.producer(div.input[0], "Sub"), g.producer(div.input[1], "Sqrt")
    var, epsilon = g.either(g.producer(root.input[0], "Add"), "ReduceMean")
    x, mean, power = sub.input[0], g.producer(sub.input[1], "ReduceMean"), g.producer(var.input[0], "Pow")
    require(mean.input[0] == x and power.input[0] == sub.output[0] and g.dtype(x) == "float32")
    require(all(attribute(each, "keepdims", 1) == 1 for each in (mean, var)))
    require(g.shape(gain) == g.shape(x)[-1:] and max(g.rank(epsilon), g.rank(power.input[1])) <= g.rank(x))
    require(g.opset >= 17 and 0 < g.scalar(epsilon) < math.inf)
    g.guard(
        mean_over_last_axis=g.reduced_axes(mean) == [g.rank(x) - 1],
        variance_over_last_axis=g.reduced_axes(var) == [g.rank(x) - 1],
        squares=g.scalar(power.input[1]) == 2,
    )
    g.replace(mul, "LayerNormalization", [x, gain], axis=-1, epsilon=g.scalar(epsilon))


@onnx_pass(
    "Mul",
    "root_two half same_input low_rank_constants",
    OnnxExample(
        "float[3,4] x",
        "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
        {"root": math.sqrt(2), "one": 1.0, "half": 0.5},
        opset=20,
    ),
)
def gelu(g: OnnxGraph, outer: NodeProto) -> None:
    inner, half = g.either(outer, "Mul")
    add, x = g.either(inner, "Add")
    erf, one = g.either(add, "Erf")
    argument, root = g.producer(erf.input[0], "Div").input
    require(g.opset >= 20 and g.dtype(x) == "float32" and g.scalar(one) == 1)
    g.guard(
        root_two=g.scalar(root) == float(np.float32(math.sqrt(2))),
        half=g.scalar(half) == 0.5,
        same_input=argument == x,
        low_rank_constants=all(g.rank(name) <= g.rank(x) for name in (root, one, half)),
    )
    g.replace(outer, "Gelu", [x])


@onnx_pass(
    "Div",
    "keeps_axes one_axis sums_the_numerator opset_has_one_axis",
    OnnxExample("float[3,3,3] x", "e = Exp(x) s = ReduceSum(e, axes) y = Div(e, s)", {"axes": [1]}),
)
def softmax(g: OnnxGraph, div: NodeProto) -> None:
    exp, total = g.producer(div.input[0], "Exp"), g.producer(div.input[1], "ReduceSum")
    axes = g.reduced_axes(total)
    g.guard(
        keeps_axes=attribute(total, "keepdims", 1) == 1,
        one_axis=len(axes) == 1,
        sums_the_numerator=total.input[0] == exp.output[0],
        # Before opset 13, Softmax normalises over every axis from `axis` on.
        opset_has_one_axis=g.opset >= 13,
    )
    g.replace(div, "Softmax", exp.input, axis=axes[0])


@onnx_pass(
    "Log",
    "default_axis single_consumer not_output",
    OnnxExample("float[2,3,4] x", "t = Softmax(x) y = Log(t)"),
)
def log_softmax(g: OnnxGraph, log: NodeProto) -> None:
    inner, default = g.producer(log.input[0], "Softmax"), -1 if g.opset >= 13 else 1
    g.guard(
        default_axis=attribute(inner, "axis", default) == default,
        single_consumer=g.uses[log.input[0]] == 1,
        not_output=log.input[0] not in g.outputs,
    )
    g.replace(log, "LogSoftmax", inner.input)
    g.remove(inner)
