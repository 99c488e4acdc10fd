"""Matrix products and their neighbours."""

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()


def _product(d: ExampleBuilder) -> str:
    return d("matmul", d.input(2, 3), d.weight(3, 4))


def _swapped(d: ExampleBuilder, x: str) -> str:
    return d("transpose", x, axes=[1, 0])


def _gemm(d: ExampleBuilder) -> str:
    return d("onnx.Gemm", d.input(2, 3), d.weight(3, 4), d.bias(4))


def _gemm_in_batches(d: ExampleBuilder) -> str:
    rows = d("onnx.Gemm", d.input(6, 5), d.weight(4, 5), d.bias(4), transB=1)
    return d("reshape", rows, shape=[2, 3, 4])


@example()
def matmul_add(d: ExampleBuilder) -> str:
    return d.dense(d.input(2, 3), 4)


@example()
def batched_matmul_add(d: ExampleBuilder) -> str:
    return d.dense(d.input(2, 3, 4), 5)


@example()
def matmul_add_relu(d: ExampleBuilder) -> str:
    return d("relu", d.dense(d.input(2, 3), 4))


@example()
def matmul_scale(d: ExampleBuilder) -> str:
    return d("mul", _product(d), 0.5)


@example()
def scale_matmul(d: ExampleBuilder) -> str:
    return d("matmul", d("div", d.input(2, 3), 2.0), d.weight(3, 4))


@example()
def matmul_batch_norm(d: ExampleBuilder) -> str:
    return d.batch_norm(_product(d))


@example()
def transpose_matmul(d: ExampleBuilder) -> str:
    return d("matmul", _swapped(d, d.input(3, 2)), d.input(3, 4))


@example()
def matmul_of_transpose(d: ExampleBuilder) -> str:
    return d("matmul", d.input(2, 3), _swapped(d, d.input(4, 3)))


@example()
def batched_transpose_matmul(d: ExampleBuilder) -> str:
    return d("matmul", d.input(2, 3, 4), d("transpose", d.input(2, 5, 4), axes=[0, 2, 1]))


@example("onnx")
def transpose_matmul_add(d: ExampleBuilder) -> str:
    return d.dense(_swapped(d, d.input(3, 2)), 4)


@example("onnx")
def matmul_of_transpose_add(d: ExampleBuilder) -> str:
    return d("add", d("matmul", d.input(2, 3), _swapped(d, d.input(4, 3))), d.bias(4))


@example("onnx")
def two_transposes_matmul_add(d: ExampleBuilder) -> str:
    return d("add", d("matmul", _swapped(d, d.input(3, 2)), _swapped(d, d.input(4, 3))), d.bias(4))


@example()
def matmul_chain(d: ExampleBuilder) -> str:
    return d("matmul", d("matmul", d.input(5, 2), d.weight(2, 6)), d.weight(6, 3))


@example()
def matmul_of_sum(d: ExampleBuilder) -> str:
    return d("matmul", d.input(2, 3), d("add", d.input(3, 4), d.input(3, 4)))


@example()
def matmul_of_take(d: ExampleBuilder) -> str:
    columns = d("take", d.weight(3, 5), d.input(4, dtype="int64", name="ids", below=5), axis=1)
    return d("matmul", d.input(2, 3), columns)


@example()
def matmul_of_joined_transposes(d: ExampleBuilder) -> str:
    joined = d("concat", _swapped(d, d.input(4, 3)), _swapped(d, d.input(1, 3)), axis=1)
    return d("matmul", d.input(2, 3), joined)


@example()
def three_matmuls(d: ExampleBuilder) -> list[str]:
    x = d("relu", d.input(2, 3))
    return [d("tanh", d("matmul", x, d.weight(3, 4))) for _ in range(3)]


@example("relax")
def parallel_matmuls(d: ExampleBuilder) -> list[str]:
    x = d.input(2, 3)
    return [d("matmul", x, d.input(3, width, name="w")) for width in (4, 5)]


@example("relax")
def parallel_dense_layers(d: ExampleBuilder) -> list[str]:
    x = d.input(2, 3)
    products = {width: d("matmul", x, d.input(3, width, name="w")) for width in (4, 5)}
    return [d("relu", d("add", y, d.input(width, name="b"))) for width, y in products.items()]


@example("onnx")
def reshape_matmul_reshape(d: ExampleBuilder) -> str:
    rows = d("reshape", d.input(2, 3, 4), shape=[6, 4])
    return d("reshape", d("matmul", rows, d.weight(4, 5)), shape=[2, 3, 5])


@example("onnx")
def two_reshapes_matmul_reshape(d: ExampleBuilder) -> str:
    left = d("reshape", d.input(1, 2, 3, 4), shape=[2, 3, 4])
    right = d("reshape", d.input(1, 2, 4, 5), shape=[2, 4, 5])
    return d("reshape", d("matmul", left, right), shape=[1, 2, 3, 5])


@example("onnx")
def reshape_gemm_reshape(d: ExampleBuilder) -> str:
    rows = d("reshape", d.input(2, 3, 4), shape=[6, 4])
    return d("reshape", d("onnx.Gemm", rows, d.weight(4, 5), d.bias(5), alpha=1.0, beta=1.0), shape=[2, 3, 5])


@example("onnx")
def gemm_batch_norm(d: ExampleBuilder) -> str:
    return d.batch_norm(_gemm(d))


@example("onnx")
def gemm_leaky_relu(d: ExampleBuilder) -> str:
    return d("leaky_relu", _gemm(d), alpha=0.25)


@example("onnx")
def gemm_sum(d: ExampleBuilder) -> str:
    return d("onnx.Sum", d("onnx.Gemm", d.input(2, 3), d.weight(3, 4)), d.input(2, 4))


@example("onnx")
def transpose_gemm(d: ExampleBuilder) -> str:
    return d("onnx.Gemm", _swapped(d, d.input(3, 2)), d.weight(3, 4), d.bias(4))


@example("onnx")
def gemm_transpose(d: ExampleBuilder) -> str:
    return _swapped(d, d("onnx.Gemm", d.input(2, 3), d.weight(3, 4)))


@example("onnx")
def gemm_reshape_mul(d: ExampleBuilder) -> str:
    return d("mul", _gemm_in_batches(d), d.weight(4))


@example("onnx")
def gemm_reshape_add(d: ExampleBuilder) -> str:
    return d("add", _gemm_in_batches(d), d.bias(4))


@example("onnx")
def gemm_zero_bias(d: ExampleBuilder) -> str:
    return d("onnx.Gemm", d.input(2, 3), d.weight(3, 4), d.constant([0] * 4, "float32"))
