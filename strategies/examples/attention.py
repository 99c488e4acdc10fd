"""Attention and rotary embeddings."""

import math

from fusionverify.strategies.examples.drafting import ExampleBuilder, Recipes

example = Recipes()


def _heads(d: ExampleBuilder, x: str, order: list[int]) -> str:
    return d("transpose", d("onnx.Reshape", d.dense(x, 4), [0, 0, 2, 2]), axes=order)


def _penalties(d: ExampleBuilder, mask: str) -> str:
    kept = d("cast", d.unsqueeze(d.unsqueeze(mask, 1), 2), dtype="float32")
    return d("mul", d("sub", 1.0, kept), -10000.0)


def _mask(d: ExampleBuilder, *shape: int | str) -> str:
    """The fused operators are meant for masks of 0 and 1 only."""
    return d("cast", d.input(*shape, dtype="bool", name="mask"), dtype="int64")


def _indices(d: ExampleBuilder, name: str, rows: int) -> str:
    """The fused operator refuses a negative index, which Gather counts from the end."""
    return d("abs", d.input(1, 3, dtype="int64", name=name, below=rows))


def _embedding(d: ExampleBuilder, rows: int, indices: str) -> str:
    return d("take", d.weight(rows, 4), indices, axis=0)


def _encoder(d: ExampleBuilder, embedded: str, mask: str | None = None) -> str:
    x = d.layer_norm(embedded)
    queries, keys, values = _heads(d, x, [0, 2, 1, 3]), _heads(d, x, [0, 2, 3, 1]), _heads(d, x, [0, 2, 1, 3])
    scores = d("div", d("matmul", queries, keys), math.sqrt(2))
    weights = d("softmax", d("add", scores, _penalties(d, mask)) if mask else scores, axis=3)
    mixed = d("transpose", d("matmul", weights, values), axes=[0, 2, 1, 3])
    return d.layer_norm(d("add", d.dense(d("onnx.Reshape", mixed, [0, 0, 4]), 4), x))


def _repeated_heads(d: ExampleBuilder, x: str) -> str:
    copies = d("expand", d("onnx.Unsqueeze", x, 2), shape=[1, 2, 2, 5, 2])
    return d("reshape", copies, shape=[1, 4, 5, 2])


@example()
def dot_product_attention(d: ExampleBuilder) -> str:
    scores = d("matmul", d.input(2, 3, 4), d("transpose", d.input(2, 5, 4), axes=[0, 2, 1]))
    return d("matmul", d("softmax", d("mul", scores, 0.5), axis=-1), d.input(2, 5, 6))


@example("onnx", opset=17)
def self_attention(d: ExampleBuilder) -> str:
    return _encoder(d, d.input(1, 3, 4))


@example("onnx", opset=17)
def masked_self_attention(d: ExampleBuilder) -> str:
    return _encoder(d, d.input(1, 3, 4), _mask(d, 1, 3))


@example("onnx", opset=11)
def old_self_attention(d: ExampleBuilder) -> str:
    # With fixed sizes, onnxruntime makes a Gemm of each projection before it looks for attention.
    return _encoder(d, d.input("n", "m", 4), _mask(d, "n", "m"))


@example("onnx", opset=17)
def embed_self_attention(d: ExampleBuilder) -> str:
    ids = _indices(d, "ids", 5)
    length = d.unsqueeze(d("take", d("onnx.Shape", ids), 1, axis=0), 0)
    positions = d("onnx.Slice", d.constant([[0, 1, 2, 3]]), [0], length, [1], [1])
    words, segments = _embedding(d, 5, ids), _embedding(d, 2, _indices(d, "segments", 2))
    return _encoder(d, d("add", d("add", words, segments), _embedding(d, 4, positions)), _mask(d, 1, 3))


@example("onnx", opset=17)
def embed_fused_attention(d: ExampleBuilder) -> str:
    words, segments = _embedding(d, 5, _indices(d, "ids", 5)), _embedding(d, 2, _indices(d, "segments", 2))
    x = d.layer_norm(d("add", d("add", words, d.weight(1, 3, 4)), segments))
    mixed = d("com.microsoft.Attention", x, d.weight(4, 12), d.bias(12), num_heads=2)
    return d("add", mixed, x)


@example("onnx", opset=23)
def grouped_query_attention(d: ExampleBuilder) -> list[str]:
    keys, values = (d("concat", d.input(1, 2, 2, 2), d.input(1, 2, 3, 2), axis=-2) for _ in range(2))
    mixed = d("onnx.Attention", d.input(1, 4, 3, 2), _repeated_heads(d, keys), _repeated_heads(d, values))
    return [mixed, keys, values]


@example("onnx", opset=23)
def rotary_embedding(d: ExampleBuilder) -> str:
    x, angles = d.input(1, 2, 3, 4), d.input(1, 3, 2, name="angles")
    twice = d("concat", angles, angles, axis=-1)
    first, second = (d("slice", x, axis=3, start=start, stop=start + 2) for start in (0, 2))
    turned = d("concat", d("negative", second), first, axis=-1)
    cos, sin = (d.unsqueeze(d(wave, twice), 1) for wave in ("cos", "sin"))
    return d("add", d("mul", x, cos), d("mul", turned, sin))


@example("onnx", opset=23)
def partial_rotary_embedding(d: ExampleBuilder) -> str:
    x, cos, sin = d.input(1, 2, 3, 6), d.input(1, 3, 2, name="cos"), d.input(1, 3, 2, name="sin")
    turned = d("onnx.RotaryEmbedding", d("slice", x, axis=3, start=0, stop=4), cos, sin)
    return d("concat", turned, d("slice", x, axis=3, start=4), axis=-1)
