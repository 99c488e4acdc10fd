"""The values of two graphs in one table, where what is computed alike is one entry."""

import zlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS, Array, numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.inference import apply_node, walk
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.signs import ACTS, Sign, Signs

_COMPARED = 256
_LARGEST_STATIC = 2**20


class Glimpse(NamedTuple):
    """The type of a value, and a few of its elements on one input."""

    shape: tuple[int, ...]
    dtype: str
    some: Array

    @staticmethod
    def of(values: Array) -> "Glimpse":
        at = (
            np.random.default_rng(0).integers(0, values.size, _COMPARED)
            if values.size > _COMPARED
            else slice(None)
        )
        return Glimpse(
            values.shape, values.dtype.name, np.nan_to_num(np.asarray(values.flat[at], np.float64))
        )

    def looks_like(self, other: "Glimpse") -> bool:
        tolerance = max(1e-3, 16 * FLOATS[self.dtype].unit) if self.dtype in FLOATS else 0
        scale = np.abs(self.some[np.abs(self.some) < 1e8]).max(initial=0)
        return self[:2] == other[:2] and bool(
            np.isclose(self.some, other.some, tolerance, tolerance * scale).all()
        )


def glimpses(graph: Graph, inputs: Sequence[Array]) -> dict[str, Glimpse]:
    """From our own evaluator. A node without a model gives random numbers that depend on its attributes alone."""

    def made_up(node: Node, gap: Unsupported) -> list[Maybe]:
        random = np.random.default_rng(zlib.crc32(repr((node.op, node.attrs)).encode()))
        types = (graph.typing.types.get(name) for name in node.outputs)
        return [
            Tensor(
                each.shape,
                each.dtype,
                np.asarray(random.random(each.shape) * 2).astype(numpy_type(each.dtype)),
            )
            if each and not is_symbolic(*each.shape)
            else None
            for each in types
        ]

    given = {port.name: Tensor(x.shape, port.dtype, x) for port, x in zip(graph.inputs, inputs, strict=True)}
    constants, found = {each.name for each in graph.constants}, dict[str, Glimpse]()
    try:
        for name, value in walk(graph, Tensors(MachineEngine()), given, made_up):
            found |= {} if name in constants else {name: Glimpse.of(np.asarray(value.data))}
    except Unsupported:
        pass
    return found


class Value(NamedTuple):
    """The output at `position` of a `node`, a `constant`, or an input. A `static` value depends on no input.

    `signed` has its type, with a `Sign` as data. It is None for what is not a tensor of numbers.
    """

    name: str
    signed: Tensor | None
    glimpse: Glimpse | None = None
    static: bool = False
    modelled: bool = True
    constant: Constant | None = None
    node: Node | None = None
    position: int = 0
    args: tuple[int | None, ...] = ()

    @property
    def may_be_nan(self) -> bool:
        return self.signed is None or (self.signed.dtype in FLOATS and self.signed.data.partial)


class Values(list[Value]):
    """An operand stands before its users. `acts` are those of the node that was added last."""

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}
        self._engine = Signs()
        self._signs = Tensors(self._engine)
        self.acts = frozenset[str]()

    def _intern(self, key: Hashable, value: Value) -> int:
        if key not in self._places:
            self._places[key] = len(self)
            self.append(value)
        return self._places[key]

    def _constant(self, constant: Constant) -> int:
        key = ("constant", constant.shape, constant.dtype, constant.data)
        if key in self._places:
            return self._places[key]
        signed = self._signs.literal(constant.array, constant.dtype) if constant.dtype in DTYPES else None
        return self._intern(key, Value(constant.name, signed, static=True, constant=constant))

    def start(self, graph: Graph, seen: Mapping[str, Glimpse]) -> dict[str, int]:
        """The places of a graph's inputs and constants."""
        inputs = {
            each.name: self._intern(
                ("input", k), Value(each.name, Tensor(*seen[each.name][:2], Sign()), seen[each.name])
            )
            for k, each in enumerate(graph.inputs)
        }
        return inputs | {constant.name: self._constant(constant) for constant in graph.constants}

    def add(
        self, node: Node, places: Mapping[str, int], seen: Mapping[str, Glimpse], opset: int | None
    ) -> dict[str, int]:
        """The places of the node's outputs. At fixed sizes, the shapes that a graph computes are constants."""
        args = tuple(places.get(name) for name in node.inputs)
        self._engine.acts.clear()
        results = self._signed(node, args, opset)
        self.acts = frozenset(self._engine.acts if results else ACTS)
        static = results is not None and all(self[arg].static for arg in args if arg is not None)
        operands = frozenset(args) if node.op in ("add", "mul") and len(args) == 2 else args
        # Only a compiler's own operators change with its opset.
        form = (
            node.op,
            repr(node.attrs),
            node.attrs,
            node.program,
            "." in node.op and opset,
            len(node.outputs),
            operands,
        )
        found = {}
        for position, name in enumerate(node.outputs):
            if not name:
                continue
            glimpse = seen.get(name)
            signed = results[position] if results else glimpse and Tensor(*glimpse[:2], Sign(partial=True))
            if signed and signed.fixed and signed.dtype in INTEGERS and signed.size <= _LARGEST_STATIC:
                found[name] = self._constant(Constant.of(name, signed.fixed().astype(signed.dtype)))
            else:
                is_static = static or bool(signed and signed.fixed)
                value = Value(
                    name, signed, glimpse, is_static, results is not None, None, node, position, args
                )
                found[name] = self._intern((form, position), value)
        return found

    def _signed(self, node: Node, args: Sequence[int | None], opset: int | None) -> Sequence[Maybe] | None:
        if not all(arg is None or self[arg].signed for arg in args):
            return None
        try:
            return apply_node(
                self._signs, node, [None if arg is None else self[arg].signed for arg in args], opset
            )
        except Unsupported:
            return None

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
