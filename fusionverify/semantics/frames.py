"""Many iterations at once, and the memory that they work on, for `lanes`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Buffer
from fusionverify.ir.tensors import Tensor, Tensors


@dataclass(frozen=True)
class Frame:
    """Each loop adds an axis in front, and every array broadcasts to `shape`.

    The time of a lane is `offset`, which depends on the statement alone, plus all of the `clocks`.
    """

    shape: tuple[int, ...] = ()
    env: Mapping[str, Array] = field(default_factory=dict)
    clocks: tuple[Array, ...] = ()
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def lanes(self) -> Array:
        return np.arange(self.size).reshape(self.shape)

    def aligned(self, values: Array) -> Array:
        return values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)

    def binding(self, values: Mapping[str, Array]) -> "Frame":
        return Frame(
            self.shape,
            {**self.env, **{name: np.asarray(x) for name, x in values.items()}},
            self.clocks,
            self.offset,
        )

    def later(self, ticks: int) -> "Frame":
        return Frame(self.shape, self.env, self.clocks, self.offset + ticks)

    def entered(self, steps: Array, stride: int) -> "Frame":
        return Frame(
            steps.shape[:1] + self.shape, self.env, (*self.clocks, np.asarray(steps * stride)), self.offset
        )

    def where(self, mask: Array) -> "Frame | None":
        """The lanes in which the mask holds. The axes on which it depends become one."""
        if mask.all() or not mask.any():
            return self if mask.all() else None
        mask = self.aligned(mask)
        axes = [axis for axis, size in enumerate(mask.shape) if size > 1]
        chosen = dict(zip(axes, np.nonzero(mask.squeeze()), strict=True))
        shape = tuple(
            len(chosen[k]) if k == axes[0] else 1 if k in axes else n for k, n in enumerate(self.shape)
        )

        def kept(values: Array) -> Array:
            values = self.aligned(values)
            if all(values.shape[axis] == 1 for axis in axes):
                return values
            grids = [
                (chosen[k] % n if k in axes else np.arange(n)).reshape(
                    [-1 if at == (axes[0] if k in axes else k) else 1 for at in range(values.ndim)]
                )
                for k, n in enumerate(values.shape)
            ]
            return np.asarray(values[tuple(grids)])

        return replace(
            self,
            shape=shape,
            env={name: kept(x) for name, x in self.env.items()},
            clocks=tuple(map(kept, self.clocks)),
        )

    def extremes(self, values: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The least and the greatest, along the axes that this shape lacks."""
        values, shape = self.aligned(values), (1,) * (len(self.shape) - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(values.shape) if size > shape[axis])
        return (
            (values.min(axes, keepdims=True), values.max(axes, keepdims=True)) if axes else (values, values)
        )

    def times(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The first and the last time at which each of the cells of this shape is reached."""
        first = last = np.asarray(self.offset + sum(int(clock) for clock in self.clocks if not clock.ndim))
        for low, high in (self.extremes(clock, shape) for clock in self.clocks if clock.ndim):
            first, last = first + low, last + high
        return first, last


class Overtaken(Exception):
    """Its arguments are the times of two accesses that were made in the wrong order."""


class Memory:
    """Each cell points into one of the tensors that were stored, so that a store copies nothing."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], copies: int, is_timed: bool) -> None:
        self._buffer, self.shape, self.size = buffer, shape, math.prod(shape)
        self._cells = self.size * copies
        self._pieces: dict[int, Tensor] = {}
        self._uses: dict[int, int] = {}
        self._where: Array | None = None
        self._latest: tuple[Array, Tensor] | None = None
        self._times = np.full((2, self._cells), -1) if is_timed else np.zeros(0)

    def fill(self, values: Tensor) -> None:
        self._pieces, self._uses = {0: values}, {0: self._cells}

    def write(self, t: Tensors, cells: Array, values: Tensor) -> None:
        """The latest store is only noted, since the next access often goes to the same cells."""
        if self._latest and not self._is_latest(cells):
            self._settle(t)
        self._latest = cells, values

    def _is_latest(self, cells: Array) -> bool:
        return self._latest is not None and (
            cells is self._latest[0]
            or (cells.size == self._latest[0].size and np.array_equal(cells.ravel(), self._latest[0].ravel()))
        )

    def _settle(self, t: Tensors) -> None:
        if self._latest is None:
            return
        cells, values, self._latest = (
            self._latest[0].ravel(),
            t.reshape(self._latest[1], (self._latest[1].size,)),
            None,
        )
        if self._where is None:
            self._where = np.stack([np.full(self._cells, 0 if self._pieces else -1), np.arange(self._cells)])
        number, old = max(self._pieces, default=0) + 1, self._where[0, cells]
        for piece, count in zip(*np.unique(old[old >= 0], return_counts=True), strict=True):
            self._uses[piece] -= count
            if not self._uses[piece]:
                del self._uses[piece], self._pieces[piece]
        self._pieces[number], self._uses[number] = values, cells.size
        self._where[0, cells], self._where[1, cells] = number, np.arange(cells.size)

    def read(self, t: Tensors, cells: Array) -> Tensor:
        if not cells.size:
            return t.expand(t.const(0, self._buffer.dtype), cells.shape)
        if self._latest and self._is_latest(cells):
            return t.reshape(self._latest[1], cells.shape)
        self._settle(t)
        if self._where is None and self._pieces:
            return t.choose(self._pieces[0], 0, cells)
        if self._where is None or (low := (pieces := self._where[0, cells]).min()) < 0:
            raise Unsupported(f"a read of {self._buffer.name} where it is unwritten")
        places = np.asarray(self._where[1, cells])
        if low == pieces.max():
            return t.choose(self._pieces[low], 0, places)
        order = np.argsort(pieces, axis=None, kind="stable")
        numbers, starts = np.unique(pieces.ravel()[order], return_index=True)
        parts = [
            t.choose(self._pieces[k], 0, at)
            for k, at in zip(numbers, np.split(places.ravel()[order], starts[1:]), strict=True)
        ]
        return t.choose(t.concat(parts, 0), 0, np.argsort(order).reshape(cells.shape))

    def order(self, cells: Array, first: Array, last: Array, is_write: bool) -> None:
        """Note accesses that lie between two times. Raises `Overtaken`."""
        latest = np.maximum(self._times[1, cells], self._times[0, cells] if is_write else -1)
        if (late := latest > first).any():
            raise Overtaken(*(int(np.broadcast_to(time, late.shape)[late][0]) for time in (first, latest)))
        np.maximum.at(self._times[int(is_write)], cells, last)


def folded(
    t: Tensors, op: str, factors: Sequence[Tensor], shape: tuple[int, ...], axes: Sequence[int], widest: int
) -> Tensor:
    """The product of the factors, folded over some axes of `shape`. A large sum of products is a matrix product.

    Raises `MemoryError` rather than make a tensor of more than `widest` elements.
    """

    def extent(group: Sequence[Tensor]) -> tuple[int, ...]:
        return np.broadcast_shapes([1] * len(shape), *(each.shape for each in group))

    def product(group: Sequence[Tensor]) -> Tensor:
        whole = tuple(shape[k] if k in axes else n for k, n in enumerate(extent(group)))
        if math.prod(whole) > widest:
            raise MemoryError
        return t.expand(reduce(partial(t.map, "mul"), group), whole)

    if len(factors) == 1 or math.prod(extent(factors)) == max(each.size for each in factors):
        return t.reduce(op, product(factors), axes)
    first, *others = sorted(factors, key=lambda each: -each.size)
    groups = ([first], list[Tensor]())
    for each in others:
        groups[math.prod(extent([*groups[0], each])) > first.size].append(each)
    a, b = map(product, groups)
    rest = [k for k in range(len(shape)) if k not in axes]
    batch = [k for k in rest if a.shape[k] == b.shape[k]]
    rows, columns = ([k for k in rest if x.shape[k] > y.shape[k]] for x, y in ((a, b), (b, a)))
    count, height, depth, width = (
        math.prod(max(a.shape[k], b.shape[k]) for k in each) for each in (batch, rows, axes, columns)
    )
    left = t.reshape(t.transpose(a, [*batch, *rows, *axes, *columns]), (count, height, depth))
    right = t.reshape(t.transpose(b, [*batch, *rows, *axes, *columns]), (count, depth, width))
    order = [*batch, *rows, *columns, *axes]
    result = t.reshape(
        t.matmul(left, right), [1 if k in axes else max(a.shape[k], b.shape[k]) for k in order]
    )
    return t.transpose(result, np.argsort(order).tolist())
