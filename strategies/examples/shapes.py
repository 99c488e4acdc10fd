"""Sizes that are computed in the graph, as exporters write them."""

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()


def _size(d: ExampleBuilder, shape: str, axis: int) -> str:
    return d.unsqueeze(d("take", shape, axis, axis=0), 0)


@example("onnx")
def shape_reshape(d: ExampleBuilder) -> str:
    x = d.input(2, 3, 4)
    return d("onnx.Reshape", d.input(6, 4), d("onnx.Shape", x))


@example("onnx")
def shape_gather(d: ExampleBuilder) -> str:
    return d("take", d("onnx.Shape", d.input("n", 3)), 1, axis=0)


@example("onnx")
def shape_slice(d: ExampleBuilder) -> str:
    return d("onnx.Slice", d("onnx.Shape", d.input("n", 3, 4)), [1], [3])


@example("onnx")
def cast_shape(d: ExampleBuilder) -> str:
    return d("onnx.Shape", d("cast", d.input("n", 3), dtype="float64"))


@example("onnx")
def reshape_keeping_batch(d: ExampleBuilder) -> str:
    x = d.input("n", 6)
    return d("onnx.Reshape", x, d("concat", _size(d, d("onnx.Shape", x), 0), [2], [3], axis=0))


@example("onnx")
def expand_like(d: ExampleBuilder) -> str:
    like = d.input("n", "m")
    shape = d("onnx.Shape", like)
    return d("onnx.Expand", d.input(1, 1), d("concat", _size(d, shape, 0), _size(d, shape, 1), axis=0))


@example("onnx")
def cast_of_filled(d: ExampleBuilder) -> str:
    x = d.input("n", 3, dtype="int32")
    return d("add", x, d("cast", d("onnx.ConstantOfShape", d("onnx.Shape", x)), dtype="int32"))


@example("onnx")
def gather_range(d: ExampleBuilder) -> str:
    x = d.input("n", 3)
    rows = d("onnx.Range", 0, d("take", d("onnx.Shape", x), 0, axis=0), 2)
    return d("onnx.Gather", x, rows, axis=0)


@example("onnx")
def scatter_whole_range(d: ExampleBuilder) -> str:
    x = d.input("n", 3)
    rows = d("onnx.Range", 0, d("take", d("onnx.Shape", x, start=0), 0, axis=0), 1)
    return d("abs", d("onnx.ScatterND", x, d.unsqueeze(rows, -1), d.input("n", 3), reduction="none"))
