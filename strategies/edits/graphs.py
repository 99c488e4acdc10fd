"""The edits of a graph's nodes: attributes, operands, operators and uses. None of them knows a pattern."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.adapters.protocol import Compiler
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Constant, Graph, Input, Node
from fusionverify.ir.ops import OPERATORS, lookup
from fusionverify.ir.ops.schema import AttributeSchema, Schema
from fusionverify.ir.tensors import Shape, Tensor, Tensors
from fusionverify.ir.walk import fresh
from fusionverify.strategies.edits.edit import Edit
from fusionverify.strategies.edits.repair import (
    Misfit,
    converted,
    first_fault,
    fixed_shape,
    is_setting,
    repaired,
    resized,
    takes,
    tensor_leaves,
    with_node,
    with_shapes,
)
from fusionverify.strategies.edits.values import alternatives, kind_of

_NO_SCHEMA = Schema(1, (), False, {})
Build = Callable[[Assembly, str, Tensor], str]


def labels(graph: Graph) -> dict[str, str]:
    """By its first output, what each node is called in a cause: its operator, numbered from the second on."""
    seen, found = Counter[str](), {}
    for node in graph.nodes:
        name = re.sub(r"\W", "", node.op.partition("@")[0].rpartition(".")[2])
        seen[name] += 1
        found[node.output] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return found


def find(graph: Graph, site: str) -> tuple[int, Node]:
    for at, node in enumerate(graph.nodes):
        if node.output == site:
            return at, node
    raise Misfit


def type_of(graph: Graph, name: str) -> Tensor:
    if (found := first_fault(graph).types.get(name) or graph.typing.types.get(name)) is None:
        raise Misfit
    return found


def varied(shape: Shape, dtype: str) -> Array:
    return converted(resized(np.array([1.5, 2, 0.5, 3, 0.25]), shape), dtype)


def _joined(graph: Graph, parts: Assembly, at: int, outputs: Sequence[str] = ()) -> Graph:
    return replace(
        graph,
        inputs=(*graph.inputs, *parts.inputs),
        constants=(*graph.constants, *parts.constants),
        nodes=(*graph.nodes[:at], *parts.nodes, *graph.nodes[at:]),
        outputs=(*graph.outputs, *outputs),
    )


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    return replace(node, inputs=tuple(names.get(name, name) for name in node.inputs))


def _rewired(graph: Graph, old: str, new: str) -> Graph:
    nodes = tuple(renamed(node, {old: new}) for node in graph.nodes)
    return replace(graph, nodes=nodes, outputs=tuple(new if name == old else name for name in graph.outputs))


def _relaid(graph: Graph, at: int, old: object, new: object) -> Iterator[Graph]:
    """Where a node does not fit its new layout, the graphs in which it does once an operand's axes have moved too."""
    if (
        isinstance(old, str)
        and isinstance(new, str)
        and sorted(old) == sorted(new)
        and first_fault(graph).at == at
    ):
        for name, shape in tensor_leaves(graph).items():
            if name in graph.nodes[at].inputs and len(shape) == len(set(old)) == len(old):
                moved = with_shapes(graph, {name: [shape[old.index(letter)] for letter in new]})
                if first_fault(moved).at > at:
                    yield moved


def _set(sites: Sequence[str], changes: Mapping[str, Any], graph: Graph) -> Graph:
    for site in sites:
        at, node = find(graph, site)
        graph = with_node(graph, at, node.with_attrs(**changes))
        for name, value in changes.items():
            graph = next(_relaid(graph, at, dict(node.attrs).get(name), value), graph)
    return repaired(graph, sites)


def _operands(site: str, change: Callable[[list[str]], object], graph: Graph) -> Graph:
    at, node = find(graph, site)
    change(inputs := list(node.inputs))
    while inputs and not inputs[-1]:
        inputs.pop()
    return repaired(with_node(graph, at, replace(node, inputs=tuple(inputs))))


def _assign(position: int, name: str, inputs: list[str]) -> None:
    inputs += [""] * (position + 1 - len(inputs))
    inputs[position] = name


def _swap(a: int, b: int, inputs: list[str]) -> None:
    inputs[a], inputs[b] = inputs[b], inputs[a]


def _new_operand(site: str, position: int, values: Array, graph: Graph) -> Graph:
    constant = Constant.of(fresh("added", graph.names()), values)
    with_it = replace(graph, constants=(*graph.constants, constant))
    return _operands(site, partial(_assign, position, constant.name), with_it)


def _sibling(site: str, op: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    kept = tuple(item for item in node.attrs if item[0] in OPERATORS[op].schema.attributes)
    return repaired(with_node(graph, at, replace(node, op=op, attrs=kept, body=None, types=())))


def _through(dtype: str) -> Build:
    return lambda parts, x, kind: parts.node("cast", parts.node("cast", x, dtype=dtype), dtype=kind.dtype)


def _with_number(op: str, value: float) -> Build:
    return lambda parts, x, kind: parts.node(op, x, parts.constant("number", value, kind.dtype))


def _swapped(parts: Assembly, x: str, kind: Tensor) -> str:
    if kind.rank < 2:
        raise Misfit
    return parts.node("transpose", x, axes=[*range(kind.rank - 2), kind.rank - 1, kind.rank - 2])


def _unary(op: str) -> Build:
    return lambda parts, x, kind: parts.node(op, x)


_VIEWS: dict[str, Build] = {
    "a full slice": lambda parts, x, kind: parts.node(
        "slice", x, axis=0, start=0, stop=(*fixed_shape({x: kind}, x), 1)[0]
    ),
    "a reshape": lambda parts, x, kind: parts.node("reshape", x, shape=fixed_shape({x: kind}, x)),
    "an identity": _unary("identity"),
}
_INSERTED: dict[str, Build] = {
    "a negation": _unary("negative"),
    "a transpose": _swapped,
    "a Relu": _unary("relu"),
    **_VIEWS,
    "a cast to float16 and back": _through("float16"),
    "a cast to int32 and back": _through("int32"),
    "a factor of 2": _with_number("mul", 2),
    "an addend of 1": _with_number("add", 1),
}


def _insert(name: str, build: Build, graph: Graph) -> Graph:
    """Whatever used the value now uses what `build` makes of it."""
    parts = Assembly(graph.names())
    result = build(parts, name, type_of(graph, name))
    at = next((k + 1 for k, node in enumerate(graph.nodes) if name in node.outputs), 0)
    return repaired(_joined(_rewired(graph, name, result), parts, at))


def _viewed(site: str, position: int, build: Build, graph: Graph) -> Graph:
    """Only this use of a value goes through a view, which may share its memory."""
    (at, node), parts = find(graph, site), Assembly(graph.names())
    view = build(parts, node.inputs[position], type_of(graph, node.inputs[position]))
    return _operands(site, partial(_assign, position, view), _joined(graph, parts, at))


def _copy(parts: Assembly, node: Node, names: Mapping[str, str]) -> Node:
    first, *more = (name and parts.name(name) for name in node.outputs)
    parts.nodes.append(replace(renamed(node, names), output=first, more=tuple(more), label=""))
    return parts.nodes[-1]


def _stacked(site: str, graph: Graph) -> Graph:
    node = find(graph, site)[1]
    data = next((name for name in node.inputs if name not in graph.weights), "")
    return _insert(site, lambda parts, x, kind: _copy(parts, node, {data: x}).output, graph)


def _bypassed(site: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    if node.more or not node.inputs:
        raise Misfit
    return repaired(_rewired(with_node(graph, at), site, node.inputs[0]))


def _returned(name: str, graph: Graph) -> Graph:
    if name in graph.outputs or name not in graph.names():
        raise Misfit
    return replace(graph, outputs=(*graph.outputs, name))


def _used(name: str, build: Build, early: bool, graph: Graph) -> Graph:
    parts = Assembly(graph.names())
    if name not in graph.names():
        raise Misfit
    result = build(parts, name, Tensor((), ""))
    at = next((k + 1 for k, node in enumerate(graph.nodes) if name in node.outputs), 0)
    return _joined(graph, parts, at if early else len(graph.nodes), [result])


def _added_to_result(name: str, graph: Graph) -> Graph:
    parts = Assembly(graph.names())
    total = parts.node("add", graph.outputs[0], name)
    joined = replace(_joined(graph, parts, len(graph.nodes)), outputs=(total, *graph.outputs[1:]))
    return repaired(joined, graph.names())


def _second_output(site: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    name = fresh("more", graph.names())
    return _returned(name, with_node(graph, at, replace(node, more=(*node.more, name), types=())))


def _again(site: str | None, new_inputs: bool, new_weights: bool, graph: Graph) -> Graph:
    """A second copy of one node, or of all, whose results are returned too."""
    nodes, parts, names = graph.nodes if site is None else [find(graph, site)[1]], Assembly(graph.names()), {}
    made = {name for node in nodes for name in node.outputs}
    constants = {each.name: each for each in graph.constants}
    for name in dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in made):
        if name not in constants and new_inputs:
            kind = type_of(graph, name)
            names[name] = parts.input(name, fixed_shape({name: kind}, name), kind.dtype)
        elif name in constants and new_weights and constants[name].dtype in FLOATS:
            names[name] = parts.constant(name, np.flip(constants[name].array) * 2, constants[name].dtype)
    for node in nodes:
        names.update(zip(node.outputs, _copy(parts, node, names).outputs, strict=True))
    results = graph.outputs if site is None else [site]
    return _joined(graph, parts, len(graph.nodes), [names[name] for name in results if name in made])


def _after(first: Callable[[Graph], Graph], then: Callable[[Graph], Graph], graph: Graph) -> Graph:
    return then(first(graph))


class NodeEdits:
    def __init__(self, graph: Graph, tool: Compiler) -> None:
        self._graph, self._tool, self._labels = graph, tool, labels(graph)
        self._types = graph.typing.types | first_fault(graph).types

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
            "graph", "twice-on", "uses", {key: partial(_again, None, *new) for key, new in copies.items()}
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
                    _set, [node.output], {name: value}
                )
                if twins[1:] and name == twins[0] and value:
                    options[f"{value}, and so {twins[1]}"] = partial(
                        _set, [node.output], dict.fromkeys(twins, value)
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
                        f"{key}, in opset {opset}": partial(_after, moves[str(opset)], option)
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
            options = {"omitted" if v is None else str(v): partial(_set, sites, {name: v}) for v in values}
            yield Edit("all", name, "attributes", options)

    def _operands(self, node: Node, label: str) -> Iterator[Edit]:
        schema, change = self._schema(node), partial(partial, _operands, node.output)
        given = [(k, name) for k, name in enumerate(node.inputs) if name]
        kinds = {name: self._types[name][:2] for _, name in given if name in self._types}
        swaps = {
            f"{a} and {b}": change(partial(_swap, a, b))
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
            options = {text: change(partial(_assign, k, other)) for text, other in same.items()}
            if name in self._labels and name in kinds:
                options["a constant"] = partial(
                    _new_operand, node.output, k, varied(self._shape(name), kinds[name][1])
                )
            yield Edit(f"{label}[{k}]", "replaced-by", "operands", options)
            if (
                name not in self._graph.weights
                and sum(name in other.inputs for other in self._graph.nodes) > 1
            ):
                views = {text: partial(_viewed, node.output, k, build) for text, build in _VIEWS.items()}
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
        _assign(position, "?", inputs)
        for values in tried:
            types = self._types | {"?": Tensors().literal(values, values.dtype.name)}
            taken = takes(self._graph, replace(node, inputs=tuple(inputs)), types)
            if taken or (taken is not None and not takes(self._graph, node, self._types)):
                is_list = is_setting(Constant.of("", values))
                text = str(values.tolist()) if is_list else f"{values.dtype.name}{list(values.shape)}"
                yield text, partial(_new_operand, node.output, position, values)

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
            op.partition("@")[0].rpartition(".")[2]: partial(_sibling, node.output, op) for _, op in siblings
        }
        yield Edit(label, "operator", "operators", options)
        yield Edit(
            label,
            "applied",
            "operators",
            {"twice": partial(_stacked, node.output), "never": partial(_bypassed, node.output)},
        )
        yield Edit(
            label,
            "followed-by",
            "operators",
            {text: partial(_insert, node.output, build) for text, build in _INSERTED.items()},
        )

    def _of_input(self, port: Input) -> Iterator[Edit]:
        label = re.sub(r"\W", "_", port.name)
        yield Edit(
            label,
            "followed-by",
            "operators",
            {text: partial(_insert, port.name, build) for text, build in _INSERTED.items()},
        )
        yield Edit(label, "also", "uses", self._other_uses(port.name))

    def _other_uses(self, name: str) -> dict[object, Any]:
        dtype = self._types[name].dtype if name in self._types else ""
        op = "not" if dtype == "bool" else "abs" if dtype.startswith("u") else "negative"
        return {
            "returned": partial(_returned, name),
            "used by a later node": partial(_used, name, _unary(op), False),
            "used by an earlier node": partial(_used, name, _unary(op), True),
            "added to the result": partial(_added_to_result, name),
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
            {key: partial(_again, node.output, *new) for key, new in copies.items()},
        )
        if self._schema(node).outputs > len(node.outputs):
            yield Edit(label, "outputs", "uses", {"one more": partial(_second_output, node.output)})
        for k, name in enumerate(node.inputs):
            if name in self._graph.weights:
                yield Edit(
                    f"{label}[{k}]",
                    "also",
                    "uses",
                    {"used by a later node": self._other_uses(name)["used by a later node"]},
                )
