"""Walking a graph with the primitive operations, which gives types, or values if there is an engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from fusionverify.ir.dtypes import DTYPES, limits
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.graph import ANY_RANK, Constant, Graph, Input, Node, Type
from fusionverify.ir.ops import lookup, operator
from fusionverify.ir.ops.schema import Maybe, Results
from fusionverify.ir.reasons import Reason
from fusionverify.ir.symbols import Symbolic, is_symbolic, size_from
from fusionverify.ir.tensors import OpenSetting, Tensor, Tensors, bad_shape
from fusionverify.ir.wellformed import check_dtype

# What a definition raises on operands or attributes that it was not written for.
_MISFITS = (
    TypeError,
    AttributeError,
    ValueError,
    LookupError,
    ArithmeticError,
    StopIteration,
    AssertionError,
)
Fallback = Callable[[Node, Unsupported], Sequence[Maybe]]


def _defined(t: Tensors, node: Node, args: Sequence[Maybe]) -> Results:
    attrs = dict(node.attrs)
    if shape := tuple(size_from(size, {}) for size in _shape_attribute(node)):
        attrs["shape"] = shape
    if node.program is not None:
        given = [arg for arg in args if arg]
        results = attrs.get("results") or range(len(given), len(given) + len(node.outputs))
        return t.call(node.program, given, results, shape)  # type: ignore[arg-type]
    if node.body is not None:
        return run_body(t, node.body, args)
    if (known := lookup(node.op)) is None:
        raise Unsupported(f"the operator {node.op}")
    for name, value in node.attrs:
        if (
            (declared := known.schema.attributes.get(name))
            and declared.choices
            and value not in declared.choices
        ):
            raise Unsupported(f"{node.op} with {name} = {value!r}")
    return known.define(t, *args, **attrs)


def apply_node(t: Tensors, node: Node, args: Sequence[Maybe], opset: int | None) -> Sequence[Maybe]:
    """One result for each output of the node."""
    t.opset, t.outputs = opset, len(node.outputs)
    try:
        made = _defined(t, node, args)
    except Malformed as defect:
        raise Malformed(defect.reason, f"{node.output} = {node.op}(…): {defect}") from None
    except UsageError:
        raise
    except _MISFITS as error:
        raise Unsupported(
            f"{node.op} with these {len(args)} inputs and attributes {dict(node.attrs)} ({error})"
        ) from None
    results: Sequence[Maybe] = (made,) if isinstance(made, Tensor) else made
    for position, name in enumerate(node.outputs):
        if name and (position >= len(results) or results[position] is None):
            raise Unsupported(f"output {position} of {node.op}")
    return results


def run_body(t: Tensors, body: Graph, args: Sequence[Maybe]) -> list[Maybe]:
    given = {port.name: arg for port, arg in zip(body.inputs, args, strict=False) if arg}
    found = {name: value for name, value in walk(body, t, given) if name in body.outputs}
    return [found.get(name) for name in body.outputs]


@operator("branch")
def branch(t: Tensors, condition: Tensor, *args: Tensor, then: Graph, otherwise: Graph) -> list[Maybe]:
    """Real control flow: the graph that is not taken cannot trap. Both get all the further operands."""
    holds = t.reshape(t.cast(condition, "bool"), ())
    if holds.fixed:
        return run_body(t, then if holds.fixed() else otherwise, args)
    with t.only_if(holds):
        first = run_body(t, then, args)
    with t.only_if(t.map("not", holds)):
        second = run_body(t, otherwise, args)
    if [each and each[:2] for each in first] != [each and each[:2] for each in second]:
        raise Unsupported("a condition whose branches give different shapes")
    return [a and b and t.map("select", holds, a, b) for a, b in zip(first, second, strict=True)]


def _load(t: Tensors, constant: Constant) -> Tensor:
    check_dtype(constant.dtype)
    return t.literal(constant.array, constant.dtype)


def _clamped(t: Tensors, x: Tensor, low: int, high: int) -> Tensor:
    if (low, high) == (0, 1):
        return t.cast(t.map("gt", x, 0), x.dtype)
    return t.map("min", t.map("max", x, low), min(high, limits(x.dtype)[1]))


def walk(
    graph: Graph, t: Tensors, given: Mapping[str, Tensor], fallback: Fallback | None = None
) -> Iterator[tuple[str, Tensor]]:
    """Yield each value as it is made, and forget it after its last use. `given` may override any value.

    `fallback` gives the results of a node that is not modelled, or whose operands it could not give.
    """
    constants = {constant.name: constant for constant in graph.constants}
    last_use = {name: at for at, node in enumerate(graph.nodes) for name in node.inputs}
    values, defined = dict(given), {each.name for each in graph.inputs}
    if len(defined | constants.keys()) != len(graph.inputs) + len(graph.constants):
        raise bad_shape("two inputs or constants have the same name")
    defined |= constants.keys()
    values |= {each.name: _clamped(t, given[each.name], *each.within) for each in graph.inputs if each.within}
    yield from list(values.items())

    def fetch(names: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
        if undefined := [name for name in names if name and name not in defined]:
            raise bad_shape(f"{undefined[0]} is used but is not defined before")
        for name in names:
            if name in constants and name not in values:
                values[name] = _load(t, constants[name])
                yield name, values[name]
        if missing := [name for name in names if name and name not in values]:
            raise Unsupported(f"the type of {missing[0]}")

    for at, node in enumerate(graph.nodes):
        if node.output not in given:
            try:
                yield from fetch(node.inputs)
                results = apply_node(t, node, [values.get(name) for name in node.inputs], graph.opset)
            except Unsupported as gap:
                if fallback is None:
                    raise
                results = fallback(node, gap)
            for name, result in zip(node.outputs, results, strict=False):
                if name and result:
                    values[name] = result
                    yield name, result
        for name in filter(None, node.outputs):
            if name in defined:
                raise bad_shape(f"{name} is defined twice")
            defined.add(name)
        for name in node.inputs:
            if last_use[name] == at and name not in graph.outputs:
                values.pop(name, None)
    yield from fetch(graph.outputs)


def graph_sizes(graph: Graph) -> list[str]:
    shapes = (each.shape for each in graph.inputs if each.shape != ANY_RANK)
    return list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))


def specialise_graph(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    def fixed(shape: tuple[int | str, ...]) -> tuple[int | str, ...]:
        return tuple(sizes.get(size, size) if isinstance(size, str) else size for size in shape)

    def evaluated(shape: Any) -> tuple[int | str, ...]:
        return tuple(text if is_symbolic(size := size_from(text, sizes)) else size for text in shape)

    def at_sizes(node: Node) -> Node:
        if any(isinstance(size, str) for size in _shape_attribute(node)):
            node = node.with_attrs(shape=evaluated(_shape_attribute(node)))
        types = tuple(
            each if each.shape == ANY_RANK else Type(evaluated(each.shape), each.dtype) for each in node.types
        )
        return (
            replace(node, types=types, body=node.body and specialise_graph(node.body, sizes))
            if types or node.body
            else node
        )

    inputs = tuple(replace(each, shape=fixed(each.shape)) for each in graph.inputs)
    return replace(graph, inputs=inputs, nodes=tuple(map(at_sizes, graph.nodes)))


def _shape_attribute(node: Node) -> Any:
    return next((value for name, value in node.attrs if name == "shape" and isinstance(value, tuple)), ())


def _check_spans(port: Input) -> None:
    for axis, least, most in port.spans:
        if not isinstance(size := port.shape[axis], str) and (
            size < least or (most is not None and size > most)
        ):
            limit = f"at least {least}" if size < least else f"at most {most}"
            raise Malformed(Reason.INTERFACE, f"axis {axis} of {port.name} must have a size of {limit}")


def tensor_of(declared: Input | Type) -> Tensor:
    if isinstance(declared, Input):
        _check_spans(declared)
    named: Callable[[str], Any] = (
        Symbolic.named if isinstance(declared, Input) else lambda text: size_from(text, {})
    )
    return Tensor(
        tuple(named(size) if isinstance(size, str) else size for size in declared.shape), declared.dtype
    )


class Typing(NamedTuple):
    """`types` lacks the values that follow from a node without a model, unless the compiler declared them.

    `gap` is the first thing that is not modelled, and `work` counts the scalar operations of what is.
    The `settings` are values that depend on an input, and that may give a result its shape.
    """

    types: dict[str, Tensor]
    work: int
    gap: str = ""
    settings: tuple[str, ...] = ()

    def complete(self) -> dict[str, Tensor]:
        if self.gap:
            raise Unsupported(self.gap)
        return self.types


def typing_of(graph: Graph) -> Typing:
    """The type of every value. A graph is immutable, so it keeps the result. Raises `Malformed`."""
    memo: dict[str, Typing] = graph.__dict__
    if "typing" not in memo:
        memo["typing"] = _infer(graph)
    return memo["typing"]


def _infer(graph: Graph) -> Typing:
    if not all(graph.outputs):
        raise bad_shape("an output has no name")
    t, gaps, given = Tensors(), [graph.opaque] * bool(graph.opaque), dict[str, Tensor]()
    for each in graph.inputs:
        if each.shape == ANY_RANK:
            gaps.append(f"the input {each.name} without a shape (give it with --shape)")
        elif any(isinstance(size, int) and size < 0 for size in each.shape):
            raise bad_shape(f"the input {each.name} has a negative size")
        else:
            gaps += [f"the type {each.dtype}"] * (each.dtype not in DTYPES)
            given[each.name] = tensor_of(each)

    settings = list[str]()

    def declared(node: Node, gap: Unsupported) -> list[Maybe]:
        gaps.append(str(gap))
        settings.extend(filter(None, node.inputs) if isinstance(gap, OpenSetting) else ())
        return [None if each.shape == ANY_RANK else tensor_of(each) for each in node.types]

    types = dict(given)
    try:
        types.update(() if graph.opaque else walk(graph, t, given, declared))
    except Unsupported as gap:
        gaps.append(str(gap))
    return Typing(types, t.work, next(iter(gaps), ""), tuple(settings))


def types_of(graph: Graph) -> dict[str, Tensor]:
    """Raises `Malformed`, and `Unsupported` unless everything is modelled."""
    return typing_of(graph).complete()
