"""Normalisation, written out and beside a residual connection."""

from fusionverify.strategies.examples.drafting import EPSILON, ExampleBuilder, Recipes

example = Recipes()


def _by_reciprocal(d: ExampleBuilder, x: str) -> str:
    mean = d("onnx.ReduceMean", d("pow", x, 2.0), [-1], keepdims=1, noop_with_empty_axes=0)
    return d("mul", x, d("onnx.Reciprocal", d("sqrt", d("add", mean, EPSILON))))


@example()
def layer_norm(d: ExampleBuilder) -> str:
    return d.written_out_layer_norm(d.input(2, 3, 4))


@example("onnx", opset=14)
def old_layer_norm(d: ExampleBuilder) -> str:
    return d.written_out_layer_norm(d.input(2, 3, 4))


@example("onnx")
def layer_norm_add(d: ExampleBuilder) -> str:
    return d("add", d("onnx.LayerNormalization", d.input(2, 3, 4), d.weight(4)), d.bias(4))


@example(opset=17)
def rms_norm(d: ExampleBuilder) -> str:
    x = d.input(2, 3, 4)
    return d("mul", d("div", x, d.root_mean_square(x)), d.weight(4))


@example("onnx", opset=23)
def rms_norm_by_reciprocal(d: ExampleBuilder) -> str:
    return d("mul", _by_reciprocal(d, d.input(2, 3, 4)), d.weight(4))


@example("onnx", opset=23)
def rms_norm_gain_first(d: ExampleBuilder) -> str:
    return d("mul", d.weight(4), _by_reciprocal(d, d.input(2, 3, 4)))


@example("onnx", opset=17)
def skip_layer_norm(d: ExampleBuilder) -> str:
    return d.layer_norm(d("add", d("tanh", d.input(2, 3, 4)), d("relu", d.input(2, 3, 4))))


@example("onnx", opset=17)
def dense_skip_layer_norm(d: ExampleBuilder) -> str:
    return d.layer_norm(d("add", d.dense(d.input(2, 3, 5), 4), d("relu", d.input(2, 3, 4))))


@example("onnx", opset=17)
def bias_into_skip_layer_norm(d: ExampleBuilder) -> str:
    # With fixed sizes, the bias would first move into a Gemm.
    operands = d.dense(d.input("n", "m", 5), 4), d.input("n", "m", 4), d.weight(4), d.bias(4)
    return d("com.microsoft.SkipLayerNormalization", *operands, epsilon=EPSILON)
