"""Quantised operators, and float ones between DequantizeLinear and QuantizeLinear."""

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()
_BORDER = [0, 0, 1, 1]


def _grid(d: ExampleBuilder, scale: float, zero: int, dtype: str) -> tuple[str, str]:
    return d.constant(scale, name="scale"), d.constant(zero, dtype, "zero")


def _quantised(d: ExampleBuilder, x: str, scale: float = 0.25, zero: int = 8, dtype: str = "uint8") -> str:
    return d("onnx.QuantizeLinear", x, *_grid(d, scale, zero, dtype))


def _real(d: ExampleBuilder, x: str, scale: float = 0.25, zero: int = 8, dtype: str = "uint8") -> str:
    return d("onnx.DequantizeLinear", x, *_grid(d, scale, zero, dtype))


def _rounded(d: ExampleBuilder, x: str, dtype: str = "uint8") -> str:
    return _real(d, _quantised(d, x, dtype=dtype), dtype=dtype)


def _input(d: ExampleBuilder, *shape: int) -> str:
    return _real(d, d.input(*shape, dtype="uint8"))


def _weight(d: ExampleBuilder, *shape: int) -> str:
    return _real(d, d.integers(*shape, dtype="uint8"), 0.5, 3)


def _padded_integers(d: ExampleBuilder) -> str:
    return d.pad(d.input(1, 2, 3, 4, dtype="uint8"), _BORDER, _BORDER)


@example("onnx")
def relu_quantise(d: ExampleBuilder) -> str:
    return _quantised(d, d("relu", d.input(2, 3)), zero=0)


@example("onnx")
def clip_quantise(d: ExampleBuilder) -> str:
    return _quantised(d, d("clip", _input(d, 2, 3), -2.0, 64.0))


@example("onnx")
def quantise_twice(d: ExampleBuilder) -> str:
    return _rounded(d, _rounded(d, d.input(2, 3)))


@example("onnx")
def signed_round_trip(d: ExampleBuilder) -> str:
    return d("abs", _rounded(d, d.input(2, 3), "int8"))


@example("onnx")
def dequantise_quantise(d: ExampleBuilder) -> str:
    return d("onnx.Flatten", _quantised(d, _input(d, 2, 3, 4)))


@example("onnx")
def dequantise_transpose(d: ExampleBuilder) -> str:
    return d("abs", d("transpose", _input(d, 2, 3), axes=[1, 0]))


@example("onnx")
def dequantise_max_pool(d: ExampleBuilder) -> str:
    return d("abs", d.max_pool(_input(d, 1, 2, 3, 4)))


@example("onnx")
def channels_last_integer_pool(d: ExampleBuilder) -> str:
    moved = d("transpose", d.input(1, 3, 4, 2, dtype="uint8"), axes=[0, 3, 1, 2])
    return d("transpose", d.max_pool(moved), axes=[0, 2, 3, 1])


@example("onnx")
def shared_dequantise(d: ExampleBuilder) -> list[str]:
    x = _input(d, 2, 3)
    return [d("abs", x), d("tanh", x)]


@example("onnx")
def quantised_add(d: ExampleBuilder) -> str:
    return _quantised(d, d("add", _input(d, 2, 3), _input(d, 2, 3)))


@example("onnx")
def quantised_matmul(d: ExampleBuilder) -> str:
    return _quantised(d, d("matmul", _input(d, 2, 3), _weight(d, 3, 4)), 0.125)


@example("onnx")
def quantised_conv(d: ExampleBuilder) -> str:
    return _quantised(d, d("onnx.Conv", _input(d, 1, 2, 3, 4), _weight(d, 3, 2, 2, 2)), 0.125)


@example("onnx")
def quantised_conv_float_bias(d: ExampleBuilder) -> str:
    return _quantised(d, d("onnx.Conv", _input(d, 1, 2, 3, 4), _weight(d, 3, 2, 2, 2), d.bias(3)), 0.125)


@example("onnx")
def quantised_max_pool(d: ExampleBuilder) -> str:
    return _quantised(d, d.max_pool(_input(d, 1, 2, 3, 4)))


@example("onnx")
def quantised_concat(d: ExampleBuilder) -> str:
    return _quantised(d, d("concat", _input(d, 2, 3), _input(d, 2, 1), axis=1))


@example("onnx")
def quantised_where(d: ExampleBuilder) -> str:
    return _quantised(d, d("select", d.input(2, 3, dtype="bool", name="mask"), _input(d, 2, 3), 0.5))


@example("onnx")
def integer_matmul_scale(d: ExampleBuilder) -> str:
    zeros = d.constant(8, "uint8", "zero"), d.constant(3, "uint8", "zero")
    sums = d("onnx.MatMulInteger", d.input(2, 3, dtype="uint8"), d.integers(3, 4, dtype="uint8"), *zeros)
    return d("mul", d("cast", sums, dtype="float32"), d("mul", d.input(name="scale"), 0.5))


@example("onnx")
def dynamic_quantise_matmul(d: ExampleBuilder) -> str:
    x, scale, zero = d.several(3, "onnx.DynamicQuantizeLinear", d.input(2, 3))
    sums = d("onnx.MatMulInteger", x, d.integers(3, 4, dtype="uint8"), zero, d.constant(3, "uint8", "zero"))
    return d("mul", d("cast", sums, dtype="float32"), d("mul", scale, 0.5))


@example("onnx")
def four_bit_matmul_add(d: ExampleBuilder) -> str:
    # The smallest block has 16 weights, two to a byte.
    operands = d.input(2, 16), d.integers(3, 1, 8, dtype="uint8"), d.positive(3, name="scale")
    product = d("com.microsoft.MatMulNBits", *operands, K=16, N=3, bits=4, block_size=16)
    return d("add", d.declared(product, (2, 3), "float32"), d.bias(3))


@example("onnx")
def pad_integer_conv(d: ExampleBuilder) -> str:
    return d("onnx.ConvInteger", _padded_integers(d), d.integers(3, 2, 2, 2, dtype="uint8"))


@example("onnx")
def pad_valid_integer_conv(d: ExampleBuilder) -> str:
    return d("onnx.ConvInteger", _padded_integers(d), d.integers(3, 2, 2, 2, dtype="uint8"), auto_pad="VALID")


@example("onnx")
def linear_conv_zero_bias(d: ExampleBuilder) -> str:
    x = d.input(1, 2, 3, 4, dtype="uint8"), *_grid(d, 0.25, 8, "uint8")
    weight = d.integers(3, 2, 2, 2, dtype="uint8"), *_grid(d, 0.5, 3, "uint8")
    return d("onnx.QLinearConv", *x, *weight, *_grid(d, 0.125, 8, "uint8"), d.constant([0] * 3, "int32"))
