"""The edits of a graph's inputs and constants: sizes, types and values."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, widest
from fusionverify.ir.graph import ANY_RANK, Constant, Graph, Input, Node
from fusionverify.ir.tensors import Shape, Tensor
from fusionverify.ir.walk import fresh
from fusionverify.strategies.edits.edit import Edit
from fusionverify.strategies.edits.graphs import labels, renamed, type_of, varied
from fusionverify.strategies.edits.repair import (
    InapplicableEdit,
    feeding,
    first_fault,
    fixed_shape,
    is_setting,
    repaired,
    takes,
    tensor_leaves,
    with_constants,
    with_shapes,
    with_size,
    with_type,
)
from fusionverify.strategies.edits.values import TYPES, settings

PAST_A_TILE = 17


def _shape_of(graph: Graph, name: str) -> tuple[int | str, ...]:
    if (shape := tensor_leaves(graph).get(name)) is None:
        raise InapplicableEdit
    return shape


def _one_size(name: str, axis: int, size: int | str, graph: Graph) -> Graph:
    if axis >= len(shape := _shape_of(graph, name)):
        raise InapplicableEdit
    return repaired(with_shapes(graph, {name: with_size(shape, axis, size)}), [name])


def with_sizes(sizes: Mapping[int, int], graph: Graph) -> Graph:
    """These sizes change wherever they stand, in target shapes too."""

    def changed(shape: Any) -> Any:
        return tuple(sizes.get(size, size) for size in shape)

    lists = {
        c.name: np.array(changed(c.array.tolist()))
        for c in graph.constants
        if is_setting(c) and c.shape and c.size
    }
    nodes = tuple(
        n.with_attrs(shape=changed(s)) if (s := dict(n.attrs).get("shape")) else n for n in graph.nodes
    )
    graph = with_shapes(replace(graph, nodes=nodes), {n: changed(s) for n, s in tensor_leaves(graph).items()})
    # A small number in a list is more often an axis than a size.
    lists = {name: values for name, values in lists.items() if min(sizes) > 4 or (values > 0).all()}
    for candidate in (graph, with_constants(graph, lists)):
        if first_fault(candidate).at == len(graph.nodes) and not (
            min(sizes) > 4 and candidate is graph and lists
        ):
            return candidate
    return repaired(graph)


def _everywhere(name: str, axis: int, size: int | str, graph: Graph) -> Graph:
    if axis >= len(shape := _shape_of(graph, name)) or not isinstance(old := shape[axis], int):
        raise InapplicableEdit
    if isinstance(size, int):
        return with_sizes({old: size}, graph) if old > 1 else _one_size(name, axis, size, graph)
    alike = (
        each
        for each in graph.inputs
        if each.shape[axis : axis + 1] == (old,) and len(each.shape) == len(shape)
    )
    return repaired(
        with_shapes(graph, {each.name: with_size(each.shape, axis, size) for each in alike}), [name]
    )


def _leading(name: str, sizes: Shape | None, graph: Graph) -> Graph:
    shape = _shape_of(graph, name)
    return repaired(with_shapes(graph, {name: shape[1:] if sizes is None else (*sizes, *shape)}), [name])


def _trailing(is_added: bool, graph: Graph) -> Graph:
    """All tensors of the highest rank get or lose a last axis, and so does each list with an entry for such an axis."""
    leaves = tensor_leaves(graph)
    rank = max(map(len, leaves.values()), default=0)

    def changed(entries: Any) -> Any:
        return (*entries, entries[-1]) if is_added else tuple(entries[:-1])

    def listed(entries: Any) -> Any:
        half = len(entries) // 2
        if len(entries) in (2 * rank, 2 * rank - 4) and len(entries) != rank - 2:
            return changed(entries[:half]) + changed(entries[half:])
        return changed(entries) if len(entries) == rank - 2 else entries

    if rank < 3:
        raise InapplicableEdit
    shapes = {name: changed(shape) for name, shape in leaves.items() if len(shape) >= rank - 1}
    lists = {
        c.name: np.array(listed(c.array.tolist()))
        for c in graph.constants
        if is_setting(c) and c.shape and c.size
    }
    nodes = (
        n.with_attrs(**{k: listed(v) for k, v in n.attrs if isinstance(v, tuple) and v}) for n in graph.nodes
    )
    return repaired(with_constants(with_shapes(replace(graph, nodes=tuple(nodes)), shapes), lists))


def _equalised(site: str, axes: tuple[int, ...], graph: Graph) -> Graph:
    """The result of a node gets the size of the first of these axes on the others too."""
    for axis in axes[1:]:
        shape = fixed_shape(first_fault(graph).types, site)
        if max(axes) >= len(shape):
            raise InapplicableEdit
        graph = next(_grown(graph, site, axis, shape, shape[axes[0]]), graph)
    return graph


def _grown(graph: Graph, site: str, axis: int, shape: Shape, size: int) -> Iterator[Graph]:
    step, above = size - shape[axis], feeding(graph, [site])
    for name, old in reversed(tensor_leaves(graph).items()) if step else ():
        for k in sorted(range(len(old)), key=lambda k: k != axis) if name in above else ():
            if isinstance(now := old[k], int):
                with suppress(InapplicableEdit):
                    changed = repaired(
                        with_shapes(graph, {name: with_size(old, k, now + step)}), [name], deeply=False
                    )
                    if fixed_shape(first_fault(changed).types, site) == with_size(shape, axis, size):
                        yield changed


def _data(graph: Graph) -> list[Input | Constant]:
    return [*graph.inputs, *(each for each in graph.constants if not is_setting(each))]


def _retyped(old: str, new: str, graph: Graph) -> Graph:
    names = [each.name for each in _data(graph) if each.dtype == old]
    nodes = (node.with_attrs(**{k: new for k, value in node.attrs if value == old}) for node in graph.nodes)
    return repaired(with_type(replace(graph, nodes=tuple(nodes)), names, new), names)


def _one_type(name: str, dtype: str, graph: Graph) -> Graph:
    return repaired(with_type(graph, [name], dtype), [name])


def _constant(graph: Graph, name: str) -> Constant:
    for each in (*graph.constants, *graph.defaults):
        if each.name == name:
            return each
    raise InapplicableEdit


def _revalued(name: str, change: Callable[[Array], Any], graph: Graph) -> Graph:
    old = _constant(graph, name)
    values = np.broadcast_to(change(widest(old.array)), old.shape).astype(numpy_type(old.dtype))
    return repaired(with_constants(graph, {name: values}), [name])


def _scaled(name: str, is_up: bool, graph: Graph) -> Graph:
    """Far from 1, and yet so that the product of two such constants fits the type."""
    factor = 2**14 if _constant(graph, name).dtype in ("float32", "float64") else 2**3
    return _revalued(name, lambda x: np.where(x == 0, 1, x) * (factor if is_up else 1 / factor), graph)


def _nearly(x: Array) -> Array:
    return np.asarray(x + np.maximum(np.abs(x), 1) * 2**-10 if x.dtype.kind == "f" else x + 1)


def _last_differs(x: Array) -> Array:
    return np.asarray(x + (np.arange(x.size) == x.size - 1).reshape(x.shape))


_VALUES: dict[str, Callable[[Array], Any]] = {
    **{str(number): partial(np.full_like, fill_value=number) for number in (2, 0, 1, -1, 3)},
    "negated": np.negative,
    "slightly larger": _nearly,
    "larger by 1": lambda x: x + 1,
    "halved": lambda x: x / 2,
    "larger in the last element": _last_differs,
}


def _unshared(name: str, sites: Collection[str], change: Callable[[Array], Any], graph: Graph) -> Graph:
    """These users of a constant get a changed copy of it, and the others keep it."""
    copy = replace(_constant(graph, name), name=fresh(name, graph.names()))
    nodes = tuple(renamed(node, {name: copy.name}) if node.output in sites else node for node in graph.nodes)
    if nodes == graph.nodes:
        raise InapplicableEdit
    return _revalued(copy.name, change, replace(graph, nodes=nodes, constants=(*graph.constants, copy)))


def _listed(name: str, values: Any, graph: Graph) -> Graph:
    return repaired(with_constants(graph, {name: np.array(values, np.int64)}), [name])


def _as_input(name: str, has_default: bool, graph: Graph) -> Graph:
    old = _constant(graph, name)
    if old not in graph.constants:
        raise InapplicableEdit
    return replace(
        graph,
        inputs=(*graph.inputs, Input(name, old.shape, old.dtype)),
        constants=tuple(each for each in graph.constants if each is not old),
        defaults=(*graph.defaults, *[old] * has_default),
    )


def _as_constant(name: str, graph: Graph) -> Graph:
    kind = type_of(graph, name)
    if len(graph.inputs) < 2 or name in graph.weights:
        raise InapplicableEdit
    return replace(
        graph,
        inputs=tuple(each for each in graph.inputs if each.name != name),
        defaults=tuple(each for each in graph.defaults if each.name != name),
        constants=(*graph.constants, Constant.of(name, varied(fixed_shape({name: kind}, name), kind.dtype))),
    )


def _broadcasts(result: Shape) -> dict[str, Shape]:
    """Shapes that broadcast against a result, by what they vary along."""
    rank, found = len(result), dict[str, Shape]()
    for axis, size in reversed(list(enumerate(result))):
        found[f"along axis {axis}"] = (size,) + (1,) * (rank - 1 - axis)
    found |= {
        "a scalar": (),
        "one element": (1,),
        "that of the result": result,
        "one element of higher rank": (1,) * (rank + 1),
    }
    for axis, size in enumerate(result):
        found[f"along axis {axis}, at full rank"] = with_size((1,) * rank, axis, size)
    return found | {"the last two axes": result[-2:], "wider than the result": (2,) + (1,) * rank}


def _broadcast(site: str, name: str, key: str, graph: Graph) -> Graph:
    if (shape := _broadcasts(fixed_shape(first_fault(graph).types, site)).get(key)) is None:
        raise InapplicableEdit
    return repaired(with_shapes(graph, {name: shape}), [name], deeply=False)


def _uneven(site: str, name: str, key: str, graph: Graph) -> Graph:
    """Spread out, a constant whose elements are equal need not stay so."""
    steps = lambda x: x + np.arange(x.size).reshape(x.shape) % 3  # noqa: E731
    return _revalued(name, steps, _broadcast(site, name, key, graph))


def _moved(name: str, after: int, graph: Graph) -> Graph:
    """The same elements on another axis, to which the other operand is then fitted."""
    return repaired(with_shapes(graph, {name: (_constant(graph, name).size,) + (1,) * after}), [name])


class TensorEdits:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._labels, self._types = graph, labels(graph), first_fault(graph).types
        self._names = {each.name: re.sub(r"\W", "_", each.name) for each in graph.inputs}
        self._users: dict[str, Node] = {}
        for node in graph.nodes:
            for k, name in enumerate(node.inputs):
                self._users.setdefault(name, node)
                self._names.setdefault(name, f"{self._labels[node.output]}[{k}]")

    def __iter__(self) -> Iterator[Edit]:
        yield from (*self._sizes(), *self._equal_sizes(), *self._element_types())
        for constant in (*self._graph.constants, *self._graph.defaults):
            if constant.name in self._users and constant.size:
                yield from self._of_constant(constant, self._names[constant.name])
        for port in self._graph.inputs:
            if port.name in self._users and port.name in self._types:
                yield Edit(self._names[port.name], "shape", "constants", self._other_shapes(port.name, False))
                yield Edit(
                    self._names[port.name],
                    "given-as",
                    "constants",
                    {"a constant": partial(_as_constant, port.name)},
                )

    def _sizes(self) -> Iterator[Edit]:
        inputs, seen = {each.name for each in self._graph.inputs}, set[int | str]()
        leaves = sorted(tensor_leaves(self._graph).items(), key=lambda item: item[0] not in inputs)
        for name, shape in (item for item in leaves if item[0] in self._names):
            for axis, size in enumerate(shape):
                options: dict[object, Any] = {}
                if isinstance(size, int) and (size not in seen or size == 1) and (name in inputs or size > 1):
                    options = {
                        str(n): partial(_everywhere, name, axis, n)
                        for n in (1, 2, 3, 2 * size, PAST_A_TILE)
                        if n != size
                    }
                if name in inputs:
                    options |= {
                        f"{n}, here alone": partial(_one_size, name, axis, n)
                        for n in (1, 2, *([size + 1] if isinstance(size, int) else []))
                        if n != size and size != 1
                    }
                    options["symbolic"] = partial(_everywhere, name, axis, f"n{axis}")
                    options["unknown"] = partial(_one_size, name, axis, f"{name}:{axis}")
                seen.add(size)
                yield Edit(self._names[name], f"size-{axis}", "sizes", options)
            if name in inputs or len(shape) == 2:
                ranks: dict[str, Shape | None] = {
                    "one more": (2,),
                    "one fewer": None,
                    "one more, of size 1": (1,),
                    "two more": (3, 2),
                }
                yield Edit(
                    self._names[name],
                    "leading-axes",
                    "sizes",
                    {key: partial(_leading, name, new) for key, new in ranks.items()},
                )
        yield Edit(
            "all",
            "trailing-axes",
            "sizes",
            {"one fewer": partial(_trailing, False), "one more": partial(_trailing, True)},
        )

    def _equal_sizes(self) -> Iterator[Edit]:
        """Equal sizes hide a mix-up of axes from every check of shapes."""
        seen = set()
        ports = (each.name for each in self._graph.inputs if each.shape != ANY_RANK)
        for site in (name for name in (*self._labels, *ports) if name in self._types):
            shape = fixed_shape(self._types, site)
            if shape not in seen and len(set(shape)) > 1:
                seen.add(shape)
                first = min(
                    (k for k, size in enumerate(shape) if size > 1), key=lambda k: (shape[k] < 3, shape[k])
                )
                options = {"all": partial(_equalised, site, (first, *range(len(shape))))}
                for a, b in itertools.combinations(range(len(shape)), 2) if len(shape) > 2 else ():
                    options[f"axes {a} and {b}"] = partial(
                        _equalised, site, (a, b) if shape[a] > 1 else (b, a)
                    )
                yield Edit(self._labels.get(site) or self._names[site], "equal-sizes", "equal-sizes", options)

    def _element_types(self) -> Iterator[Edit]:
        leaves = _data(self._graph)
        for old in dict.fromkeys(each.dtype for each in leaves if each.dtype != "bool"):
            options = {new: partial(_retyped, old, new) for new in TYPES if new not in (old, "bool")}
            yield Edit("all", old, "types", options)
        for each in (each for each in leaves if each.name in self._names and len(leaves) > 1):
            others = ("float16", "int32") if each.dtype in FLOATS else ("int8", "uint8", "int32")
            if isinstance(each, Input) or each.dtype not in FLOATS:
                yield Edit(
                    self._names[each.name],
                    "type",
                    "types",
                    {new: partial(_one_type, each.name, new) for new in others if new != each.dtype},
                )

    def _other_shapes(self, name: str, is_even: bool) -> dict[object, Any]:
        """Only those that the node which uses it takes."""
        node, own = self._users[name], self._types[name]
        options: dict[object, Any] = {}
        if node.output not in self._types or len(node.inputs) < 2:
            return options
        seen = {own.shape}
        for key, shape in _broadcasts(fixed_shape(self._types, node.output)).items():
            if shape not in seen and takes(self._graph, node, self._types | {name: Tensor(shape, own.dtype)}):
                seen.add(shape)
                options[key] = partial(_broadcast, node.output, name, key)
                if is_even and max(shape, default=1) > 1:
                    options[f"{key}, with unequal values"] = partial(_uneven, node.output, name, key)
        return options

    def _of_constant(self, constant: Constant, label: str) -> Iterator[Edit]:
        name, node = constant.name, self._users[constant.name]
        given = {
            "an input": partial(_as_input, name, False),
            "an input with this default": partial(_as_input, name, True),
        }
        yield Edit(label, "given-as", "constants", given)
        if is_setting(constant):
            shape = fixed_shape(self._types, node.inputs[0]) if node.inputs[0] in self._types else (2, 2)
            now = tuple(constant.array.ravel().tolist())
            lists = [new for new in settings(now, shape) if new != now and (constant.shape or len(new) == 1)]
            values = [list(new) if constant.shape else new[0] for new in lists] + [list(now)] * (
                not constant.shape
            )
            yield Edit(label, "value", "constants", {str(new): partial(_listed, name, new) for new in values})
            return
        options = {key: partial(_revalued, name, change) for key, change in _VALUES.items()}
        if constant.dtype in FLOATS:
            options |= {"huge": partial(_scaled, name, True), "tiny": partial(_scaled, name, False)}
        yield Edit(label, "value", "constants", options)
        yield from self._own_copies(name)
        shapes = self._other_shapes(name, len(np.unique(widest(constant.array))) == 1)
        if shapes and constant.size == max(constant.shape, default=0) > 1:
            rank = self._types[node.output].rank
            shapes |= {f"its elements on axis {rank - 1 - k}": partial(_moved, name, k) for k in range(rank)}
        yield Edit(label, "shape", "constants", shapes)

    def _own_copies(self, name: str) -> Iterator[Edit]:
        """While nodes share a constant, no other edit shows that a pass takes their operands to be equal."""
        users = [node for node in self._graph.nodes if name in node.inputs]
        for at, node in enumerate(users[1:], 1):
            reaches = {"here alone": [node.output]}
            if users[at + 1 :]:
                reaches["from here on"] = [each.output for each in users[at:]]
            options: dict[object, Any] = {
                f"{key}, {reach}": partial(_unshared, name, sites, _VALUES[key])
                for key in ("halved", "larger by 1")
                for reach, sites in reaches.items()
            }
            yield Edit(
                f"{self._labels[node.output]}[{node.inputs.index(name)}]", "own-value", "constants", options
            )
