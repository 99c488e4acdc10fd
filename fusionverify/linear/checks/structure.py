"""The checks' own view of a graph: which values depend on the input, and what the map does to rows."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.inference import types_of
from fusionverify.ir.tensors import Engine, Tensor
from fusionverify.ir.walk import fresh
from fusionverify.semantics.graphs import evaluate

_MOST_CUTS = 20_000


class Structure:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = graph.with_nodes(graph.nodes)
        self.types, self.input = types_of(graph), graph.inputs[0].name
        self.sources: dict[str, list[str]] = {self.input: []}
        self.steps: list[Node] = []
        self.bent: set[str] = set()
        for node in graph.nodes:
            if operands := [name for name in node.inputs if name in self.sources]:
                self.sources[node.output] = operands
                self.steps.append(node)
                if self.bent.intersection(operands) or not _keeps_sums(node, operands):
                    self.bent.add(node.output)
        self.n, self.m = self.width([self.input]), self.width(graph.outputs)
        self.widest = max(self.width([name]) for name in self.sources)
        masks = {node.inputs[1] for node in self.steps if node.op == "dropout"}
        used = {name for node in graph.nodes for name in node.inputs} - masks
        self.leaves = [each.name for each in graph.constants if each.name in used]
        self.has_weights = not any(each.name in used for each in graph.inputs[1:])
        self.leaves += [each.name for each in graph.inputs[1:] if each.name in used]
        self.ranks: dict[Any, int] = {}
        self.tolerance: float | None = None

    @property
    def affine(self) -> bool:
        return not self.bent

    def width(self, values: Collection[str]) -> int:
        return sum(self.types[name].shape[-1] for name in values)

    @property
    def has_free_weights(self) -> bool:
        """No matrix is shared or computed."""
        matrices = [node.inputs[1] for node in self.steps if node.op == "linear"]
        return len(set(matrices)) == len(matrices) and set(matrices) <= set(self.leaves)

    @cached_property
    def chain_widths(self) -> list[int] | None:
        """The widths, if the graph is nothing but one layer after another, each with weights of its own."""
        values = list(self.sources)
        follows = all(
            node.op == "linear" and self.sources[node.output] == [source] == [node.inputs[0]]
            for node, source in zip(self.steps, values, strict=False)
        )
        is_chain = follows and self.has_free_weights and self.graph.outputs == (values[-1],)
        return [self.width([name]) for name in values] if is_chain and self.steps else None

    def determines(self, given: Collection[str], values: Collection[str]) -> bool:
        """Whether every path from the input to these values passes through one that is given."""
        stack, seen = list(values), set(given)
        while stack:
            if (name := stack.pop()) not in seen:
                if name == self.input:
                    return False
                seen.add(name)
                stack += self.sources[name]
        return True

    @cached_property
    def cut(self) -> tuple[str, ...]:
        """The narrowest separating set that trying small sets finds, early ones first."""
        names = list(self.sources)
        sets = itertools.chain.from_iterable(itertools.combinations(names, size) for size in range(1, 5))
        best: tuple[str, ...] = (self.input,)
        size = self.n
        for values in itertools.islice(sets, _MOST_CUTS):
            if self.width(values) < size and self.determines(values, self.graph.outputs):
                best, size = values, self.width(values)
        return best

    def unfused(self) -> Graph:
        """Each fused layer as two, through its rank bound. Their weights are inputs: any value may stand there."""
        origins, taken = self.graph.origins(), self.graph.names()
        nodes, inputs = [], list(self.graph.inputs)
        for node in self.graph.nodes:
            if node.output not in origins or node.op != "linear":
                nodes.append(node)
                continue
            (rows, columns), dtype = self.types[node.inputs[1]][:2]
            rank = min(origins[node.output].structural_rank_upper_bound, rows, columns)
            left, right, middle = (
                fresh(f"{node.output}_{part}", taken) for part in ("left", "right", "middle")
            )
            inputs += [Input(left, (rows, rank), dtype), Input(right, (rank, columns), dtype)]
            nodes += [
                Node("linear", (node.inputs[0], left), middle),
                Node("linear", (middle, right, *node.inputs[2:]), node.output),
            ]
        return replace(self.graph, inputs=tuple(inputs)).with_nodes(nodes)

    def at(
        self,
        engine: Engine,
        rows: Array,
        weights: Mapping[str, Any] | None = None,
        values: Sequence[str] = (),
    ) -> Array:
        """The outputs, or these values, side by side for each row. Rows and weights are the engine's own data."""
        return self._run(engine, {self.input: rows}, weights, tuple(values or self.graph.outputs))

    def from_cut(self, engine: Engine, rows: Array, weights: Mapping[str, Any]) -> Array:
        """The outputs when the values of the cut, side by side, are set to these plain numbers."""
        edges = np.cumsum([self.width([name]) for name in self.cut])[:-1]
        parts = {
            self.input: np.zeros((len(rows), self.n)),
            **dict(zip(self.cut, np.split(rows, edges, 1), strict=True)),
        }
        return self._run(
            engine,
            {k: engine.literal(v, self.types[k].dtype) for k, v in parts.items()},
            weights,
            self.graph.outputs,
        )

    def _run(
        self,
        engine: Engine,
        rows: Mapping[str, Array],
        weights: Mapping[str, Any] | None,
        wanted: tuple[str, ...],
    ) -> Array:
        nodes = (_on_last_axis(node) if node.output in self.sources else node for node in self.graph.nodes)
        given = {name: self.types[name]._replace(data=data) for name, data in (weights or {}).items()}
        given |= {name: Tensor(data.shape, self.types[name].dtype, data) for name, data in rows.items()}
        found = evaluate(replace(self.graph, outputs=wanted).with_nodes(nodes), engine, given, wanted)
        return np.concatenate([found[name].data.reshape(len(rows[self.input]), -1) for name in wanted], 1)

    def change(
        self,
        engine: Engine,
        rows: Array,
        weights: Mapping[str, Any] | None = None,
        values: Sequence[str] = (),
    ) -> Array:
        """f(row) − f(0) for each row of plain numbers, which is `row @ W` for an affine map."""
        found = self.at(
            engine, engine.literal(np.vstack([rows, np.zeros(self.n)]), "float64"), weights, values
        )
        return np.asarray(found[:-1] - found[-1])


def _keeps_sums(node: Node, operands: Sequence[str]) -> bool:
    if node.op in ("linear", "mul"):
        return len(operands) == 1 and (node.op == "mul" or operands[0] == node.inputs[0])
    return node.op in ("add", "sub", "negative", "identity", "cast", "concat", "slice")


def _on_last_axis(node: Node) -> Node:
    return replace(node, attrs=tuple((key, -1 if key == "axis" else value) for key, value in node.attrs))
