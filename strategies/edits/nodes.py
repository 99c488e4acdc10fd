"""The edits of a graph's nodes: attributes, operands, operators and uses. None of them knows a pattern."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.adapters.protocol import Dialect
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Constant, Graph, Input, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.ops import OPERATORS, lookup
from fusionverify.ir.ops.schema import AttributeSchema, Schema
from fusionverify.ir.tensors import Shape, Tensors
from fusionverify.strategies.edits.edit import Edit
from fusionverify.strategies.edits.graphs import (
    INSERTED,
    VIEWS,
    added_to_result,
    after,
    assign,
    bypassed,
    find,
    inserted,
    labels,
    new_operand,
    repeated,
    returned,
    second_output,
    sibling,
    stacked,
    swap,
    unary,
    used_by,
    varied,
    viewed,
    with_attributes,
    with_operands,
)
from fusionverify.strategies.edits.repair import (
    first_fault,
    fixed_shape,
    is_setting,
    takes,
)
from fusionverify.strategies.edits.values import alternatives, kind_of

_NO_SCHEMA = Schema(1, (), False, {})


class NodeEdits:
    def __init__(self, graph: Graph, tool: Dialect) -> None:
        self._graph, self._tool, self._labels = graph, tool, labels(graph)
        self._types = typing_of(graph).types | first_fault(graph).types

    def __iter__(self) -> Iterator[Edit]:
        for edits in (self._attributes, self._operands, self._operators, self._uses):
            for node in self._graph.nodes:
                yield from edits(node, self._labels[node.output])
        yield from (*self._shared_attributes(), *self._of_later_opsets())
        for each in self._graph.inputs:
            yield from self._of_input(each)
        copies = {
            "the same weights": (True, False),
            "the same inputs": (False, True),
            "the same operands": (False, False),
        }
        yield Edit(
            "graph", "twice-on", "uses", {key: partial(repeated, None, *new) for key, new in copies.items()}
        )

    def _shape(self, name: str) -> Shape:
        return fixed_shape(self._types, name) if name in self._types else (2, 2, 2, 2)

    def _schema(self, node: Node) -> Schema:
        """Ours says best what an attribute means, and the compiler's knows those that ours leaves out."""
        known, theirs = lookup(node.op), self._tool.schema(node.op, self._graph)
        ours = known.schema if known and (known.schema.required or not theirs) else theirs or _NO_SCHEMA
        attributes = {name: kind_of(name, value) for name, value in node.attrs} | ours.attributes
        if theirs:
            attributes = {name: attributes.get(name, each) for name, each in theirs.attributes.items()}
            attributes |= {n: each for n, each in theirs.attributes.items() if n not in ours.attributes}
        return (theirs or ours)._replace(attributes=attributes)

    def _values(self, node: Node, name: str, schema: AttributeSchema) -> list[Any]:
        return alternatives(
            name, schema, dict(node.attrs).get(name), self._shape(node.inputs[0]) if node.inputs else ()
        )

    def _attributes(self, node: Node, label: str) -> Iterator[Edit]:
        for name, schema in self._schema(node).attributes.items():
            options: dict[object, Any] = {}
            twins = [
                key for key, value in node.attrs if isinstance(value, str) and (name, value) in node.attrs
            ]
            for value in self._values(node, name, schema):
                options["omitted" if value is None else str(value)] = partial(
                    with_attributes, [node.output], {name: value}
                )
                if twins[1:] and name == twins[0] and value:
                    options[f"{value}, and so {twins[1]}"] = partial(
                        with_attributes, [node.output], dict.fromkeys(twins, value)
                    )
            yield Edit(label, name, "attributes", options)

    def _of_later_opsets(self) -> Iterator[Edit]:
        """The attributes and operands that an operator has gained since, which an older pass may overlook."""
        graph, earlier = self._graph, self
        moves = self._tool.spellings(graph).get("opset", {})
        for opset in sorted(n for n in map(int, moves) if graph.opset and n > graph.opset):
            try:
                later = NodeEdits(moves[str(opset)](graph), self._tool)
            except Unsupported:
                continue
            for old, new in zip(earlier._graph.nodes, later._graph.nodes, strict=True):
                for edit in later._gained(new, earlier._schema(old)):
                    options = {
                        f"{key}, in opset {opset}": partial(after, moves[str(opset)], option)
                        for key, option in edit.options.items()
                    }
                    yield Edit(edit.site, edit.what, edit.category, options)
            earlier = later

    def _gained(self, node: Node, old: Schema) -> Iterator[Edit]:
        new, label = self._schema(node), self._labels[node.output]
        if new.attributes.keys() - old.attributes.keys():
            yield from (each for each in self._attributes(node, label) if each.what not in old.attributes)
        for k, name in enumerate(new.optional if node.inputs else (), new.required):
            if name not in (*old.optional, *old.attributes) and k >= max(len(node.inputs), old.required):
                yield self._added(node, label, k)

    def _shared_attributes(self) -> Iterator[Edit]:
        holders: dict[str, list[tuple[Node, AttributeSchema]]] = {}
        for node in self._graph.nodes:
            for name, schema in self._schema(node).attributes.items():
                holders.setdefault(name, []).append((node, schema))
        for name, ((node, schema), *others) in holders.items():
            sites = [node.output, *(other.output for other, _ in others)]
            values = self._values(node, name, schema) if others else ()
            options = {
                "omitted" if v is None else str(v): partial(with_attributes, sites, {name: v}) for v in values
            }
            yield Edit("all", name, "attributes", options)

    def _operands(self, node: Node, label: str) -> Iterator[Edit]:
        schema, change = self._schema(node), partial(partial, with_operands, node.output)
        given = [(k, name) for k, name in enumerate(node.inputs) if name]
        kinds = {name: self._types[name][:2] for _, name in given if name in self._types}
        swaps = {
            f"{a} and {b}": change(partial(swap, a, b))
            for (a, x), (b, y) in itertools.combinations(given, 2)
            if b == 1 or kinds.get(x) == kinds.get(y)
        }
        yield Edit(label, "swapped-operands", "operands", swaps)
        earlier = self._graph.nodes[: find(self._graph, node.output)[0]]
        visible = [*(each.name for each in self._graph.inputs), *(each.output for each in earlier)]
        for k, name in given:
            same = {
                f"operand {j}": other
                for j, other in given
                if other != name and (len(given) < 3 or kinds.get(other) == kinds.get(name))
            }
            same |= {
                f"the value of {self._labels.get(other, other)}": other
                for other in visible
                if other not in node.inputs
                and other in self._types
                and self._types[other][:2] == kinds.get(name)
            }
            if k >= schema.required:
                same["omitted"] = ""
            options = {text: change(partial(assign, k, other)) for text, other in same.items()}
            if name in self._labels and name in kinds:
                options["a constant"] = partial(
                    new_operand, node.output, k, varied(self._shape(name), kinds[name][1])
                )
            yield Edit(f"{label}[{k}]", "replaced-by", "operands", options)
            if (
                name not in self._graph.weights
                and sum(name in other.inputs for other in self._graph.nodes) > 1
            ):
                views = {text: partial(viewed, node.output, k, build) for text, build in VIEWS.items()}
                yield Edit(f"{label}[{k}]", "preceded-by", "operands", views)
        count = max(schema.required + len(schema.optional), len(node.inputs) + schema.variadic)
        for k in range(count):
            if not (k < len(node.inputs) and node.inputs[k]) and given and given[0][1] in kinds:
                yield self._added(node, label, k)

    def _added(self, node: Node, label: str, position: int) -> Edit:
        options: dict[object, Any] = dict(itertools.islice(self._additions(node, position), 6))
        return Edit(f"{label}[{position}]", "added", "operands", options)

    def _additions(self, node: Node, position: int) -> Iterator[tuple[str, Any]]:
        """Of all that might do as an optional operand, what the node takes."""
        first, result = self._shape(node.inputs[0]), self._shape(node.output)
        dtypes = dict.fromkeys(
            self._types[name].dtype for name in (node.output, *node.inputs) if name in self._types
        )
        shapes = dict.fromkeys([(), *((n,) for n in result), result, first, (*result[:1], 1)])
        tried = [varied(shape, dtype) for dtype in dtypes for shape in shapes if dtype != "int64"]
        for count in range(len(first), 0, -1):
            axes = np.arange(len(first))[-count:]
            tried += [
                axes[::-1],
                np.concatenate([axes[:-2], axes[:-3:-1]]),
                np.full(count, 2),
                np.full(count, -1),
            ]
        inputs = list(node.inputs)
        assign(position, "?", inputs)
        for values in tried:
            types = self._types | {"?": Tensors().literal(values, values.dtype.name)}
            taken = takes(self._graph, replace(node, inputs=tuple(inputs)), types)
            if taken or (taken is not None and not takes(self._graph, node, self._types)):
                is_list = is_setting(Constant.of("", values))
                text = str(values.tolist()) if is_list else f"{values.dtype.name}{list(values.shape)}"
                yield text, partial(new_operand, node.output, position, values)

    def _operators(self, node: Node, label: str) -> Iterator[Edit]:
        family = known.family if (known := lookup(node.op)) else ""
        siblings = sorted(
            (op.count("."), op)
            for op, each in OPERATORS.items()
            if family
            and each.family == family
            and op != node.op
            and ("." not in op or op.startswith(self._tool.dialects))
        )
        options = {
            op.partition("@")[0].rpartition(".")[2]: partial(sibling, node.output, op) for _, op in siblings
        }
        yield Edit(label, "operator", "operators", options)
        yield Edit(
            label,
            "applied",
            "operators",
            {"twice": partial(stacked, node.output), "never": partial(bypassed, node.output)},
        )
        yield Edit(
            label,
            "followed-by",
            "operators",
            {text: partial(inserted, node.output, build) for text, build in INSERTED.items()},
        )

    def _of_input(self, port: Input) -> Iterator[Edit]:
        label = re.sub(r"\W", "_", port.name)
        yield Edit(
            label,
            "followed-by",
            "operators",
            {text: partial(inserted, port.name, build) for text, build in INSERTED.items()},
        )
        yield Edit(label, "also", "uses", self._other_uses(port.name))

    def _other_uses(self, name: str) -> dict[object, Any]:
        dtype = self._types[name].dtype if name in self._types else ""
        op = "not" if dtype == "bool" else "abs" if dtype.startswith("u") else "negative"
        return {
            "returned": partial(returned, name),
            "used by a later node": partial(used_by, name, unary(op), False),
            "used by an earlier node": partial(used_by, name, unary(op), True),
            "added to the result": partial(added_to_result, name),
        }

    def _uses(self, node: Node, label: str) -> Iterator[Edit]:
        for k, name in enumerate(filter(None, node.outputs)):
            if any(name in other.inputs for other in self._graph.nodes) or k:
                yield Edit(label, f"output-{k}-also" if k else "also", "uses", self._other_uses(name))
        copies = {"the same weights": (True, False), "the same inputs": (False, True)}
        yield Edit(
            label,
            "twice-on",
            "uses",
            {key: partial(repeated, node.output, *new) for key, new in copies.items()},
        )
        if self._schema(node).outputs > len(node.outputs):
            yield Edit(label, "outputs", "uses", {"one more": partial(second_output, node.output)})
        for k, name in enumerate(node.inputs):
            if name in self._graph.weights:
                yield Edit(
                    f"{label}[{k}]",
                    "also",
                    "uses",
                    {"used by a later node": self._other_uses(name)["used by a later node"]},
                )
