"""Moves as data: for each element of a result, which element of which operand it is.

A map is applied to NumPy arrays by calling it. `reads` says the same thing as index expressions, which also
hold at symbolic sizes and can be handed to a solver.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from fusionverify.ir.dtypes import Array
from fusionverify.ir.indices import INTEGER_OPS
from fusionverify.ir.loops import Const, Expr, Op, Var
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.symbols import Size, Symbolic

_INDEX = "int64"
_TRUE, _FALSE = Const(1, "bool"), Const(0, "bool")


@dataclass(frozen=True, slots=True, eq=False)
class IndexTable:
    """Fixed positions or a fixed mask, compared by value. The array is not copied, and must not change."""

    values: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexTable) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash((self.values.shape, self.values.astype(np.int64).tobytes()))

    def __repr__(self) -> str:
        return " ".join(np.array2string(self.values, separator=", ").split())


class _Move(Struct, frozen=True):
    """`shape` is that of the result. As for a `Tensor`, any size may be `Symbolic`."""

    shape: tuple[int, ...]


class Transpose(_Move, frozen=True):
    axes: tuple[int, ...]

    def __call__(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.axes)


class Reshape(_Move, frozen=True):
    source: tuple[int, ...]

    def __call__(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)


class Broadcast(_Move, frozen=True):
    source: tuple[int, ...]

    def __call__(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.shape)


class Slice(_Move, frozen=True):
    """Python's slice of an axis that has `size` elements."""

    axis: int
    size: int
    start: int | None
    stop: int | None
    step: int | None

    def __call__(self, *arrays: Array) -> Array:
        return arrays[0][(slice(None),) * self.axis + (slice(self.start, self.stop, self.step),)]


class Take(_Move, frozen=True):
    """The axes of `positions` take the place of an axis that has `size` elements."""

    axis: int
    size: int
    positions: IndexTable

    def __call__(self, *arrays: Array) -> Array:
        taken: Array = np.take(arrays[0], self.positions.values.ravel(), self.axis)
        return taken.reshape(self.shape)


class Concat(_Move, frozen=True):
    """`sizes` are those of the operands along the axis."""

    axis: int
    sizes: tuple[int, ...]

    def __call__(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


class Where(_Move, frozen=True):
    """The first operand where the mask holds, and the second elsewhere. All three are broadcast."""

    mask: IndexTable
    sources: tuple[tuple[int, ...], tuple[int, ...]]

    def __call__(self, *arrays: Array) -> Array:
        return np.asarray(np.where(self.mask.values, *arrays))


class Composition(_Move, frozen=True):
    """What `compose` gives."""

    outer: IndexMap
    inner: IndexMap
    at: int

    def __call__(self, *arrays: Array) -> Array:
        end = self.at + arity(self.inner)
        return self.outer(*arrays[: self.at], self.inner(*arrays[self.at : end]), *arrays[end:])


IndexMap: TypeAlias = Transpose | Reshape | Broadcast | Slice | Take | Concat | Where | Composition


def compose(outer: IndexMap, inner: IndexMap, at: int = 0) -> Composition:
    """The result of `inner` is the operand `at` of `outer`, and its own operands take that one's place."""
    return Composition(outer.shape, outer, inner, at)


def arity(move: IndexMap) -> int:
    match move:
        case Concat():
            return len(move.sizes)
        case Where():
            return 2
        case Composition():
            return arity(move.outer) + arity(move.inner) - 1
    return 1


class Read(NamedTuple):
    """Where `condition` holds, the result's element is the one at `indices` of this operand."""

    operand: int
    indices: tuple[Expr, ...]
    condition: Expr = _TRUE


def reads(move: IndexMap, index: Sequence[Expr]) -> list[Read]:
    """What the element at this index, of type int64, is read from.

    Invariant: for an index within `move.shape`, exactly one condition holds, and its read is within bounds.
    A symbolic size becomes a variable of its name. So does a quotient that `Symbolic` has given a name.
    """
    if 0 in move.shape:
        return []
    match move:
        case Transpose():
            return [Read(0, tuple(index[move.axes.index(axis)] for axis in range(len(index))))]
        case Reshape():
            return [Read(0, _unravelled(_ravelled(index, move.shape), move.source))]
        case Broadcast():
            return [Read(0, _unbroadcast(index, move.shape, move.source))]
        case Slice():
            position = _op("add", _first_of_slice(move), _op("mul", index[move.axis], move.step or 1))
            return [Read(0, (*index[: move.axis], position, *index[move.axis + 1 :]))]
        case Take():
            positions = move.positions.values
            end = move.axis + positions.ndim
            position = _looked_up(positions, index[move.axis : end])
            if (positions < 0).any():
                position = _from_the_end(position, move.size)
            return [Read(0, (*index[: move.axis], position, *index[end:]))]
        case Concat():
            return list(_concat_reads(move, index))
        case Where():
            mask = move.mask.values
            bit = _looked_up(mask, _unbroadcast(index, move.shape, mask.shape))
            return [
                Read(operand, _unbroadcast(index, move.shape, source), _op(comparison, bit, 0))
                for operand, (source, comparison) in enumerate(zip(move.sources, ("ne", "eq"), strict=True))
            ]
        case Composition():
            return list(_composed_reads(move, index))


def disagreement(a: IndexMap, b: IndexMap) -> list[Expr]:
    """Conditions that can all hold just if two maps to one shape differ, at the index `index.0`, `index.1`, …"""
    if a.shape != b.shape:
        raise ValueError(f"the maps give the shapes {a.shape} and {b.shape}")
    index = [Var(f"index.{axis}", _INDEX) for axis in range(len(a.shape))]
    bounds = [_within(position, 0, size) for position, size in zip(index, a.shape, strict=True)]
    differs: Expr = _FALSE
    others = reads(b, index)
    for one in reads(a, index):
        for other in others:
            both_apply = _op("and", one.condition, other.condition)
            differs = _op("or", differs, _op("and", both_apply, _are_apart(one, other)))
    return [*bounds, differs]


def _are_apart(one: Read, other: Read) -> Expr:
    if one.operand != other.operand:
        return _TRUE
    apart: Expr = _FALSE
    for first, second in zip(one.indices, other.indices, strict=True):
        apart = _op("or", apart, _op("ne", first, second))
    return apart


def _concat_reads(move: Concat, index: Sequence[Expr]) -> Iterator[Read]:
    position, start = index[move.axis], 0
    for operand, size in enumerate(move.sizes):
        inside = (*index[: move.axis], _op("sub", position, start), *index[move.axis + 1 :])
        yield Read(operand, inside, _within(position, start, start + size))
        start += size


def _composed_reads(move: Composition, index: Sequence[Expr]) -> Iterator[Read]:
    for read in reads(move.outer, index):
        if read.operand < move.at:
            yield read
        elif read.operand > move.at:
            yield read._replace(operand=read.operand + arity(move.inner) - 1)
        else:
            for operand, indices, condition in reads(move.inner, read.indices):
                yield Read(move.at + operand, indices, _op("and", read.condition, condition))


def _ravelled(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The position in row-major order."""
    flat = _expr(0)
    for position, size in zip(index, shape, strict=True):
        flat = _op("add", _op("mul", flat, size), position)
    return flat


def _unravelled(flat: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    last_first = []
    for size in reversed(shape[1:]):
        last_first.append(_op("floormod", flat, size))
        flat = _op("floordiv", flat, size)
    return (flat, *reversed(last_first)) if shape else ()


def _unbroadcast(index: Sequence[Expr], shape: Sequence[int], source: Sequence[int]) -> tuple[Expr, ...]:
    """A symbolic size that is not the result's may still turn out to be 1."""
    added = len(shape) - len(source)
    return tuple(
        position if size == whole else _select(_op("eq", size, 1), _expr(0), position)
        for position, whole, size in zip(index[added:], shape[added:], source, strict=True)
    )


def _first_of_slice(move: Slice) -> Expr:
    """Python clamps a start at both ends. Clamping at the far end leaves the slice empty, so it is left out."""
    is_forward, last = (move.step or 1) > 0, _op("sub", move.size, 1)
    if move.start is None:
        return _expr(0) if is_forward else last
    start = _from_the_end(_expr(move.start), move.size)
    return _op("max", start, 0) if is_forward else _op("min", start, last)


def _from_the_end(position: Expr, size: int) -> Expr:
    return _select(_op("lt", position, 0), _op("add", position, size), position)


def _looked_up(table: Array, index: Sequence[Expr]) -> Expr:
    """An element of a table, by bisection down to the runs that rise or fall evenly."""
    values, flat = table.ravel().astype(np.int64), _ravelled(index, table.shape)

    def part(start: int, stop: int) -> Expr:
        steps = np.diff(values[start:stop])
        step = int(steps[0]) if steps.size else 0
        if (steps == step).all():
            return _op("add", _op("mul", flat, step), int(values[start]) - step * start)
        middle = (start + stop) // 2
        return _select(_op("lt", flat, middle), part(start, middle), part(middle, stop))

    return part(0, values.size)


def _within(position: Expr, start: int, stop: int) -> Expr:
    return _op("and", _op("ge", position, start), _op("lt", position, stop))


def _expr(value: Expr | Size) -> Expr:
    if isinstance(value, Symbolic):
        total = _expr(0)
        for names, factor in value.terms:
            term = _expr(factor)
            for name in names:
                term = _op("mul", term, Var(name, _INDEX))
            total = _op("add", total, term)
        return total
    return value if isinstance(value, Expr) else Const(int(value), _INDEX)


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "and": 1, "or": 0}


def _op(name: str, left: Expr | Size, right: Expr | Size) -> Expr:
    """With constants folded and neutral operands dropped, so that a plain map prints plainly."""
    a, b = _expr(left), _expr(right)
    dtype = "bool" if name in COMPARISONS else a.dtype
    if isinstance(a, Const) and isinstance(b, Const):
        return Const(int(INTEGER_OPS[name](a.value, b.value)), dtype)
    if isinstance(a, Const) and name in ("add", "mul", "and", "or"):
        a, b = b, a
    if isinstance(b, Const) and b.value == _NEUTRAL.get(name):
        return a
    if name == "mul" and b == _expr(0):
        return b
    return Op(name, (a, b), dtype)


def _select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Op("select", (condition, then, otherwise), _INDEX)
