"""Operators that only move elements."""

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()

# An `abs` follows a node that does nothing, since most passes keep one that links an input to an output.


@example()
def transpose_transpose(d: ExampleBuilder) -> str:
    return d("transpose", d("transpose", d.input(2, 3, 4), axes=[1, 0, 2]), axes=[0, 2, 1])


@example("onnx")
def same_transpose(d: ExampleBuilder) -> str:
    return d("abs", d("transpose", d.input(2, 3), axes=[0, 1]))


@example()
def transpose_relu_transpose(d: ExampleBuilder) -> str:
    return d("transpose", d("relu", d("transpose", d.input(2, 3, 4), axes=[1, 2, 0])), axes=[2, 0, 1])


@example("onnx")
def transpose_add_transpose(d: ExampleBuilder) -> str:
    moved = d("transpose", d.input(2, 3, 4), axes=[1, 2, 0])
    return d("transpose", d("add", moved, d.bias(4, 2)), axes=[2, 0, 1])


@example("onnx")
def transpose_reduce(d: ExampleBuilder) -> str:
    return d("reduce_add", d("transpose", d.input(2, 3, 4), axes=[1, 0, 2]), axes=[0])


@example("onnx")
def transpose_softmax_transpose(d: ExampleBuilder) -> str:
    moved = d("transpose", d.input(2, 3, 4), axes=[1, 2, 0])
    return d("transpose", d("softmax", moved, axis=1), axes=[2, 0, 1])


@example("onnx")
def transpose_pad_transpose(d: ExampleBuilder) -> str:
    moved = d("transpose", d.input(2, 3, 4), axes=[1, 2, 0])
    return d("transpose", d.pad(moved, [1, 0, 0], [0, 2, 0]), axes=[2, 0, 1])


@example("onnx")
def transpose_reshape_transpose(d: ExampleBuilder) -> str:
    split = d("reshape", d("transpose", d.input(6, 4), axes=[1, 0]), shape=[4, 2, 3])
    return d("transpose", split, axes=[1, 0, 2])


@example("onnx")
def transpose_unsqueeze_transpose(d: ExampleBuilder) -> str:
    return d("transpose", d.unsqueeze(d("transpose", d.input(2, 3), axes=[1, 0]), 1), axes=[2, 0, 1])


@example("onnx")
def transpose_squeeze_transpose(d: ExampleBuilder) -> str:
    return d("transpose", d.squeeze(d("transpose", d.input(2, 1, 3), axes=[1, 2, 0]), 0), axes=[1, 0])


@example("onnx")
def unit_transpose_reshape(d: ExampleBuilder) -> str:
    return d("reshape", d("transpose", d.input(2, 1, 3), axes=[1, 0, 2]), shape=[3, 2])


@example()
def concat_of_transposes(d: ExampleBuilder) -> str:
    return d("concat", *(d("transpose", d.input(rows, 3), axes=[1, 0]) for rows in (2, 4)), axis=1)


@example()
def reshape_reshape(d: ExampleBuilder) -> str:
    return d("reshape", d("reshape", d.input(2, 3, 2), shape=[6, 2]), shape=[3, 4])


@example("onnx")
def same_reshape(d: ExampleBuilder) -> str:
    return d("abs", d("reshape", d.input(2, 3), shape=[2, 3]))


@example("onnx")
def flatten_batch(d: ExampleBuilder) -> str:
    return d("onnx.Flatten", d.input(2, 3, 4), axis=1)


@example("onnx")
def same_flatten(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.Flatten", d.input(2, 3), axis=1))


@example("onnx")
def squeeze_squeeze(d: ExampleBuilder) -> str:
    return d.squeeze(d.squeeze(d.input(1, 2, 1, 3), 0), 1)


@example("onnx")
def unsqueeze_unsqueeze(d: ExampleBuilder) -> str:
    return d.unsqueeze(d.unsqueeze(d.input(2, 3), 0), 2)


@example("onnx")
def squeeze_unsqueeze(d: ExampleBuilder) -> str:
    return d("abs", d.unsqueeze(d.squeeze(d.input(2, 1, 3), 1), 1))


@example("onnx")
def squeeze_reshape(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.Reshape", d("onnx.Squeeze", d.input(3)), [-1]))


@example("onnx")
def unsqueezed_constant(d: ExampleBuilder) -> str:
    return d("add", d.input(2, 3), d.unsqueeze(d.bias(2), 1))


@example("onnx")
def reduce_unsqueeze(d: ExampleBuilder) -> str:
    return d.unsqueeze(d("reduce_add", d.input(2, 3, 4), axes=[1]), 1)


@example("onnx", opset=11)
def old_reduce_unsqueeze(d: ExampleBuilder) -> str:
    return d.unsqueeze(d("reduce_add", d.input(2, 3, 4), axes=[1]), 1)


@example("onnx")
def same_expand(d: ExampleBuilder) -> str:
    return d("abs", d("expand", d.input(2, 3), shape=[2, 3]))


@example("onnx")
def inner_same_expand(d: ExampleBuilder) -> str:
    return d("abs", d("expand", d("tanh", d.input(2, 3)), shape=[2, 3]))


@example()
def expand_add(d: ExampleBuilder) -> str:
    return d("add", d("expand", d.input(1, 3), shape=[2, 3]), d.input(2, 3))


@example("onnx")
def mul_by_expanded(d: ExampleBuilder) -> str:
    return d("mul", d.input(2, 3), d("expand", d.input(2, 1), shape=[2, 3]))


@example("onnx")
def empty_pad(d: ExampleBuilder) -> str:
    return d("abs", d.pad(d.input(2, 3), [0, 0], [0, 0]))


@example()
def concat_concat(d: ExampleBuilder) -> str:
    return d("concat", d("concat", d.input(2, 1), d.input(2, 3), axis=1), d.input(2, 2), axis=1)


@example("onnx")
def concat_of_one(d: ExampleBuilder) -> str:
    return d("abs", d("concat", d.input(2, 3), axis=0))


@example("onnx")
def split_in_one(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.Split", d.input(2, 3), [3], axis=1))


@example("onnx")
def whole_slice(d: ExampleBuilder) -> str:
    return d("abs", d("slice", d("tanh", d.input(2, 3)), axis=1, start=0))


@example()
def slice_slice(d: ExampleBuilder) -> str:
    return d("slice", d("slice", d.input(4, 5), axis=0, start=1, stop=3), axis=1, start=1, stop=4)


@example("onnx")
def two_halves(d: ExampleBuilder) -> list[str]:
    x = d.input(3, 4)
    halves = [d("onnx.Slice", x, [start], [start + 2], [1]) for start in (2, 0)]
    return [d("abs", half) for half in halves]


@example("onnx")
def gather_each_row(d: ExampleBuilder) -> list[str]:
    x = d.input(2, 3, 4)
    return [d("abs", d("take", x, row, axis=1)) for row in range(3)]


@example("onnx")
def space_to_depth(d: ExampleBuilder) -> str:
    x = d.input(1, 3, 4, 6)
    corners = ([0, 0], [0, 1], [1, 0], [1, 1])
    return d("concat", *(d("onnx.Slice", x, at, [4, 6], [2, 3], [2, 2]) for at in corners), axis=1)


@example("onnx")
def scatter_all_rows(d: ExampleBuilder) -> str:
    return d("abs", d("onnx.ScatterND", d.input(2, 3), d.constant([[0], [1]]), d.input(2, 3)))
