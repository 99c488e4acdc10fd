"""The values of two graphs in one table, where what is computed alike is one entry."""

import zlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS, Array, numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.inference import apply_node, typing_of, walk
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.ranges import EFFECTS, Range, RangeEngine

_COMPARED, _FILL = 256, 1e8
_LARGEST_STATIC = 2**20


class Sample(NamedTuple):
    """The type of a value, and a few of its elements on one input."""

    shape: tuple[int, ...]
    dtype: str
    some: Array
    is_made_up: bool = False

    @staticmethod
    def of(values: Array) -> "Sample":
        at = (
            np.random.default_rng(0).integers(0, values.size, _COMPARED)
            if values.size > _COMPARED
            else slice(None)
        )
        return Sample(values.shape, values.dtype.name, np.nan_to_num(np.asarray(values.flat[at], np.float64)))

    def distance(self, other: "Sample") -> float:
        """Of two samples of one shape, relative to the size of the first. The fill of a mask does not count."""
        usual = np.abs(self.some) < _FILL
        return float(
            np.linalg.norm((self.some - other.some)[usual]) / (np.linalg.norm(self.some[usual]) or 1)
        )

    def looks_like(self, other: "Sample") -> bool:
        tolerance = max(1e-3, 16 * FLOATS[self.dtype].unit) if self.dtype in FLOATS else 0
        scale = np.abs(self.some[np.abs(self.some) < _FILL]).max(initial=0)
        return self[:2] == other[:2] and bool(
            np.isclose(self.some, other.some, tolerance, tolerance * scale).all()
        )


def samples_of(graph: Graph, inputs: Sequence[Array]) -> dict[str, Sample]:
    """From our own evaluator. A node without a model gives numbers that follow from its attributes and operands."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    constants, found = {each.name for each in graph.constants}, dict[str, Sample]()
    unmodelled: set[str] = set()

    def made_up(node: Node, gap: Unsupported) -> list[Maybe]:
        random = np.random.default_rng(zlib.crc32(repr((node.op, node.attrs)).encode()))
        types = (typing_of(graph).types.get(name) for name in node.outputs)
        unmodelled.update(node.outputs)
        operands = (np.tanh(found[name].some).ravel() for name in node.inputs if name in found)
        phase = sum(x @ random.standard_normal(x.size) / max(x.size, 1) ** 0.5 for x in operands)
        return [
            Tensor(
                each.shape,
                each.dtype,
                np.asarray(1 + np.sin(2 * np.pi * random.random(each.shape) + phase)).astype(
                    numpy_type(each.dtype)
                ),
            )
            if each and not is_symbolic(*each.shape)
            else None
            for each in types
        ]

    given = {port.name: Tensor(x.shape, port.dtype, x) for port, x in zip(graph.inputs, inputs, strict=True)}
    try:
        for name, value in walk(graph, Tensors(MachineEngine()), given, made_up):
            if name in makers and not unmodelled.isdisjoint(makers[name].inputs):
                unmodelled.add(name)
            if name not in constants:
                found[name] = Sample.of(np.asarray(value.data))._replace(is_made_up=name in unmodelled)
    except Unsupported:
        pass
    return found


class Value(NamedTuple):
    """The output at `position` of a `node`, a `constant`, or an input. A `static` value depends on no input.

    `ranged` has its type, with a `Range` as data. It is None for what is not a tensor of numbers.
    """

    name: str
    ranged: Tensor | None
    sample: Sample | None = None
    static: bool = False
    modelled: bool = True
    constant: Constant | None = None
    node: Node | None = None
    position: int = 0
    args: tuple[int | None, ...] = ()

    @property
    def may_be_nan(self) -> bool:
        return self.ranged is None or (self.ranged.dtype in FLOATS and self.ranged.data.partial)


class Values(list[Value]):
    """An operand stands before its users. `effects` are those of the node that was added last."""

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}
        self._engine = RangeEngine()
        self._ranges = Tensors(self._engine)
        self.effects = frozenset[str]()

    def _intern(self, key: Hashable, value: Value) -> int:
        if key not in self._places:
            self._places[key] = len(self)
            self.append(value)
        return self._places[key]

    def _constant(self, constant: Constant) -> int:
        key = ("constant", constant.shape, constant.dtype, constant.data)
        if key in self._places:
            return self._places[key]
        ranged = self._ranges.literal(constant.array, constant.dtype) if constant.dtype in DTYPES else None
        return self._intern(key, Value(constant.name, ranged, static=True, constant=constant))

    def start(self, graph: Graph, seen: Mapping[str, Sample]) -> dict[str, int]:
        """The places of a graph's inputs and constants."""
        inputs = {
            each.name: self._intern(
                ("input", k),
                Value(each.name, Tensor(*seen[each.name][:2], Range.of(each.dtype)), seen[each.name]),
            )
            for k, each in enumerate(graph.inputs)
        }
        return inputs | {constant.name: self._constant(constant) for constant in graph.constants}

    def add(
        self, node: Node, places: Mapping[str, int], seen: Mapping[str, Sample], opset: int | None
    ) -> dict[str, int]:
        """The places of the node's outputs. At fixed sizes, the shapes that a graph computes are constants."""
        args = tuple(places.get(name) for name in node.inputs)
        self._engine.effects.clear()
        results = self._ranged(node, args, opset)
        self.effects = frozenset(self._engine.effects if results else EFFECTS)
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
            sample = seen.get(name)
            ranged = (
                results[position]
                if results
                else sample and Tensor(*sample[:2], Range.of(sample.dtype)._replace(partial=True))
            )
            if ranged and ranged.fixed and ranged.dtype in INTEGERS and ranged.size <= _LARGEST_STATIC:
                found[name] = self._constant(Constant.of(name, ranged.fixed().astype(ranged.dtype)))
            else:
                is_static = static or bool(ranged and ranged.fixed)
                value = Value(
                    name, ranged, sample, is_static, results is not None, None, node, position, args
                )
                found[name] = self._intern((form, position), value)
        return found

    def _ranged(self, node: Node, args: Sequence[int | None], opset: int | None) -> Sequence[Maybe] | None:
        if not all(arg is None or self[arg].ranged for arg in args):
            return None
        try:
            return apply_node(
                self._ranges, node, [None if arg is None else self[arg].ranged for arg in args], opset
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
