"""Which value of a graph each tensor holds, while views share storages and writes change them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.modules import array_of, name_of
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import NUMBERS, numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.semantics.graphs import run_machine


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: str

    @staticmethod
    def of(x: Any) -> "Layout":
        return Layout(tuple(x.shape), x.stride(), x.storage_offset(), name_of(x.dtype))

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def covers(self, size: int) -> bool:
        """Whether it holds each of the first `size` elements once."""
        sizes = [self.shape[axis] for axis in self.order]
        steps = (
            self.strides[axis] == math.prod(sizes[k + 1 :]) or sizes[k] == 1
            for k, axis in enumerate(self.order)
        )
        return not self.offset and math.prod(sizes) == size and all(steps)


@dataclass
class _Storage:
    """`whole` is a layout in `values` from which the others follow. With `is_fixed`, the real content is the true one.

    With `is_outside`, it was there before the run, and is no input.
    """

    tensor: Any
    whole: Layout
    is_fixed: bool
    values: dict[Layout, str] = field(default_factory=dict)
    is_written: bool = False
    is_outside: bool = False

    @property
    def size(self) -> int:
        return int(self.tensor.untyped_storage().nbytes() // self.tensor.element_size())


class Storages:
    """`label` is the FX node at work, after which new values are named. `infinite` says that a constant is."""

    def __init__(self) -> None:
        self.parts, self.label, self.infinite = Assembly(), "", False
        self._storages: dict[int, _Storage] = {}
        self._unwritten: set[str] = set()

    def node(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.parts.node(op, *inputs, name=self.label, **attrs)

    def reshaped(self, name: str, old: Sequence[int], new: Sequence[int]) -> str:
        return name if tuple(old) == tuple(new) else self.node("reshape", name, shape=tuple(new))

    def constant(self, x: Any, name: str = "") -> str:
        if name_of(x.dtype) not in NUMBERS:
            raise Unsupported(f"the type {name_of(x.dtype)}")
        values = array_of(x)
        self.infinite |= values.dtype.kind not in "biu" and bool(np.isinf(values).any())
        return self.parts.constant(name or f"{self.label}_constant", values)

    def filled(self, x: Any) -> str:
        if x.numel() < 2 or not (x == (first := x.flatten()[0])).all():
            return self.constant(x)
        return self.node("expand", self.constant(first), shape=tuple(x.shape))

    def unwritten(self, x: Any) -> str:
        if x.numel() < 2:
            self._unwritten.add(name := self.constant(x))
            return name
        first = x.as_strided((), ())
        return self.node("expand", self.unwritten(first), shape=tuple(x.shape))

    def shows_unwritten(self, graph: Graph) -> bool:
        """Whether an output changes with what new memory holds. Much is allocated only to be overwritten."""
        others = {c.name: np.zeros_like(c.array) for c in graph.constants if c.name in self._unwritten}
        if not others or typing_of(graph).gap:
            return bool(others)
        inputs = [np.ones([int(n) for n in port.shape], numpy_type(port.dtype)) for port in graph.inputs]
        old, new = (run_machine(each, inputs) for each in (graph, graph.with_weights(others)))
        return any(a.tobytes() != b.tobytes() for a, b in zip(old, new, strict=True))

    def outside_writes(self, exposed: Sequence[Any]) -> list[str]:
        """The writes that outlast the run, and that are not among its results."""
        seen = set(map(private.storage_of, exposed))
        kept = (
            each
            for key, each in self._storages.items()
            if each.is_outside and each.is_written and key not in seen
        )
        return [
            f"a write to a {name_of(each.tensor.dtype)}{list(each.tensor.shape)} that the program keeps"
            for each in kept
        ]

    def is_known(self, x: Any) -> bool:
        return private.storage_of(x) in self._storages

    def is_fixed(self, x: Any) -> bool:
        return x.is_mkldnn or not self.is_known(x) or self._storages[private.storage_of(x)].is_fixed

    def is_written(self, x: Any) -> bool:
        return self.is_known(x) and self._storages[private.storage_of(x)].is_written

    def bind(self, x: Any, name: str, is_fixed: bool = False, is_outside: bool = False) -> None:
        layout = Layout.of(x)
        new = _Storage(x, layout, is_fixed, is_outside=is_outside)
        self._storages.setdefault(private.storage_of(x), new).values[layout] = name

    def read(self, x: Any) -> str:
        if x.is_mkldnn:
            return self.constant(x)
        storage, layout = self._storages.get(private.storage_of(x)), Layout.of(x)
        if storage is None or (layout not in storage.values and storage.is_fixed):
            self.bind(x, self.constant(x), is_fixed=True, is_outside=True)
        elif layout not in storage.values:
            self.bind(x, self._view(storage, layout))
        return self._storages[private.storage_of(x)].values[layout]

    def write(self, x: Any, name: str, is_fixed: bool) -> None:
        self.read(x)
        storage, layout = self._storages[private.storage_of(x)], Layout.of(x)
        if layout.dtype != storage.whole.dtype or not layout.covers(storage.size):
            if storage.is_outside and storage.is_fixed and not storage.whole.covers(storage.size):
                self.read(everything := x.as_strided((storage.size,), (1,), 0))
                storage.whole = Layout.of(everything)
            name = self.node(
                "aten.write_strided",
                self._flat(storage, layout),
                name,
                strides=layout.strides,
                offset=layout.offset,
            )
            layout, is_fixed = Layout((storage.size,), (1,), 0, layout.dtype), is_fixed and storage.is_fixed
        storage.whole, storage.values = layout, {layout: name}
        storage.is_fixed, storage.is_written = is_fixed, True

    def _flat(self, storage: _Storage, wanted: Layout) -> str:
        whole = storage.whole
        if wanted.dtype != whole.dtype or not whole.covers(storage.size):
            raise Unsupported("a view that reads memory as another type, or beyond its tensor,")
        name = storage.values[whole]
        if whole.order != sorted(whole.order):
            name = self.node("transpose", name, axes=whole.order)
        return self.reshaped(name, whole.shape, (storage.size,))

    def _view(self, storage: _Storage, layout: Layout) -> str:
        flat, order = self._flat(storage, layout), layout.order
        if not layout.covers(storage.size):
            return self.node(
                "aten.read_strided", flat, shape=layout.shape, strides=layout.strides, offset=layout.offset
            )
        name = self.reshaped(flat, (storage.size,), [layout.shape[axis] for axis in order])
        return (
            name
            if order == sorted(order)
            else self.node("transpose", name, axes=[*map(order.index, sorted(order))])
        )
