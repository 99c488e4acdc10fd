"""Chains of Linear layers."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st
from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.graph import Graph, Origin, digest_of
from fusionverify.strategies.space import Trait, generator, in_category
from fusionverify.strategies.weights import Weights

TRAITS = [
    *in_category(
        "layers",
        Trait("depth", (1, 3, 4, 8), free=st.integers(1, 8)),
        Trait("no-bias", ("all", "first", "last")),
        Trait("zero-bias"),
        Trait("activation", ("relu", "gelu")),
        Trait("dropout"),
        Trait("already-fused", ("first", "last", "fine-tuned")),
    ),
    *in_category(
        "branches",
        Trait("residual", ("whole", "first-layer")),
        Trait("parallel", ("full", "low-rank")),
        Trait("concatenated", ("output", "middle")),
        Trait("shared-weights"),
        Trait("intermediate-reused"),
        Trait("intermediate-returned"),
    ),
    *in_category(
        "weights",
        Trait("realistic"),
        Trait("badly-scaled", ("mixed", "huge", "tiny")),
        Trait("rank-deficient", ("repeated-column", "zero")),
        Trait("other-weights", (1,), free=st.integers(2, 2**16)),
    ),
    Trait("float-type", ("float16", "bfloat16", "float64"), "types"),
    *in_category(
        "sizes",
        Trait("square"),
        Trait("expansion"),
        Trait("width-one", ("middle", "input", "output")),
        Trait("past-a-tile", (("middle", 17), ("input", 33), ("output", 65))),
        Trait("free-widths", ((3, 2, 5), (5, 3, 2)), free=st.tuples(*[st.integers(1, 7)] * 3)),
        Trait("batch", ((), (1,), (2, 3))),
    ),
]
_PLACES = {"input": 0, "middle": 1, "output": 2}


def linear_chains(
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
    extra: Iterable[Trait] = (),
) -> st.SearchStrategy[Graph]:
    """Valid graphs of Linear layers. The base is a 4→2→4 chain with biases and exact weights."""
    return generator(build_chain, (*TRAITS, *extra), only=only, without=without, always=always)


def build_chain(traits: Mapping[str, Any]) -> Graph:
    return _ChainDraft(traits).build()


def _widths(traits: Mapping[str, Any]) -> list[int]:
    three = list(traits.get("free-widths", (3, 3, 3) if "square" in traits else (4, 2, 4)))
    if "expansion" in traits:
        three[1] = max(three) + 1
    if "past-a-tile" in traits:
        three[_PLACES[traits["past-a-tile"][0]]] = traits["past-a-tile"][1]
    if "width-one" in traits:
        three[_PLACES[traits["width-one"]]] = 1
    first, middle, last = three
    if traits.get("residual") == "whole":
        last = first
    inner = [middle, 3, 4, 2, 3, 5, 3][: traits.get("depth", 2) - 1]
    if traits.get("residual") == "first-layer":
        inner, last = ([first, *inner[1:]], last) if inner else ([], first)
    return [first, *inner, last]


class _ChainDraft:
    def __init__(self, traits: Mapping[str, Any]) -> None:
        self._traits, self._parts, self._widths = traits, Assembly(), _widths(traits)
        self._dtype = traits.get("float-type", "float32")
        self._weights = Weights(traits.get("other-weights", 0), self._dtype, "realistic" in traits)
        self._batch = tuple(traits.get("batch", (2,)))

    def build(self) -> Graph:
        traits, parts, widths = self._traits, self._parts, self._widths
        depth = len(widths) - 1
        value = source = parts.input("x", (*self._batch, widths[0]), self._dtype)
        value = first = self._layer(1, source, widths[0], widths[1], depth)
        if traits.get("residual") == "first-layer":
            value = parts.node("add", value, source)
        width = widths[1]
        if traits.get("concatenated") == "middle" and depth > 1:
            value, width = parts.node("concat", value, self._branch(source, widths[0], 1)), width + 1
        for kind in filter(None, (traits.get("activation"), "dropout" if "dropout" in traits else None)):
            value = parts.activation(kind, value, (*self._batch, width))
        for number in range(2, depth + 1):
            value, width = self._layer(number, value, width, widths[number], depth), widths[number]
        value = self._join(value, source, first)
        return parts.graph(*dict.fromkeys([value, *([first] if "intermediate-returned" in traits else [])]))

    def _join(self, value: str, source: str, first: str) -> str:
        traits, parts, (start, *_, end) = self._traits, self._parts, self._widths
        if traits.get("residual") == "whole":
            value = parts.node("add", value, source)
        if traits.get("parallel") == "low-rank":
            value = parts.node("add", value, self._branch(self._branch(source, start, 1), 1, end))
        elif "parallel" in traits:
            value = parts.node("add", value, self._branch(source, start, end))
        if "intermediate-reused" in traits:
            value = parts.node("add", value, self._branch(first, self._widths[1], end))
        if "shared-weights" in traits:
            square = parts.constant("S", self._weights(end, end))
            value = parts.node("linear", parts.node("linear", value, square), square)
        if traits.get("concatenated") == "output":
            value = parts.node("concat", value, self._branch(source, start, 1))
        return value

    def _branch(self, value: str, inputs: int, outputs: int) -> str:
        return self._parts.node("linear", value, self._parts.constant("V", self._weights(inputs, outputs)))

    def _matrix(self, number: int, inputs: int, outputs: int) -> Array:
        values = self._weights.values((inputs, outputs))
        if number == 1 and "rank-deficient" in self._traits:
            values[:] = values[:, :1] * (self._traits["rank-deficient"] != "zero")
        exponent = math.frexp(FLOATS[self._dtype].largest)[1] * 13 // 16
        signs = {"mixed": (1, -1), "huge": (1, 1), "tiny": (-1, -1)}.get(
            self._traits.get("badly-scaled", ""), ()
        )
        return values * 2.0 ** (signs[number - 1] * exponent) if number <= len(signs) else values

    def _layer(self, number: int, value: str, inputs: int, outputs: int, depth: int) -> str:
        traits, parts = self._traits, self._parts
        places = {
            "all",
            *(["first", "fine-tuned"] if number == 1 else []),
            *(["last"] if number == depth else []),
        }
        exact = self._matrix(number, inputs, outputs)
        fused, rank = traits.get("already-fused") in places, max(min(inputs, outputs) - 1, 1)
        if fused:
            exact[:, rank:] = exact[:, :1]
        names = [parts.constant(f"W{number}", self._weights.stored(exact))]
        if traits.get("no-bias") not in places:
            names.append(
                parts.constant(
                    f"b{number}", self._weights(outputs) * ("zero-bias" not in traits), self._dtype
                )
            )
        output = parts.node("linear", value, *names, name=f"h{number}")
        if fused:
            self._mark_as_fused(len(names), rank)
        return output

    def _mark_as_fused(self, count: int, rank: int) -> None:
        """The newest layer, whose last columns repeat its first, becomes the product of two."""
        parts = self._parts
        own = parts.constants[-count:]
        parts.nodes[-1] = replace(parts.nodes[-1], origin=Origin(rank, 2, digest_of(own)))
        if self._traits["already-fused"] == "fine-tuned":
            tuned = own[0].array.astype(np.float64) * 2 + self._weights.values(own[0].shape)
            parts.constants[-count] = own[0].of(own[0].name, self._weights.stored(tuned))
