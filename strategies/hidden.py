"""Programs whose chains lie behind reshapes, transposes and scales: an attention, or two layers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.graph import Graph
from fusionverify.strategies.space import Trait, from_traits

_BATCH, _LENGTH = 2, 3
_TRAITS = (
    Trait("no-attention", ("reshape", "transpose", "slice")),
    Trait("heads", (1, 4)),
    Trait("head-width", (1, 3)),
    Trait("grouped-heads"),
    Trait("joined-projections"),
    Trait("interleaved-heads"),
    Trait("weight-on-the-left"),
    Trait("scaled", ("input", "query", "value")),
    Trait("through-float64"),
    Trait("deficient-weights"),
)


class _Program:
    def __init__(self, traits: Mapping[str, Any]) -> None:
        self.traits, self.parts, self._random = traits, Assembly(), np.random.default_rng(0)
        self.heads, self.width = traits.get("heads", 2), traits.get("head-width", 2)
        self.features = self.heads * self.width + 3

    def layer(self, x: str, rows: int, columns: int) -> str:
        node, weight = self.parts.node, self._random.integers(-4, 5, (rows, columns)) / 4
        weight[:, -1] *= "deficient-weights" not in self.traits
        if "weight-on-the-left" not in self.traits:
            y = node("matmul", x, self.parts.constant("W", weight, "float32"))
        else:
            product = node(
                "matmul", self.parts.constant("W", weight.T, "float32"), node("transpose", x, axes=[0, 2, 1])
            )
            y = node("transpose", product, axes=[0, 2, 1])
        return (
            node("cast", node("cast", y, dtype="float64"), dtype="float32")
            if "through-float64" in self.traits
            else y
        )

    def scaled(self, x: str, *places: str) -> str:
        is_here = self.traits.get("scaled") in places
        return self.parts.node("mul", x, self.parts.constant("scale", 0.5, "float32")) if is_here else x

    def two_layers(self, x: str) -> str:
        node, spare, shape = (
            self.parts.node,
            self.traits["no-attention"] == "slice",
            (_BATCH, _LENGTH, self.width),
        )
        y = self.scaled(self.layer(x, self.features, self.width + spare), "input", "query", "value")
        if spare:
            y = node("slice", y, axis=2, start=1)
        elif self.traits["no-attention"] == "reshape":
            y = node("reshape", node("reshape", y, shape=[math.prod(shape)]), shape=shape)
        else:
            y = node("transpose", node("transpose", y, axes=[2, 0, 1]), axes=[1, 2, 0])
        return self.layer(y, self.width, self.features)

    def split(self, x: str, count: int) -> str:
        """Into heads, which are repeated where several share them."""
        node = self.parts.node
        if "interleaved-heads" in self.traits:
            x = node(
                "transpose", node("reshape", x, shape=[_BATCH, _LENGTH, self.width, count]), axes=[0, 3, 1, 2]
            )
        else:
            x = node(
                "transpose", node("reshape", x, shape=[_BATCH, _LENGTH, count, self.width]), axes=[0, 2, 1, 3]
            )
        x = node("reshape", x, shape=[_BATCH, count, 1, _LENGTH, self.width])
        x = node("expand", x, shape=[_BATCH, count, self.heads // count, _LENGTH, self.width])
        return node("reshape", x, shape=[_BATCH, self.heads, _LENGTH, self.width])

    def attention(self, x: str) -> str:
        node, shared = self.parts.node, max(self.heads // (1 + ("grouped-heads" in self.traits)), 1)
        counts = self.heads, shared, shared
        if "joined-projections" in self.traits:
            edges = np.cumsum([0, *counts]) * self.width
            joined = self.layer(x, self.features, int(edges[-1]))
            made = [
                node("slice", joined, axis=2, start=int(edges[k]), stop=int(edges[k + 1])) for k in range(3)
            ]
        else:
            made = [self.layer(x, self.features, count * self.width) for count in counts]
        query, key, value = (self.split(each, count) for each, count in zip(made, counts, strict=True))
        scores = node("matmul", self.scaled(query, "query"), node("transpose", key, axes=[0, 1, 3, 2]))
        mixed = node("matmul", node("softmax", self.scaled(scores, "input")), self.scaled(value, "value"))
        merged = node("reshape", node("transpose", mixed, axes=[0, 2, 1, 3]), shape=[_BATCH, _LENGTH, -1])
        return self.layer(merged, self.heads * self.width, self.features)


def _build(traits: Mapping[str, Any]) -> Graph:
    program = _Program(traits)
    x = program.parts.input("x", (_BATCH, _LENGTH, program.features), "float32")
    return program.parts.graph(program.two_layers(x) if "no-attention" in traits else program.attention(x))


def hidden_chains() -> st.SearchStrategy[Graph]:
    return from_traits(_build, _TRAITS)
