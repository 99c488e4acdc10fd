"""Saying our operators in those that a compiler has."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import apply_node, typing_of
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.tensors import Tensor, Tensors

Spelling: TypeAlias = Callable[..., str | None]
"""Takes a `Speller`, the names of the inputs, and the attributes. Gives the name of the result, or None to pass."""


class Speller:
    def __init__(self, graph: Graph, spellings: Mapping[str, Spelling], taken: Iterable[str] = ()) -> None:
        self._graph, self._spellings, self.opset = graph, spellings, graph.opset
        self.parts = Assembly({*graph.names(), *taken})
        self._made: dict[str, Callable[[], Maybe]] = {}
        self._near = ""

    def type(self, name: str) -> Tensor:
        found = self._made[name]() if name in self._made else typing_of(self._graph).types.get(name)
        if found is None:
            raise Unsupported(f"the type of {name}")
        return found

    def const(self, values: Any, dtype: str = "int64") -> str:
        name = self.parts.constant(f"{self._near}_constant", values, dtype)
        array = self.parts.constants[-1].array
        self._made[name] = lambda: Tensors().literal(array, dtype)
        return name

    def like(self, value: float, other: str) -> str:
        return self.const(value, self.type(other).dtype)

    def __call__(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node, which is spelt in turn."""
        name = self.parts.node(op, *inputs, name=f"{self._near}_{op.rpartition('.')[2].lower()}", **attrs)
        node = self.parts.nodes.pop()
        self._made[name] = lambda: apply_node(
            Tensors(), node, [self.type(n) if n else None for n in inputs], self.opset
        )[0]
        self.add(node)
        return name

    def add(self, node: Node) -> None:
        self._near, count = node.output, len(self.parts.nodes)
        spelling = self._spellings.get(node.op)
        result = spelling and spelling(self, *node.inputs, **dict(node.attrs))
        if not result:
            self.parts.nodes.append(node)
        elif len(self.parts.nodes) > count and self.parts.nodes[-1].output == result:
            self.parts.nodes[-1] = replace(self.parts.nodes[-1], output=node.output, label=node.label)
        else:
            self.parts.nodes.append(Node("identity", (result,), node.output))


def spelt(graph: Graph, spellings: Mapping[str, Spelling]) -> Graph:
    if not any(node.op in spellings for node in graph.nodes):
        return graph
    speller = Speller(graph, spellings)
    for node in graph.nodes:
        speller.add(node)
    return replace(
        graph, nodes=tuple(speller.parts.nodes), constants=(*graph.constants, *speller.parts.constants)
    )


def _linear(s: Speller, x: str, weight: str, bias: str = "") -> str:
    product = s("matmul", x, weight)
    return s("add", product, bias) if bias else product


def _clip(s: Speller, x: str, low: str = "", high: str = "") -> str:
    x = s("max", x, low) if low else x
    return s("min", x, high) if high else x


def _in_pairs(op: str) -> Spelling:
    return lambda s, *args: (
        None if len(args) == 2 else s(op, s(op, *args[:-1]), args[-1]) if args[2:] else args[0]
    )


def _floordiv(s: Speller, a: str, b: str) -> str:
    return s("div", s("sub", a, s("floormod", a, b)), b)


def _silu(s: Speller, x: str, alpha: float = 1.0) -> str:
    return s("mul", x, s("sigmoid", x if alpha == 1 else s("mul", x, s.like(alpha, x))))


def take_in_range(s: Speller, x: str, indices: str, axis: int, mode: str) -> str:
    """The indices of a `take` in this mode, as those of a plain one."""
    size = s.const(s.type(x).shape[axis].__index__())
    indices = indices if s.type(indices).dtype == "int64" else s("cast", indices, dtype="int64")
    if mode == "clip":
        return s("min", s("max", indices, s.const(0)), s("sub", size, s.const(1)))
    if mode == "wrap":
        return s("floormod", indices, size)
    return s("select", s("lt", indices, s.const(0)), s("add", indices, size), indices)


_IN_OTHERS: dict[str, Spelling] = {
    **{op: _in_pairs(op) for op in ("add", "min", "max")},
    "linear": _linear,
    "clip": _clip,
    "silu": _silu,
    "floordiv": _floordiv,
    "dropout": lambda s, x, keep, rate=0.5: s(
        "select", keep, s("mul", x, s.like(1 / (1 - rate), x)), s.like(0, x)
    ),
    "ne": lambda s, a, b: s("not", s("eq", a, b)),
    "exp2": lambda s, x: s("exp", s("mul", x, s.like(math.log(2), x))),
    "log2": lambda s, x: s("div", s("log", x), s.like(math.log(2), x)),
    "log1p": lambda s, x: s("log", s("add", x, s.like(1, x))),
    "rsqrt": lambda s, x: s("div", s.like(1, x), s("sqrt", x)),
    "trunc": lambda s, x: s("select", s("lt", x, s.like(0, x)), s("ceil", x), s("floor", x)),
}


def in_others(names: Collection[str]) -> dict[str, Spelling]:
    """For a compiler that lacks these operators: each in terms of others of ours."""
    return {name: _IN_OTHERS[name] for name in names}
