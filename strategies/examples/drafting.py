"""Writing an example as a function of a few lines."""

import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.graph import Graph, Type
from fusionverify.ir.inference import typing_of

Operand: TypeAlias = str | float | list[int]
"""The name of a value, or a constant: a float is float32, and an integer or a list of them is int64."""
Setting: TypeAlias = float | str | Sequence[float | str] | None

EPSILON = 1e-5
_QUARTERS = [n / 4 for n in range(-8, 9) if n not in (0, 4)]


class ExampleBuilder:
    """Each method returns the name of the new value. Those named for a layer spell it as the form does."""

    def __init__(self, form: str, opset: int | None = None) -> None:
        self.form, self._opset, self._parts = form, opset, Assembly()
        # Only `random()` is promised to give the same numbers in every version of Python.
        self._draw = random.Random(0).random

    def __call__(self, op: str, *operands: Operand, **attrs: Setting) -> str:
        return self.several(1, op, *operands, **attrs)[0]

    def several(self, count: int, op: str, *operands: Operand, **attrs: Setting) -> list[str]:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = op.partition("@")[0].rpartition(".")[2].lower()
        return self._parts.several(count, op, *inputs, name=name, **attrs)

    def graph(self, *outputs: str) -> Graph:
        return replace(self._parts.graph(*outputs), opset=self._opset)

    def _is_before(self, opset: int) -> bool:
        return self._opset is not None and self._opset < opset

    def shape(self, value: str) -> tuple[int, ...]:
        return tuple(typing_of(self.graph(value)).types[value].shape)

    def declared(self, value: str, shape: tuple[int, ...], dtype: str) -> str:
        """States the type of what an operator without a model gives."""
        nodes = self._parts.nodes
        at = [node.output for node in nodes].index(value)
        nodes[at] = replace(nodes[at], types=(Type(shape, dtype),))
        return value

    def input(
        self, *shape: int | str, dtype: str = "float32", name: str = "x", below: int | None = None
    ) -> str:
        """With `below`, it holds indices."""
        name, ports = self._parts.input(name, shape, dtype), self._parts.inputs
        if below is not None:
            ports[-1] = replace(ports[-1], within=(0, below - 1))
        return name

    def constant(self, values: object, dtype: str | None = None, name: str = "c") -> str:
        return self._parts.constant(name, values, dtype or ("float32" if isinstance(values, float) else None))

    def _drawn(self, choices: Sequence[float], shape: Sequence[int], dtype: str, name: str) -> str:
        values = [choices[int(self._draw() * len(choices))] for _ in np.ndindex(*shape)]
        return self.constant(np.reshape(values, shape), dtype, name)

    def weight(self, *shape: int, name: str = "w") -> str:
        """Exact in every float type. None is 0 or 1, which would hide a term or a factor that goes missing."""
        return self._drawn(_QUARTERS, shape, "float32", name)

    def bias(self, *shape: int) -> str:
        return self.weight(*shape, name="b")

    def positive(self, *shape: int, name: str = "w") -> str:
        return self._drawn([each for each in _QUARTERS if each > 0], shape, "float32", name)

    def integers(self, *shape: int, dtype: str = "int8") -> str:
        return self._drawn(range(8) if dtype.startswith("u") else range(-4, 5), shape, dtype, "w")

    def dense(self, x: str, width: int) -> str:
        return self("add", self("matmul", x, self.weight(self.shape(x)[-1], width)), self.bias(width))

    def conv(self, x: str, channels: int = 3, *, bias: bool = False, kernel: int = 2) -> str:
        weight = self.weight(channels, self.shape(x)[1], kernel, kernel)
        if self.form == "onnx":
            biases = [self.bias(channels)] if bias else []
            return self("onnx.Conv", x, weight, *biases, kernel_shape=[kernel, kernel], pads=[0] * 4)
        layouts = {"data_layout": "NCHW", "kernel_layout": "OIHW", "out_layout": "NCHW"}
        y = self(
            "relax.nn.conv2d",
            x,
            weight,
            strides=[1, 1],
            padding=[0] * 4,
            dilation=[1, 1],
            groups=1,
            **layouts,
        )
        return self("add", y, self.bias(channels, 1, 1)) if bias else y

    def batch_norm(self, x: str) -> str:
        channels = self.shape(x)[1]
        statistics = [self.weight(channels, name=name) for name in ("gain", "shift", "mean")]
        statistics.append(self.positive(channels, name="variance"))
        if self.form == "onnx":
            return self("onnx.BatchNormalization", x, *statistics, epsilon=EPSILON)
        flags = {"center": True, "scale": True, "training": False}
        return self("relax.nn.batch_norm", x, *statistics, axis=1, epsilon=EPSILON, momentum=0.1, **flags)

    def root_mean_square(self, x: str) -> str:
        mean = self("reduce_mean", self("pow", x, 2.0), axes=[-1], keepdims=True)
        return self("sqrt", self("add", mean, EPSILON))

    def written_out_layer_norm(self, x: str) -> str:
        width = self.shape(x)[-1]
        centred = self("sub", x, self("reduce_mean", x, axes=[-1], keepdims=True))
        normal = self("div", centred, self.root_mean_square(centred))
        return self("add", self("mul", normal, self.weight(width, name="gain")), self.bias(width))

    def layer_norm(self, x: str) -> str:
        if self._is_before(17):
            return self.written_out_layer_norm(x)
        width = self.shape(x)[-1]
        operands = x, self.weight(width, name="gain"), self.bias(width)
        if self.form == "onnx":
            return self("onnx.LayerNormalization", *operands, axis=-1, epsilon=EPSILON)
        return self("relax.nn.layer_norm", *operands, axes=[-1], epsilon=EPSILON, center=True, scale=True)

    def max_pool(self, x: str) -> str:
        if self.form == "onnx":
            return self("onnx.MaxPool", x, kernel_shape=[2, 2])
        window = {"pool_size": [2, 2], "strides": [1, 1], "dilation": [1, 1], "padding": [0] * 4}
        flags = {"ceil_mode": False, "count_include_pad": False}
        return self("relax.nn.max_pool2d", x, **window, **flags, layout="NCHW", out_layout="NCHW")

    def pad(self, x: str, before: list[int], after: list[int]) -> str:
        if self.form == "onnx":
            return self("onnx.Pad", x, before + after, mode="constant")
        widths = [width for pair in zip(before, after, strict=True) for width in pair]
        return self("relax.nn.pad", x, pad_width=widths, pad_value=0.0, pad_mode="constant")

    def squeeze(self, x: str, axis: int) -> str:
        if self.form == "onnx":
            return self("onnx.Squeeze", x, [axis])
        return self("relax.squeeze", x, axis=[axis])

    def unsqueeze(self, x: str, axis: int) -> str:
        if self.form == "relax":
            return self("relax.expand_dims", x, axis=[axis])
        if self._is_before(13):
            return self("onnx.Unsqueeze", x, axes=[axis])
        return self("onnx.Unsqueeze", x, [axis])


Recipe: TypeAlias = Callable[[ExampleBuilder], str | Sequence[str]]
"""Returns the outputs."""


class Recipes:
    """A decorator that collects examples. `conv_batch_norm` is named "conv-batch-norm"."""

    def __init__(self) -> None:
        self._entries: list[tuple[Recipe, tuple[str, ...], int | None]] = []

    def __call__(self, *forms: str, opset: int | None = None) -> Callable[[Recipe], Recipe]:
        """Without `forms`, the example is for all of them. `opset` concerns only ONNX."""

        def collect(recipe: Recipe) -> Recipe:
            self._entries.append((recipe, forms, opset))
            return recipe

        return collect

    def drafted(self, form: str) -> dict[str, Graph]:
        graphs = {}
        for recipe, forms, opset in self._entries:
            if form in forms or not forms:
                draft = ExampleBuilder(form, opset if form == "onnx" else None)
                made = recipe(draft)
                outputs = [made] if isinstance(made, str) else made
                graphs[recipe.__name__.replace("_", "-")] = draft.graph(*outputs)
        return graphs
