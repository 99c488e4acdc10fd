"""Making a graph well typed again after an edit, by trying other shapes and types for what feeds the broken node."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Constant, Graph, Node
from fusionverify.ir.inference import apply_node, tensor_of
from fusionverify.ir.tensors import Shape, Tensor, Tensors

_MOST_STEPS, _MOST_TRIES, _LARGEST = 10, 120, 2**17
Types = dict[str, Tensor]
Size = TypeVar("Size", bound=int | str)


class InapplicableEdit(Exception):
    """The edit has no valid result on this program."""


class Fault(NamedTuple):
    """The position of the first node that does not take its operands, and the types up to it."""

    at: int
    types: Types


def takes(graph: Graph, node: Node, types: Mapping[str, Tensor]) -> Sequence[Tensor | None] | None:
    """The types of the results, as far as we know them. None if the operands do not fit."""
    if any(name not in types for name in node.inputs if name):
        return ()
    try:
        return apply_node(Tensors(), node, [types.get(name) for name in node.inputs], graph.opset)
    except Unsupported:
        return ()
    except Malformed:
        return () if node.body else None  # A body is the compiler's definition for the old shapes.


def first_fault(graph: Graph) -> Fault:
    types = {each.name: tensor_of(each) for each in graph.inputs if each.shape != ANY_RANK}
    types |= {each.name: Tensors().literal(each.array, each.dtype) for each in graph.constants}
    for at, node in enumerate(graph.nodes):
        if (results := takes(graph, node, types)) is None:
            return Fault(at, types)
        types |= {name: each for name, each in zip(node.outputs, results, strict=False) if each}
    return Fault(len(graph.nodes), types)


def fixed_shape(types: Mapping[str, Tensor], name: str) -> Shape:
    """An open size counts as 1."""
    if name not in types:
        raise InapplicableEdit
    return tuple(size if isinstance(size, int) else 1 for size in types[name].shape)


def is_setting(constant: Constant) -> bool:
    """Whether it is likely to hold sizes, axes or indices."""
    return constant.dtype == "int64" and constant.size <= 10 and len(constant.shape) < 2


def resized(values: Array, shape: Shape) -> Array:
    """The same values, and so the same signs, in no repeating order."""
    flat = np.resize(values if values.size else np.ones(1, values.dtype), math.prod(shape))
    return (np.random.default_rng(0).permutation(flat) if flat.size > values.size else flat).reshape(shape)


def with_constants(graph: Graph, values: Mapping[str, Array]) -> Graph:
    def changed(constants: Sequence[Constant]) -> tuple[Constant, ...]:
        return tuple(Constant.of(c.name, values[c.name]) if c.name in values else c for c in constants)

    return replace(graph, constants=changed(graph.constants), defaults=changed(graph.defaults))


def with_shapes(graph: Graph, shapes: Mapping[str, Sequence[int | str]]) -> Graph:
    """New shapes for inputs and constants."""
    fixed = {name: tuple(n if isinstance(n, int) else 1 for n in shape) for name, shape in shapes.items()}
    if any(min(shape, default=1) < 1 or math.prod(shape) > _LARGEST for shape in fixed.values()):
        raise InapplicableEdit
    stored = (each for each in (*graph.constants, *graph.defaults) if each.name in shapes)
    graph = with_constants(graph, {each.name: resized(each.array, fixed[each.name]) for each in stored})
    inputs = (replace(each, shape=tuple(shapes.get(each.name, each.shape))) for each in graph.inputs)
    return replace(graph, inputs=tuple(inputs))


def converted(values: Array, dtype: str) -> Array:
    """In an integer type a fraction does not become 0, which would end most patterns."""
    wide = widest(values).astype(np.float64)
    if dtype in FLOATS:
        wide = np.where(np.isinf(wide), wide, np.clip(wide, -FLOATS[dtype].largest, FLOATS[dtype].largest))
    elif dtype != "bool":
        wide = np.clip(np.sign(wide) * np.ceil(np.abs(np.nan_to_num(wide))), -127, 127)
    return np.asarray(np.abs(wide) if dtype.startswith("u") else wide).astype(numpy_type(dtype))


def with_type(graph: Graph, names: Collection[str], dtype: str) -> Graph:
    stored = (each for each in (*graph.constants, *graph.defaults) if each.name in names)
    graph = with_constants(graph, {each.name: converted(each.array, dtype) for each in stored})
    inputs = (replace(each, dtype=dtype) if each.name in names else each for each in graph.inputs)
    return replace(graph, inputs=tuple(inputs))


def with_node(graph: Graph, at: int, *nodes: Node) -> Graph:
    return replace(graph, nodes=(*graph.nodes[:at], *nodes, *graph.nodes[at + 1 :]))


def tensor_leaves(graph: Graph) -> dict[str, tuple[int | str, ...]]:
    """The shapes of the constants that hold data, and then of the inputs."""
    shapes: dict[str, tuple[int | str, ...]] = {c.name: c.shape for c in graph.constants if not is_setting(c)}
    return shapes | {each.name: each.shape for each in graph.inputs if each.shape != ANY_RANK}


def feeding(graph: Graph, names: Collection[str]) -> set[str]:
    found = set(names)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def repaired(graph: Graph, pinned: Collection[str] = (), deeply: bool = True) -> Graph:
    """What is `pinned` is what the edit was about, and stays as it is. Raises `InapplicableEdit`."""
    for _ in range(_MOST_STEPS):
        fault = first_fault(graph)
        if fault.at == len(graph.nodes):
            return graph
        mending = _Repair(graph, fault, pinned)
        found = next(itertools.chain(mending.nearby(), mending.further_up() if deeply else ()), None)
        if found is None:
            break
        graph = found
    raise InapplicableEdit


def with_size(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _wider(shape: Sequence[Size]) -> tuple[Size, ...]:
    """With room for a larger window."""
    return (*shape[:2], *(size * 2 if isinstance(size, int) else size for size in shape[2:]))  # type: ignore[arg-type]


class _Repair:
    def __init__(self, graph: Graph, fault: Fault, pinned: Collection[str]) -> None:
        self._graph, self._fault, self._pinned = graph, fault, pinned
        self._node = node = graph.nodes[fault.at]
        self._leaves = {name: shape for name, shape in tensor_leaves(graph).items() if name not in pinned}
        self._own = {name: fixed_shape(fault.types, name) for name in self._leaves if name in node.inputs}
        self._shapes = [fixed_shape(fault.types, name) for name in node.inputs if name]
        self._sizes = list(dict.fromkeys(size for shape in self._shapes for size in shape))
        self._factors = [value for _, value in node.attrs if type(value) is int and 1 < value <= 16]

    def nearby(self) -> Iterator[Graph]:
        """The graphs that get past the fault by a change to the node's own operands."""
        graph, node, (at, types) = self._graph, self._node, self._fault
        for dtype in dict.fromkeys(types[name].dtype for name in node.inputs if name):
            others = [name for name in self._own if types[name].dtype != dtype]
            for names in [[name] for name in others] + [others] * (len(others) > 1):
                if first_fault(changed := with_type(graph, names, dtype)).at > at:
                    yield changed
        yield from (changed for changed in self._settings() if first_fault(changed).at > at)
        for shapes in itertools.islice(self._reshapings(), _MOST_TRIES):
            trial = {name: Tensor(shape, types[name].dtype) for name, shape in shapes.items()}
            if (
                takes(graph, node, types | trial)
                and first_fault(changed := with_shapes(graph, shapes)).at > at
            ):
                yield changed

    def _reshapings(self) -> Iterator[dict[str, Shape]]:
        weights = {name: shape for name, shape in self._own.items() if name in self._graph.weights}
        for name, shape in weights.items():
            for _, value in self._node.attrs:
                if (
                    isinstance(value, tuple)
                    and len(value) < len(shape)
                    and all(type(n) is int and n > 0 for n in value)
                ):
                    yield {name: (*shape[: -len(value) or None], *map(int, value))}
        yield from self._one_size(weights)
        for name, shape in self._own.items():
            orders = dict.fromkeys(itertools.permutations(shape)) if len(shape) < 5 else ()
            yield from (
                {name: order} for order in itertools.islice(orders, 1, None) if self._has_layout(order)
            )
        for factor in self._factors:  # Such as a number of groups, which several sizes must be multiples of.
            wider = {
                n: tuple(size * factor if k < 2 else size for k, size in enumerate(s))
                for n, s in weights.items()
            }
            if self._node.inputs[0] in self._own:
                name, shape = self._node.inputs[0], self._own[self._node.inputs[0]]
                wider[name] = tuple(size * factor if k == 1 else size for k, size in enumerate(shape))
            for name in weights:
                for axis, size in enumerate(weights[name][:2]):
                    yield wider | {name: with_size(wider[name], axis, size)}
        yield from ({name: _wider(shape)} for name, shape in self._own.items() if name not in weights)
        yield from self._one_size({n: shape for n, shape in self._own.items() if n not in weights})

    def _has_layout(self, order: Shape) -> bool:
        return len(order) < 3 or any(
            isinstance(value, str) and value.isupper() for _, value in self._node.attrs
        )

    def _one_size(self, shapes: Mapping[str, Shape]) -> Iterator[dict[str, Shape]]:
        """One size changes, in one place or wherever it stands."""
        scaled = (m for n in self._sizes for k in self._factors for m in (n // k, n * k) if m)
        sizes = sorted(dict.fromkeys([*self._sizes, *scaled]), key=lambda size: size == 1)
        for old in dict.fromkeys(size for shape in shapes.values() for size in shape):
            holders = {name: shape for name, shape in shapes.items() if old in shape}
            for new in (size for size in sizes if size != old):
                for name, shape in holders.items():
                    for axis in (k for k, size in enumerate(shape) if size == old):
                        yield {name: with_size(shape, axis, new)}
                if sum(shape.count(old) for shape in holders.values()) > 1:
                    yield {n: tuple(new if size == old else size for size in s) for n, s in holders.items()}

    def _settings(self) -> Iterator[Graph]:
        """A target shape, as an attribute or a constant, with one entry changed."""
        graph, node, total = self._graph, self._node, math.prod(self._shapes[0]) if self._shapes else 0

        def variants(sizes: Sequence[int]) -> Iterator[tuple[int | str, ...]]:
            for axis in range(len(sizes)):
                rest = math.prod(with_size(sizes, axis, 1))
                if rest > 0 and total % rest == 0:
                    yield with_size(sizes, axis, total // rest)
            yield from (with_size(sizes, axis, -1) for axis in range(len(sizes)))
            yield from (
                with_size(sizes, -k % len(sizes), n)
                for k, n in zip(range(1, len(sizes) + 1), self._shapes[0][::-1], strict=False)
            )

        shape: Any = dict(node.attrs).get("shape")
        if (
            isinstance(shape, tuple)
            and node.output not in self._pinned
            and all(type(n) is int for n in shape)
        ):
            yield from (
                with_node(graph, self._fault.at, node.with_attrs(shape=new)) for new in variants(shape)
            )
        for each in graph.constants:
            if (
                each.name in node.inputs[1:2]
                and each.shape
                and is_setting(each)
                and each.name not in self._pinned
            ):
                yield from (
                    with_constants(graph, {each.name: np.array(new)}) for new in variants(each.array.tolist())
                )

    def further_up(self) -> Iterator[Graph]:
        """An earlier input or weight grows or shrinks by as much as two operands of the node differ."""
        graph, above = self._graph, feeding(self._graph, self._node.inputs)
        steps = dict.fromkeys(
            step
            for a, b in itertools.permutations(self._shapes, 2)
            for step in (
                *(m - n for m, n in zip(a[::-1], b[::-1], strict=False) if 1 not in (m, n)),
                *(a[-1] - n for n in b[-2:-1] if a),
            )
            if step
        )
        tries = (
            (name, with_size(shape, axis, size + step))
            for name, shape in reversed(self._leaves.items())
            if name in above and name not in self._own
            for step in steps
            for axis, size in reversed(list(enumerate(shape)))
            if isinstance(size, int) and size + step > 0
        )
        wider = [
            (each.name, _wider(each.shape))
            for each in graph.inputs
            if each.name in above & self._leaves.keys()
        ]
        for name, shape in (*itertools.islice(tries, 16), *wider):
            if first_fault(changed := with_shapes(graph, {name: shape})).at > self._fault.at:
                yield changed
