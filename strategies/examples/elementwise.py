"""Elementwise operators, activations, and what is computed needlessly or twice."""

import math

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()

# An `abs` follows a node that does nothing, since most passes keep one that links an input to an output.


def _erf_gelu(d: ExampleBuilder, x: str) -> str:
    gate = d("add", d("erf", d("div", x, math.sqrt(2))), 1.0)
    return d("mul", d("mul", x, gate), 0.5)


def _relu6_of_shifted(d: ExampleBuilder, x: str) -> str:
    return d("clip", d("add", x, 3.0), 0.0, 6.0)


@example()
def mul_by_one(d: ExampleBuilder) -> str:
    return d("abs", d("mul", d.input(2, 3), 1.0))


@example("onnx")
def div_by_one(d: ExampleBuilder) -> str:
    return d("abs", d("div", d.input(2, 3), 1.0))


@example("onnx")
def add_zero(d: ExampleBuilder) -> str:
    return d("abs", d("add", d("tanh", d.input(2, 3)), 0.0))


@example("onnx")
def sub_zero(d: ExampleBuilder) -> str:
    return d("abs", d("sub", d.input(2, 3), 0.0))


@example("onnx")
def inner_identity(d: ExampleBuilder) -> str:
    return d("abs", d("identity", d.input(2, 3)))


@example("onnx")
def inference_dropout(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.Dropout", d.input(2, 3)))


@example("onnx", opset=10)
def dropout_of_nothing(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.Dropout", d.input(2, 3), ratio=0.0))


@example()
def same_cast(d: ExampleBuilder) -> str:
    return d("abs", d("cast", d.input(2, 3), dtype="float32"))


@example("onnx")
def cast_cast(d: ExampleBuilder) -> str:
    wide = d("cast", d.input(2, 3, dtype="int8"), dtype="float32")
    return d("cast", wide, dtype="float16")


@example("onnx")
def reciprocal_mul(d: ExampleBuilder) -> str:
    return d("mul", d("div", 1.0, d.input(2, 3)), d.input(2, 3))


@example("onnx")
def not_where(d: ExampleBuilder) -> str:
    return d("select", d("not", d.input(2, 3, dtype="bool", name="mask")), d.input(2, 3), d.input(2, 3))


@example("onnx")
def relu_relu(d: ExampleBuilder) -> str:
    return d("relu", d("relu", d.input(2, 3)))


@example("onnx")
def relu_clip(d: ExampleBuilder) -> str:
    return d("clip", d("relu", d.input(2, 3)), -1.0, 2.0)


@example("onnx")
def clip_relu(d: ExampleBuilder) -> str:
    return d("relu", d("clip", d.input(2, 3), -1.0, 2.0))


@example("onnx")
def clip_clip(d: ExampleBuilder) -> str:
    return d("clip", d("clip", d.input(2, 3), -1.0, 2.0), -0.5, 3.0)


@example("onnx")
def min_min(d: ExampleBuilder) -> str:
    return d("min", d("min", d.input(2, 3), 2.0), 0.5)


@example("onnx")
def max_max(d: ExampleBuilder) -> str:
    return d("max", d("max", d.input(2, 3), -1.0), 0.5)


@example("onnx")
def min_then_max(d: ExampleBuilder) -> str:
    return d("max", d("min", d.input(2, 3), 2.0), -1.0)


@example("onnx")
def max_then_min(d: ExampleBuilder) -> str:
    return d("min", d("max", d.input(2, 3), -1.0), 2.0)


@example("onnx")
def log_of_softmax(d: ExampleBuilder) -> str:
    return d("log", d("softmax", d.input(2, 3), axis=1))


@example("onnx")
def monotone_argmax(d: ExampleBuilder) -> str:
    return d.declared(d("onnx.ArgMax", d("exp", d.input(2, 3)), axis=1), (2, 1), "int64")


@example("onnx")
def label_encoders(d: ExampleBuilder) -> str:
    first = d(
        "ai.onnx.ml.LabelEncoder@4",
        d.input(3, dtype="int64"),
        keys_int64s=[0, 1],
        values_int64s=[2, 3],
        default_int64=4,
    )
    second = d(
        "ai.onnx.ml.LabelEncoder@4",
        d.declared(first, (3,), "int64"),
        keys_int64s=[2, 4],
        values_int64s=[5, 6],
        default_int64=7,
    )
    return d.declared(second, (3,), "int64")


@example("relax")
def add_softmax(d: ExampleBuilder) -> str:
    return d("softmax", d("add", d.input(2, 3, 4), d.input(2, 1, 4)), axis=-1)


@example()
def erf_gelu(d: ExampleBuilder) -> str:
    return _erf_gelu(d, d.input(2, 3))


@example("onnx", opset=17)
def old_erf_gelu(d: ExampleBuilder) -> str:
    return _erf_gelu(d, d.input(2, 3))


@example("onnx", opset=17)
def bias_gelu(d: ExampleBuilder) -> str:
    return _erf_gelu(d, d("add", d.input(2, 3, 4), d.bias(4)))


@example("onnx", opset=17)
def dense_gelu(d: ExampleBuilder) -> str:
    return _erf_gelu(d, d.dense(d.input(2, 3, 4), 5))


@example("onnx", opset=13)
def factored_tanh_gelu(d: ExampleBuilder) -> str:
    x = d("abs", d.input(2, 3))
    factor = d("add", d("mul", d("mul", x, 0.044715), x), 1.0)
    gate = d("add", d("tanh", d("mul", d("mul", x, math.sqrt(2 / math.pi)), factor)), 1.0)
    return d("abs", d("mul", d("mul", x, 0.5), gate))


@example("onnx", opset=13)
def tanh_gelu(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    cubic = d("add", x, d("mul", d("pow", x, 3.0), 0.044715))
    gate = d("add", d("tanh", d("mul", cubic, math.sqrt(2 / math.pi))), 1.0)
    return d("mul", d("mul", x, 0.5), gate)


@example("onnx")
def quick_gelu(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    return d("mul", x, d("sigmoid", d("mul", x, 1.702)))


@example()
def swiglu(d: ExampleBuilder) -> str:
    gate = d.input(2, 3)
    return d("mul", d("mul", gate, d("sigmoid", gate)), d.input(2, 3))


@example("onnx")
def hard_sigmoid(d: ExampleBuilder) -> str:
    return d("div", _relu6_of_shifted(d, d.input(2, 3)), 6.0)


@example("onnx")
def hard_swish(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    return d("div", d("mul", _relu6_of_shifted(d, x), x), 6.0)


@example("onnx")
def hard_sigmoid_mul(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    return d("mul", d("onnx.HardSigmoid", x, alpha=1 / 6, beta=0.5), x)


@example()
def constant_expression(d: ExampleBuilder) -> str:
    return d("add", d.input(2, 3), d("mul", d.weight(2, 3), d.weight(3)))


@example("onnx")
def constant_node(d: ExampleBuilder) -> str:
    return d(
        "add",
        d.input(2, 3, dtype="int64"),
        d.declared(d("onnx.Constant", value_ints=[2, -1, 3]), (3,), "int64"),
    )


@example()
def common_subexpression(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    return d("add", d("leaky_relu", x, alpha=0.25), d("leaky_relu", x, alpha=0.25))


@example("onnx")
def equal_constants(d: ExampleBuilder) -> str:
    first, second = (d.constant([0.5, -1.25, 2.0], "float32") for _ in range(2))
    return d("mul", d("add", d.input(2, 3), first), second)


@example("onnx")
def unused_branch(d: ExampleBuilder) -> str:
    x = d.input(2, 3)
    d("add", x, d.bias(3))
    return d("relu", x)


@example("relax")
def elementwise_chain(d: ExampleBuilder) -> str:
    total = d("add", d.input(2, 3), d.input(2, 3))
    return d("silu", d("mul", total, d.input(2, 3)))


@example("relax")
def view_then_update(d: ExampleBuilder) -> str:
    view = d("reshape", d("exp", d.input(2, 3)), shape=[3, 2])
    return d("sub", d("relu", view), d.input(3, 2))


@example("relax")
def elementwise_reduction(d: ExampleBuilder) -> str:
    return d("reduce_add", d("mul", d.input(2, 3), d.input(2, 3)), axes=[1])
