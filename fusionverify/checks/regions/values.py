"""The values of two graphs in one table, where what is computed alike is one entry."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS, Array
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.shapes import apply_node, is_modelled
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.semantics.signs import Sign, Signs

_SIGNS = Tensors(Signs())
_OF_SHAPES = ("onnx.Shape", "onnx.Size")
_RANDOM = ("onnx.Random", "onnx.Bernoulli", "onnx.Multinomial", "onnx.Dropout")


class Value(NamedTuple):
    """`sample` is what a native run gave. A `static` value depends on constants and shapes alone."""

    name: str
    sample: Array | None
    static: bool = False
    constant: Constant | None = None
    node: Node | None = None
    args: tuple[int | None, ...] = ()
    signed: Tensor | None = None

    @property
    def may_be_nan(self) -> bool:
        return self.signed is None or (self.signed.dtype in FLOATS and self.signed.data.partial)


def _like(sample: Array, sign: Sign) -> Tensor:
    return Tensor(sample.shape, sample.dtype.name, sign)


class Values(list[Value]):
    """An operand stands before its users."""

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}

    def _intern(self, key: Hashable, value: Value) -> int:
        if key not in self._places:
            self._places[key] = len(self)
            self.append(value)
        return self._places[key]

    def _constant(self, constant: Constant) -> int:
        signed = _SIGNS.literal(constant.array, constant.dtype) if constant.dtype in DTYPES else None
        key = ("constant", constant.shape, constant.dtype, constant.data)
        return self._intern(key, Value(constant.name, None, True, constant, signed=signed))

    def start(self, graph: Graph, samples: Mapping[str, Array]) -> dict[str, int]:
        """The places of a graph's inputs and constants."""
        inputs = {
            each.name: self._intern(
                ("input", position),
                Value(each.name, samples[each.name], signed=_like(samples[each.name], Sign())),
            )
            for position, each in enumerate(graph.inputs)
        }
        return inputs | {constant.name: self._constant(constant) for constant in graph.constants}

    def add(self, node: Node, places: Mapping[str, int], sample: Array | None, opset: int | None) -> int:
        """Exporters compute shapes in the graph. At fixed sizes those are constants."""
        args = tuple(places.get(name) for name in node.inputs)
        static = node.op in _OF_SHAPES or (
            not node.op.startswith(_RANDOM) and all(self[arg].static for arg in args if arg is not None)
        )
        if static and sample is not None and (sample.dtype.name in INTEGERS or not is_modelled(node)):
            return self._constant(Constant(node.output, sample.shape, sample.dtype.name, sample.tobytes()))
        operands = frozenset(args) if node.op in ("add", "mul") and len(args) == 2 else args
        key = (node.op, node.attrs, "." in node.op and opset, operands)
        return self._intern(
            key, Value(node.output, sample, static, None, node, args, self._signed(node, args, sample, opset))
        )

    def _signed(
        self, node: Node, args: Sequence[int | None], sample: Array | None, opset: int | None
    ) -> Tensor | None:
        with suppress(Malformed, Unsupported):
            if all(arg is None or self[arg].signed for arg in args):
                return apply_node(
                    _SIGNS, node, [None if arg is None else self[arg].signed for arg in args], opset
                )
        return None if sample is None else _like(sample, Sign(partial=True))

    def operands(self, place: int) -> list[int]:
        return [arg for arg in self[place].args if arg is not None]

    def cone(self, root: int, stops: Collection[int]) -> list[int]:
        """What `root` is computed from, as far back as `stops`, in an order that depends on its form alone."""
        done: dict[int, None] = {}
        stack = [root]
        while stack:
            waiting = [] if stack[-1] in stops else [at for at in self.operands(stack[-1]) if at not in done]
            if waiting:
                stack.append(waiting[0])
            else:
                done[stack.pop()] = None
        return list(done)

    def ancestors(self, places: Iterable[int], depth: int) -> set[int]:
        found = frontier = set(places)
        for _ in range(depth):
            frontier = {arg for at in frontier for arg in self.operands(at) if not self[arg].static}
            found = found | frontier
        return found
