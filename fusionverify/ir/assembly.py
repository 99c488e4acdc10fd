"""Putting a graph together node by node."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Constant, Graph, Input, Node
from fusionverify.ir.ops.elementwise import ACTIVATIONS
from fusionverify.ir.walk import fresh


class Assembly:
    """Each method returns the name of the new value, which is the wanted name unless that is taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.inputs: list[Input] = []
        self.constants: list[Constant] = []
        self.nodes: list[Node] = []
        self._taken = set(taken)

    def name(self, wanted: str) -> str:
        name = fresh(wanted, self._taken)
        self._taken.add(name)
        return name

    def input(self, name: str, shape: Sequence[int | str], dtype: str) -> str:
        self.inputs.append(Input(self.name(name), tuple(shape), dtype))
        return self.inputs[-1].name

    def constant(self, name: str, values: Any, dtype: str | None = None) -> str:
        array = np.asarray(values)
        self.constants.append(
            Constant.of(self.name(name), array.astype(numpy_type(dtype)) if dtype else array)
        )
        return self.constants[-1].name

    def node(self, op: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        plain = ((key, tuple(v) if isinstance(v, list) else v) for key, v in attrs.items() if v is not None)
        self.nodes.append(Node(op, inputs, self.name(name or op), tuple(sorted(plain))))
        return self.nodes[-1].output

    def several(self, count: int, op: str, *inputs: str, name: str | None = None, **attrs: Any) -> list[str]:
        """A node with this many outputs."""
        self.node(op, *inputs, name=name, **attrs)
        self.nodes[-1] = replace(self.nodes[-1], more=tuple(self.name(name or op) for _ in range(count - 1)))
        return list(self.nodes[-1].outputs)

    def activation(self, kind: str, x: str, shape: Sequence[int | str]) -> str:
        if kind == "dropout":
            return self.node("dropout", x, self.input("keep", shape, "bool"))
        if kind not in ("none", *ACTIVATIONS):
            raise UsageError(
                f"unknown activation {kind!r}: choose from none, dropout, {', '.join(ACTIVATIONS)}"
            )
        return x if kind == "none" else self.node(kind, x)

    def graph(self, *outputs: str) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.constants), tuple(self.nodes), outputs)


def chain_of(
    layers: Sequence[tuple[Array, Array | None]],
    activations: Sequence[str] = (),
    batch: Sequence[int | str] = (2,),
) -> Graph:
    """`y = x @ W + b` for each layer. `activations` has one name for all gaps, or one for each."""
    gaps = (
        list(activations) * (len(layers) - 1)
        if len(activations) == 1
        else list(activations) or ["none"] * (len(layers) - 1)
    )
    if len(gaps) != len(layers) - 1:
        raise UsageError(
            f"{len(layers)} layers have {len(layers) - 1} gaps, and {len(gaps)} activations are given"
        )
    parts = Assembly()
    value = parts.input("x", (*batch, layers[0][0].shape[0]), layers[0][0].dtype.name)
    for number, ((weight, bias), gap) in enumerate(zip(layers, [*gaps, "none"], strict=True), 1):
        names = [
            parts.constant(f"W{number}", weight),
            *([] if bias is None else [parts.constant(f"b{number}", bias)]),
        ]
        value = parts.node("linear", value, *names, name="y" if number == len(layers) else f"h{number}")
        value = parts.activation(gap, value, (*batch, weight.shape[1]))
    return parts.graph(value)
