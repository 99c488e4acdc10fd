"""Walking a graph with the primitive operations, which gives shapes, or values if there is an engine."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.graph import ANY_RANK, Constant, Graph, Node
from fusionverify.ir.onnx_operators import ONNX_OPERATORS
from fusionverify.ir.operators import OPERATORS
from fusionverify.ir.tensors import Tensor, Tensors, bad_shape
from fusionverify.ir.wellformed import check_dtype

# What an analysis of shapes assumes for a symbolic size.
_SAMPLE_SIZE = 2
_NEWEST_OPSET = 23


def is_modelled(node: Node) -> bool:
    return node.program is not None or node.op in OPERATORS or node.op in ONNX_OPERATORS


def apply_node(t: Tensors, node: Node, args: Sequence[Tensor | None], opset: int | None) -> Tensor:
    attrs = dict(node.attrs)
    try:
        if node.program is not None:
            return t.call(node.program, [arg for arg in args if arg], int(attrs.get("result", 0)))  # type: ignore[arg-type]
        if node.op in ONNX_OPERATORS and node.op not in OPERATORS:
            return ONNX_OPERATORS[node.op](t, *args, opset=opset or _NEWEST_OPSET, **attrs)  # type: ignore[no-any-return]
        if node.op not in OPERATORS:
            raise Unsupported(f"the operator {node.op}")
        result: Tensor = OPERATORS[node.op](t, *args, **attrs)
    except Malformed as defect:
        raise Malformed(defect.reason, f"{node.output} = {node.op}(…): {defect}") from None
    except UsageError:
        raise
    except (
        TypeError,
        AttributeError,
        ValueError,
        IndexError,
        OverflowError,
        ZeroDivisionError,
        StopIteration,
    ) as error:
        raise Unsupported(
            f"{node.op} with these {len(args)} inputs and attributes {attrs} ({error})"
        ) from None
    return result


def _load(t: Tensors, constant: Constant) -> Tensor:
    check_dtype(constant.dtype)
    return t.literal(constant.array, constant.dtype)


def walk(graph: Graph, t: Tensors, given: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yield each value as it is made, and forget it after its last use. `given` may override any value."""
    constants = {constant.name: constant for constant in graph.constants}
    last_use = {name: at for at, node in enumerate(graph.nodes) for name in node.inputs}
    values, defined = dict(given), {each.name for each in graph.inputs}
    if len(defined | constants.keys()) != len(graph.inputs) + len(graph.constants):
        raise bad_shape("two inputs or constants have the same name")
    defined |= constants.keys()
    yield from given.items()

    def fetch(names: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
        for name in names:
            if name and name not in values:
                if name not in constants:
                    raise bad_shape(f"{name} is used but is not defined before")
                values[name] = _load(t, constants[name])
                yield name, values[name]

    for at, node in enumerate(graph.nodes):
        if node.output in defined:
            raise bad_shape(f"{node.output} is defined twice")
        defined.add(node.output)
        if node.output not in given:
            yield from fetch(node.inputs)
            values[node.output] = apply_node(t, node, [values.get(name) for name in node.inputs], graph.opset)
            yield node.output, values[node.output]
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

    return replace(graph, inputs=tuple(replace(each, shape=fixed(each.shape)) for each in graph.inputs))


def input_types(graph: Graph) -> dict[str, Tensor]:
    types = {}
    for each in graph.inputs:
        check_dtype(each.dtype)
        if each.shape == ANY_RANK:
            raise Unsupported(f"the input {each.name} without a shape (give it with --shape)")
        types[each.name] = Tensor(
            tuple(_SAMPLE_SIZE if isinstance(n, str) else n for n in each.shape), each.dtype
        )
        if min(types[each.name].shape, default=0) < 0:
            raise bad_shape(f"the input {each.name} has a negative size")
    return types


def infer(graph: Graph, t: Tensors | None = None) -> dict[str, Tensor]:
    """The shape and type of every value. Raises `Malformed` or `Unsupported`."""
    if not all(graph.outputs):
        raise bad_shape("an output has no name")
    return dict(walk(graph, t or Tensors(), input_types(graph)))
