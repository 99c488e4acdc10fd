"""Convolutions and pooling, with what can be folded into them."""

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()
_BORDER = [0, 0, 1, 1]


def _image(d: ExampleBuilder) -> str:
    return d.input(1, 2, 5, 6)


def _transposed(d: ExampleBuilder) -> str:
    return d("onnx.ConvTranspose", d.input(1, 2, 3, 4), d.weight(2, 3, 2, 2), d.bias(3))


@example()
def conv_batch_norm(d: ExampleBuilder) -> str:
    return d.batch_norm(d.conv(_image(d)))


@example("onnx")
def conv_bias_batch_norm(d: ExampleBuilder) -> str:
    return d.batch_norm(d.conv(_image(d), bias=True))


@example()
def conv_add(d: ExampleBuilder) -> str:
    return d("add", d.conv(_image(d)), d.bias(3, 1, 1))


@example()
def conv_mul(d: ExampleBuilder) -> str:
    return d("mul", d.conv(_image(d), bias=True), d.weight(1, 3, 1, 1))


@example("onnx")
def conv_channel_scale(d: ExampleBuilder) -> str:
    return d("mul", d.conv(_image(d), bias=True), d.weight(3, 1, 1))


@example()
def conv_relu(d: ExampleBuilder) -> str:
    return d("relu", d.conv(_image(d), bias=True))


@example("onnx")
def conv_two_transposes_batch_norm(d: ExampleBuilder) -> str:
    moved = d("transpose", d.conv(_image(d)), axes=[0, 2, 3, 1])
    return d.batch_norm(d("transpose", moved, axes=[0, 3, 1, 2]))


@example("onnx")
def conv_clip(d: ExampleBuilder) -> str:
    return d("clip", d.conv(_image(d)), 0.0, 6.0)


@example()
def conv_residual(d: ExampleBuilder) -> str:
    x = _image(d)
    return d("relu", d("add", d.conv(x, 2, kernel=1), x))


@example("onnx")
def conv_affine(d: ExampleBuilder) -> str:
    return d("add", d("mul", d.conv(_image(d), bias=True), 1.5), 0.25)


@example("onnx")
def affine_conv(d: ExampleBuilder) -> str:
    return d.conv(d("add", d("mul", _image(d), 1.5), 0.25), bias=True, kernel=1)


@example("onnx")
def conv_zero_bias(d: ExampleBuilder) -> str:
    return d("onnx.Conv", _image(d), d.weight(3, 2, 2, 2), d.constant([0] * 3, "float32"))


@example()
def pad_conv(d: ExampleBuilder) -> str:
    return d.conv(d.pad(d.input(1, 2, 3, 4), _BORDER, _BORDER))


@example("onnx")
def pad_valid_conv(d: ExampleBuilder) -> str:
    padded = d.pad(d.input(1, 2, 3, 4), _BORDER, _BORDER)
    return d("onnx.Conv", padded, d.weight(3, 2, 2, 2), auto_pad="VALID")


@example("onnx")
def pad_average_pool(d: ExampleBuilder) -> str:
    padded = d.pad(d.input(1, 2, 3, 4), _BORDER, _BORDER)
    return d("onnx.AveragePool", padded, kernel_shape=[2, 2], pads=[0] * 4, count_include_pad=1)


@example("onnx")
def conv_transpose_batch_norm(d: ExampleBuilder) -> str:
    return d.batch_norm(_transposed(d))


@example("onnx")
def conv_transpose_add(d: ExampleBuilder) -> str:
    return d("add", _transposed(d), d.bias(1, 3, 1, 1))


@example("onnx")
def conv_transpose_mul(d: ExampleBuilder) -> str:
    return d("mul", _transposed(d), d.weight(1, 3, 1, 1))


@example("onnx")
def conv_transpose_zero_bias(d: ExampleBuilder) -> str:
    return d("onnx.ConvTranspose", d.input(1, 2, 3, 4), d.weight(2, 3, 2, 2), d.constant([0] * 3, "float32"))


# A change of layout is carried through whatever follows a convolution, by a rule for each operator.


@example()
def conv_max_pool(d: ExampleBuilder) -> str:
    return d.max_pool(d.conv(_image(d)))


@example("relax")
def conv_mean(d: ExampleBuilder) -> str:
    return d("reduce_mean", d.conv(_image(d)), axes=[2, 3])


@example("relax")
def conv_softmax(d: ExampleBuilder) -> str:
    return d("softmax", d.conv(_image(d)), axis=1)


@example("relax")
def conv_concat(d: ExampleBuilder) -> str:
    x = _image(d)
    return d("concat", d.conv(x), d.conv(x, 1), axis=1)


@example("relax")
def conv_transposition(d: ExampleBuilder) -> str:
    return d("transpose", d.conv(_image(d)), axes=[0, 2, 1, 3])


@example("relax")
def conv_slice(d: ExampleBuilder) -> str:
    return d("slice", d.conv(_image(d)), axis=2, start=1, stop=3)


@example("relax")
def conv_squeeze(d: ExampleBuilder) -> str:
    return d.squeeze(d.conv(_image(d)), 0)


@example("relax")
def conv_unsqueeze(d: ExampleBuilder) -> str:
    return d.unsqueeze(d.conv(_image(d)), 1)


@example("relax")
def conv_pad(d: ExampleBuilder) -> str:
    return d.pad(d.conv(_image(d)), _BORDER, _BORDER)


@example("relax")
def conv_layer_norm(d: ExampleBuilder) -> str:
    return d.layer_norm(d.conv(_image(d)))
