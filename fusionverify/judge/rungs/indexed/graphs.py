"""The formulas of a graph whose sizes are open. Its operators run as they are defined, on these primitives."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import INTEGERS, Array, Number, holds, numpy_type, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.index_maps import Broadcast, Concat, IndexMap, Reshape, Slice, Take, Transpose, Where
from fusionverify.ir.loops import Loops, Var
from fusionverify.ir.sizes import loop_sizes
from fusionverify.ir.tensors import Engine, Fixed, Shape, Tensor, Tensors, axis_of, bad_shape
from fusionverify.judge.rungs.indexed.indices import Conditions, Position, lone_name
from fusionverify.judge.rungs.indexed.loops import LoopFormulas
from fusionverify.judge.rungs.indexed.paths import OpenSize, SizePath, position
from fusionverify.judge.rungs.indexed.terms import ZERO, Formula, Formulas, added, expanded

_FEW = 16


def _is_open(*sizes: object) -> bool:
    return any(isinstance(each, OpenSize) for each in sizes)


def _plain(shape: Sequence[object]) -> list[Position]:
    """Two of these are equal only if they are written alike, so comparing them makes no new branch."""
    return [*map(position, shape)]


class FormulaEngine:
    """The data of a tensor is the formula of its general element."""

    def __init__(self, formulas: Formulas) -> None:
        self._formulas, self._space = formulas, formulas.space

    def _axes(self, shape: Shape) -> list[Position]:
        return self._space.axes(_plain(shape))

    def _at(self, x: Tensor, indices: Sequence[Position], given: Conditions = ()) -> Formula:
        """A tensor of a lower rank, or with a size of 1, is broadcast."""
        pairs = zip(self._axes(x.shape), indices[len(indices) - x.rank :], strict=True)
        values = {name: index for own, index in pairs if (name := lone_name(own)) and own != index}
        return self._formulas.put(x.data, values, given) if values else x.data

    def literal(self, values: Array, dtype: str) -> Formula:
        axes = [each for each in self._axes(values.shape) if each != 0]
        if values.dtype == object:
            sizes = _plain(values.ravel().tolist())
            is_one = len(sizes) == 1
            return (
                self._formulas.index(sizes[0], dtype)
                if is_one
                else self._formulas.leaf(("sizes",), [*axes, *sizes])
            )
        if not values.size or (values.flat[0] == values.flat[-1] and (values == values.flat[0]).all()):
            return self._formulas.constant(widest(values.ravel()[:1]).item()) if values.size else ZERO
        return self._table(values, axes)

    def _table(self, values: Array, axes: Sequence[Position]) -> Formula:
        digest = hashlib.sha256(np.ascontiguousarray(values).view(np.uint8).data).digest()
        kind = "constant" if np.isfinite(values).all() else "infinite"
        return self._formulas.leaf((kind, digest, values.dtype.name, values.squeeze().shape), axes)

    def const(self, value: Number, dtype: str) -> Formula:
        return self._formulas.constant(value)

    def positions(self, first: Any, step: int, count: Any, dtype: str) -> Formula:
        return self._formulas.index(position(first) + step * self._axes((count,))[0], dtype)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Formula:
        axes = self._axes(_broadcast(*(each.shape for each in args)))
        return self._formulas.apply(op, dtype, [self._at(each, axes) for each in args], args[-1].dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Formula:
        *batch, row, column = self._axes((*_broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
        step = self._space.variable(depth := position(a.shape[-1]), f"ik<{depth}>")
        operands = [self._at(a, [*batch, row, step]), self._at(b, [*batch, step, column])]
        product = self._formulas.apply("mul", a.dtype, operands)
        return self._formulas.fold("add", filter(None, [lone_name(step)]), (), product)

    def reduce(self, op: str, x: Tensor) -> Formula:
        name = lone_name(self._axes(x.shape)[-1])
        return self._formulas.fold(op, [name], (), x.data) if name else x.data

    def gather(self, table: Tensor, indices: Tensor) -> Formula:
        axes = self._axes(indices.shape + table.shape[1:])
        row = self._space.variable(rows := position(table.shape[0]), f"ir<{rows}>")
        at = self._at(indices, axes[: indices.rank])
        return self._formulas.lookup(self._at(table, [row, *axes[indices.rank :]]), row, rows, at)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Formula:
        axes, x, formulas = self._axes(move.shape), args[0], self._formulas
        match move:
            case Transpose():
                return self._at(x, [axes[move.axes.index(k)] for k in range(len(axes))])
            case Broadcast():
                return self._at(x, axes)
            case Reshape():
                return self._at(x, self._reshaped(axes, _plain(move.shape), _plain(move.source)))
            case Slice(axis=k):
                is_open = _is_open(move.size, move.start, move.stop)
                first = move.start if is_open else range(move.size)[move.start : move.stop : move.step].start
                return self._at(x, [*axes[:k], position(first) + axes[k] * (move.step or 1), *axes[k + 1 :]])
            case Concat(axis=k):
                parts, start = [], 0
                for part, size in zip(args, _plain(move.sizes), strict=True):
                    inside = (axes[k] - start, start + size - 1 - axes[k])
                    if size != 0:
                        own = self._at(part, [*axes[:k], axes[k] - start, *axes[k + 1 :]])
                        parts.append(expanded(formulas.where(inside), own))
                    start += size
                return added(*parts)
            case Take(axis=k):
                return self._taken(x, k, move.positions.values, axes)
            case Where():
                mask = Tensor(move.mask.values.shape, "bool", self.literal(move.mask.values, "bool"))
                return self.map("select", x.dtype, [mask, *args])
        raise Unsupported("this move")

    def _taken(self, x: Tensor, k: int, places: Array, axes: Sequence[Position]) -> Formula:
        """Places that rise evenly are an index, and any others a table."""
        own, rest = axes[k : k + places.ndim], axes[k + places.ndim :]
        steps = [int(np.diff(places, axis=d).flat[0]) if n > 1 else 0 for d, n in enumerate(places.shape)]
        even = (
            sum(step * grid for step, grid in zip(steps, np.indices(places.shape), strict=True))
            + places.flat[0]
        )
        if (places == even).all() and places.min() >= 0:
            index = int(places.flat[0]) + sum(step * each for step, each in zip(steps, own, strict=True))
            return self._at(x, [*axes[:k], index, *rest])
        row = self._space.variable(rows := position(x.shape[k]), f"ir<{rows}>")
        at = self._table(places, [each for each in own if each != 0])
        return self._formulas.lookup(self._at(x, [*axes[:k], row, *rest]), row, rows, at, may_trap=False)

    def _reshaped(
        self, axes: Sequence[Position], shape: list[Position], source: list[Position]
    ) -> list[Position]:
        """Where the first sizes have the same product on both sides, they have nothing to do with the others."""
        ends = [(j, k) for j in range(1, len(shape)) for k in range(1, len(source))]
        j, k = next(((j, k) for j, k in ends if math.prod(shape[:j]) == math.prod(source[:k])), (0, 0))
        if j:
            return self._reshaped(axes[:j], shape[:j], source[:k]) + self._reshaped(
                axes[j:], shape[j:], source[k:]
            )
        flat = reduce(lambda at, each: at * each[1] + each[0], zip(axes, shape, strict=True), 0)
        above = [self._space.quotient(flat, math.prod(source[k + 1 :])) for k in range(len(source))]
        return [own - outer * size for own, outer, size in zip(above, [0, *above], source, strict=False)]

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> Sequence[Any]:
        raise Unsupported("a call without its sizes")

    def called(self, program: Loops, sizes: dict[str, Position], args: Sequence[Tensor]) -> LoopFormulas:
        return LoopFormulas(program, self._formulas, sizes, [partial(self._at, each) for each in args])


def _broadcast(*shapes: Shape) -> Shape:
    def both(a: Any, b: Any) -> Any:
        if position(b) in (1, position(a)) or position(a) == 1:
            return b if position(a) == 1 else a
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        raise bad_shape(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")

    rank = max(map(len, shapes))
    return tuple(
        reduce(both, sizes) for sizes in zip(*((1,) * (rank - len(x)) + x for x in shapes), strict=True)
    )


class OpenTensors(Tensors):
    """Where a size is open, these follow the rules for numbers to the letter, and compare no more than they must."""

    broadcast = staticmethod(_broadcast)

    def __init__(self, path: SizePath, formulas: Formulas | None) -> None:
        self._path, self._formulas, self._own = path, formulas, FormulaEngine(formulas) if formulas else None
        super().__init__(self._own)

    def _result(
        self, shape: Shape, dtype: str, work: int, make: Callable[[Engine], Any], fixed: Fixed | None = None
    ) -> Tensor:
        sizes, fixed = _plain(shape), None if _is_open(*shape) else fixed
        if self._own is None or 0 in sizes:
            return Tensor(shape, dtype, ZERO, fixed)
        self._path.space.effort.remaining()
        is_arithmetic = fixed and dtype in INTEGERS and math.prod(shape) <= _FEW
        return Tensor(
            shape,
            dtype,
            self._own.literal(fixed(), dtype) if fixed and is_arithmetic else make(self._own),
            fixed,
        )

    def sizes(self, sizes: Sequence[int]) -> Tensor:
        return self.literal(np.array(sizes, object if _is_open(*sizes) else np.int64), "int64")

    def const(self, value: Any, dtype: str) -> Tensor:
        if not _is_open(value):
            return super().const(value, dtype)
        if dtype in INTEGERS:
            return self.cast(self.literal(np.array(value, object), "int64"), dtype)
        return Tensor((), dtype, self._formulas and self._formulas.index(position(value), "count"))

    def positions(self, first: Any, last: Any, step: int, dtype: str) -> Tensor:
        if not holds(dtype, "int32") or dtype not in INTEGERS or _is_open(step):
            raise Unsupported(f"a range of {dtype} whose length is open")
        count = max((last - first + step - 1) // step if step > 0 else (first - last - step - 1) // -step, 0)
        return self._result((count,), dtype, 0, lambda e: e.positions(first, step, count, dtype))  # type: ignore[attr-defined]

    def map(self, op: str, *operands: Any, dtype: str | None = None) -> Tensor:
        """The arithmetic of sizes neither wraps nor rounds towards zero, so it must not need to."""
        x, is_count = operands[0], op == "cast" and dtype in ("float32", "float64")
        if is_count and x.fixed and x.size == 1 and _is_open(size := x.fixed().item()):
            return self.reshape(self.const(size, str(dtype)), x.shape)
        result = super().map(op, *operands, dtype=dtype)
        if not (result.fixed and result.dtype in INTEGERS and math.prod(result.shape) <= _FEW):
            return result
        values = result.fixed()
        if values.dtype == object and not _is_open(*values.flat):
            return self.literal(values.astype(numpy_type(result.dtype)), result.dtype)
        low, high = INTEGERS[result.dtype]
        is_wide = holds(result.dtype, "int32")
        if _is_open(*values.flat) and not all(
            (op != "div" or x >= 0) and (is_wide or low <= x <= high) for x in values.flat
        ):
            raise Unsupported(f"a size that leaves the range of {result.dtype}")
        return result

    def reshape(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        missing = [k for k, size in enumerate(sizes) if size == -1]
        known = math.prod(size for k, size in enumerate(sizes) if k not in missing)
        shape = tuple(x.size // known if k in missing and known else size for k, size in enumerate(sizes))
        if missing[1:] or any(size < 0 for size in shape) or math.prod(shape) != x.size:
            raise bad_shape(f"the shape {x.shape} cannot become {tuple(sizes)}")
        return x if _plain(shape) == _plain(x.shape) else self._moved(Reshape(shape, x.shape), x)

    def expand(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        if any(size < 0 for size in sizes):
            raise bad_shape(f"{x.shape} cannot be expanded to {tuple(sizes)}")
        shape = _broadcast(x.shape, tuple(sizes))
        return x if _plain(shape) == _plain(x.shape) else self._moved(Broadcast(shape, x.shape), x)

    def slice(self, x: Tensor, axis: int, part: Any) -> Tensor:
        axis, step = axis_of(axis, x.rank), (part.step or 1).__index__()
        size = x.shape[axis]
        if not _is_open(size, part.start, part.stop):
            return super().slice(x, axis, part)
        ends = (0, size) if step > 0 else (-1, size - 1)
        start, stop = (
            usual if at is None else min(max(at + size if at < 0 else at, ends[0]), ends[1])
            for at, usual in zip((part.start, part.stop), ends[:: 1 if step > 0 else -1], strict=True)
        )
        count = max(((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step), 0)
        move = Slice((*x.shape[:axis], count, *x.shape[axis + 1 :]), axis, size, start, stop, step)
        if _is_open(size, start, stop):
            return self._moved(move, x)
        return super().slice(
            x, axis, slice(start, None if stop < 0 else stop, step) if count else slice(0, 0)
        )

    def call(
        self, program: Loops, args: Sequence[Tensor], results: Sequence[int], passed: Sequence[int] = ()
    ) -> list[Tensor]:
        params = [each for each in program.params if not (passed and each.scope == "size")]
        names = [each.name for each in program.params if each not in params]
        sizes = dict(zip(names, _plain(passed), strict=True))
        for buffer, arg in zip(params, args, strict=False):
            given = zip(buffer.shape, _plain(arg.shape), strict=True)
            sizes |= {own.name: size for own, size in given if isinstance(own, Var)}
        if set(loop_sizes(program)) - sizes.keys() or any(at < len(args) for at in results):
            raise Unsupported("a call that leaves a size open, or writes in place,")
        formulas = self._formulas or Formulas(self._path.space, False, False)
        whole = Loops(tuple(params), program.allocs, program.body if self._own else ())
        run = FormulaEngine(formulas).called(whole, sizes, args)
        shapes = [tuple(map(self._path.size, run.shape(each))) for each in params]
        if any(arg.shape != shape for arg, shape in zip(args, shapes, strict=False)):
            raise bad_shape("a call does not match the parameters of its loop program")
        return [Tensor(shapes[at], params[at].dtype, run.result(params[at])) for at in results]
