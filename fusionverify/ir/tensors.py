"""The primitive tensor operations. They check and infer shapes, and leave the numbers to an engine."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import INTEGERS, Array, Number, numpy_type, stored
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.index_maps import (
    Broadcast,
    Concat,
    IndexMap,
    IndexTable,
    Reshape,
    Slice,
    Take,
    Transpose,
    Where,
)
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Expr, Loops, Var
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import COMPARISONS, OPERATIONS, compute
from fusionverify.ir.sizes import bound_sizes, loop_work, specialise_loops
from fusionverify.ir.symbols import Symbolic, is_symbolic, may_equal
from fusionverify.ir.wellformed import check_dtype, check_loops, check_operands

Shape = tuple[int, ...]
"""While the types of a graph with open sizes are inferred, a size may also be `Symbolic`."""


class Fixed:
    """The values of a tensor that depends on no input, such as a shape. They are computed when asked for."""

    __slots__ = ("_args", "_compute", "_values")

    def __init__(self, make: Callable[..., Any], *args: "Fixed") -> None:
        self._compute, self._args = make, args
        self._values: Array | None = None

    def __call__(self) -> Array:
        if self._values is None:
            self._values, self._args = np.asarray(self._compute(*(arg() for arg in self._args))), ()
        return self._values


class Tensor(NamedTuple):
    shape: Shape
    dtype: str
    data: Any = None
    fixed: Fixed | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class OpenSetting(Unsupported):
    pass


def numbers(x: Tensor) -> list[Any]:
    if x.fixed is None:
        raise OpenSetting("a shape, an axis or another setting that depends on the input")
    return list(x.fixed().ravel().tolist())


def integers(x: Tensor) -> list[int]:
    if x.dtype not in INTEGERS:
        raise bad_shape(f"a shape or an axis has the type {x.dtype}")
    return numbers(x)


class Engine(Protocol):
    """A number domain on whole tensors. Each method returns the `data` of the result."""

    def literal(self, values: Array, dtype: str) -> Any: ...

    def const(self, value: Number, dtype: str) -> Any: ...

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Any: ...

    def matmul(self, a: Tensor, b: Tensor) -> Any: ...

    def reduce(self, op: str, x: Tensor) -> Any:
        """Fold the last axis, which is not empty."""

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Any: ...

    def gather(self, table: Tensor, indices: Tensor) -> Any:
        """Rows of the table. An index out of range is undefined."""

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> Sequence[Any]:
        """The parameters at these positions, after a run in which the first ones start as the arguments."""


def bad_shape(detail: str) -> Malformed:
    return Malformed(Reason.ILL_FORMED, detail)


@lru_cache(4096)
def broadcast(*shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        known = {size for size in sizes if size != 1 and not is_symbolic(size)}
        if len(known) > 1:
            raise bad_shape(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(known.pop() if known else next((size for size in sizes if size != 1), 1))
    return tuple(result)


def same_shape(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) == len(b) and all(map(may_equal, a, b)))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise bad_shape(f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


def _sliced_size(size: Any, part: slice) -> Any:
    if not is_symbolic(size, part.start, part.stop):
        return len(range(size)[part])
    start, stop, step = part.start or 0, size if part.stop is None else part.stop, part.step or 1
    if step < 0:
        return Symbolic.named(f"({size})[{start}:{stop}:{step}]")
    start, stop = (
        at + size if at < 0 else size if at is stop and not is_symbolic(at) and at >= 2**30 else at
        for at in (start, stop)
    )
    return max((stop - start + step - 1) // step, 0)


def _on_fixed(op: str, dtype: str, *args: Array) -> Array:
    if all(arg.dtype != object for arg in args):
        return compute(op, dtype, args)
    if dtype not in INTEGERS or op not in (
        "add",
        "sub",
        "mul",
        "div",
        "min",
        "max",
        "select",
        "cast",
        *COMPARISONS,
    ):
        raise Unsupported(f"{op} of a symbolic size")
    return np.asarray((operator.floordiv if op == "div" else OPERATIONS[op])(*args))


class Tensors:
    """Without an engine this is shape inference. `work` counts the scalar operations so far.

    `opset` and `outputs` belong to the node that is being applied: its graph's opset, and how many results it has.
    """

    broadcast: Callable[..., Shape] = staticmethod(broadcast)

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine
        self.work = 0
        self.opset: int | None = None
        self.outputs = 1

    @property
    def computes(self) -> bool:
        return self._engine is not None

    def _result(
        self, shape: Shape, dtype: str, work: int, make: Callable[[Engine], Any], fixed: Fixed | None = None
    ) -> Tensor:
        self.work += work
        return Tensor(shape, dtype, make(self._engine) if self._engine else None, fixed)

    def literal(self, values: Array, dtype: str) -> Tensor:
        check_dtype(dtype)
        return self._result(
            values.shape, dtype, values.size, lambda e: e.literal(values, dtype), Fixed(lambda: values)
        )

    def sizes(self, sizes: Sequence[int]) -> Tensor:
        return self.literal(np.array(sizes, object if is_symbolic(*sizes) else np.int64), "int64")

    def positions(self, first: Any, last: Any, step: Any, dtype: str) -> Tensor:
        """From `first` up to `last`, of which one is an open size."""
        if step != 1:
            raise Unsupported("a range whose length depends on a symbolic size")
        return Tensor((last - first,), dtype)

    def const(self, value: Number, dtype: str) -> Tensor:
        if is_symbolic(value):
            return Tensor((), dtype)
        number = stored(value, dtype)
        return self._result(
            (), dtype, 0, lambda e: e.const(number, dtype), Fixed(lambda: numpy_type(dtype).type(number))
        )

    def map(self, op: str, *operands: Tensor | Number, dtype: str | None = None) -> Tensor:
        """An elementwise operator. Plain numbers take the type of the last tensor."""
        like = next(each for each in reversed(operands) if isinstance(each, Tensor))
        args = [each if isinstance(each, Tensor) else self.const(each, like.dtype) for each in operands]
        result = dtype or ("bool" if op in COMPARISONS else like.dtype)
        check_operands(op, [arg.dtype for arg in args], result)
        if op == "select" and self._engine and (known := args[0].fixed):
            return self.merge(known(), args[1], args[2])
        shape, fixed = (
            self.broadcast(*(arg.shape for arg in args)),
            _fixed(partial(_on_fixed, op, result), args),
        )
        return self._result(shape, result, math.prod(shape), lambda e: e.map(op, result, args), fixed)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        check_dtype(dtype)
        return x if x.dtype == dtype else self.map("cast", x, dtype=dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Both operands have two dimensions or more."""
        check_operands("add", [a.dtype, b.dtype], a.dtype)
        if not may_equal(a.shape[-1], b.shape[-2]):
            raise bad_shape(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
        shape = (*self.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if not a.shape[-1]:
            return self.expand(self.const(0, a.dtype), shape)
        return self._result(shape, a.dtype, 2 * math.prod(shape) * a.shape[-1], lambda e: e.matmul(a, b))

    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The reduced axes are kept, with size 1."""
        check_operands(op, [x.dtype, x.dtype], x.dtype)
        folded = sorted({axis_of(axis, x.rank) for axis in axes})
        kept = [axis for axis in range(x.rank) if axis not in folded]
        front, count = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in folded)
        shape = tuple(1 if axis in folded else size for axis, size in enumerate(x.shape))
        if not count:
            low, high = INTEGERS.get(x.dtype, (-math.inf, math.inf))
            return self.expand(self.const({"add": 0, "mul": 1, "max": low, "min": high}[op], x.dtype), shape)
        rows = self.reshape(self.transpose(x, kept + folded), (*front, count))
        fold: Any = OPERATIONS[op]
        fixed = _fixed(lambda values: fold.reduce(values, -1, values.dtype), [rows])
        return self.reshape(self._result(front, x.dtype, x.size, lambda e: e.reduce(op, rows), fixed), shape)

    def _moved(self, move: IndexMap, *args: Tensor) -> Tensor:
        return self._result(
            move.shape, args[0].dtype, 0, lambda e: e.rearrange(move, args), _fixed(move, args)
        )

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        axes = [axis_of(axis, x.rank) for axis in order]
        if sorted(axes) != list(range(x.rank)):
            raise bad_shape(f"{list(order)} is not a permutation of {x.rank} axes")
        if axes == sorted(axes):
            return x
        return self._moved(Transpose(tuple(x.shape[axis] for axis in axes), tuple(axes)), x)

    def reshape(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        known = math.prod(size for size in sizes if size != -1)
        shape = tuple(x.size // known if size == -1 and known else size for size in sizes)
        if not may_equal(math.prod(shape), x.size) or min(shape, default=0) < 0 or list(sizes).count(-1) > 1:
            raise bad_shape(f"the shape {x.shape} cannot become {tuple(sizes)}")
        return x if shape == x.shape else self._moved(Reshape(shape, x.shape), x)

    def expand(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        if min(sizes, default=0) < 0:
            raise bad_shape(f"{x.shape} cannot be expanded to {tuple(sizes)}")
        shape = self.broadcast(x.shape, tuple(sizes))
        return x if shape == x.shape else self._moved(Broadcast(shape, x.shape), x)

    def slice(self, x: Tensor, axis: int, part: slice) -> Tensor:
        axis = axis_of(axis, x.rank)
        shape = (*x.shape[:axis], _sliced_size(x.shape[axis], part), *x.shape[axis + 1 :])
        return self._moved(Slice(shape, axis, x.shape[axis], part.start, part.stop, part.step), x)

    def merge(self, mask: Array, a: Tensor, b: Tensor) -> Tensor:
        """`a` where a fixed mask holds, and `b` elsewhere."""
        shape = self.broadcast(mask.shape, a.shape, b.shape)
        if mask.all() or not mask.any():
            return self.expand(a if mask.all() else b, shape)
        return self._moved(Where(shape, IndexTable(mask), (a.shape, b.shape)), a, b)

    def choose(self, x: Tensor, axis: int, positions: Array) -> Tensor:
        """The slices at these fixed positions along an axis, whose place the axes of `positions` take."""
        axis = axis_of(axis, x.rank)
        shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
        return self._moved(Take(shape, axis, x.shape[axis], IndexTable(positions)), x)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, axis = parts[0], axis_of(axis, parts[0].rank)
        others = [(*part.shape[:axis], 0, *part.shape[axis + 1 :]) for part in parts]
        if not all(
            p[1] == first.dtype and p.rank == first.rank and same_shape(s, others[0])
            for p, s in zip(parts, others, strict=True)
        ):
            raise bad_shape(
                f"{', '.join(f'{p.dtype}{list(p.shape)}' for p in parts)} cannot be joined on axis {axis}"
            )
        sizes = tuple(part.shape[axis] for part in parts)
        shape = (*first.shape[:axis], sum(sizes), *first.shape[axis + 1 :])
        return self._moved(Concat(shape, axis, sizes), *parts)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        check_operands("mod", [indices.dtype] * 2, indices.dtype)
        if not table.shape[0]:
            raise bad_shape("an empty table is indexed")
        if indices.fixed and not is_symbolic(*indices.shape, table.shape[0]):
            at = indices.fixed()
            if at.dtype != object and ((at >= 0) & (at < table.shape[0])).all():
                return self.choose(table, 0, at)
        shape = indices.shape + table.shape[1:]
        if not table.size:  # The index is checked even if its row is empty.
            self.gather(self.expand(self.const(0, "int64"), table.shape[:1]), indices)
        return self._result(shape, table.dtype, indices.size * table.size, lambda e: e.gather(table, indices))

    def call(
        self, program: Loops, args: Sequence[Tensor], results: Sequence[int], passed: Sequence[int] = ()
    ) -> list[Tensor]:
        """The first parameters are the arguments, and the rest start unwritten. Only `results` may be written.

        With `passed`, the parameters that are sizes get these values, and count as none of the above.
        """
        check_loops(program)
        names = [each.name for each in program.params if passed and each.scope == "size"]
        program = (
            replace(program, params=tuple(p for p in program.params if p.name not in names))
            if names
            else program
        )
        sizes = bound_sizes(program, [arg.shape for arg in args], dict(zip(names, passed, strict=True)))
        types = [
            Tensor(tuple(_size(n, sizes) for n in buffer.shape), buffer.dtype) for buffer in program.params
        ]
        fits = all(
            arg.dtype == each.dtype and same_shape(arg.shape, each.shape)
            for arg, each in zip(args, types, strict=False)
        )
        if not fits or len(args) > len(types) or not all(0 <= at < len(types) for at in results):
            raise bad_shape("a call does not match the parameters of its loop program")
        if is_symbolic(*sizes.values()):
            return [types[at] for at in results]
        concrete = specialise_loops(program, sizes) if sizes else program
        self.work += loop_work(concrete)
        made = self._engine.call(concrete, args, results) if self._engine else [None] * len(results)
        return [types[at]._replace(data=data) for at, data in zip(results, made, strict=True)]

    @contextmanager
    def only_if(self, condition: Tensor) -> Iterator[None]:
        """What is computed inside cannot trap unless this scalar holds."""
        guards = getattr(self._engine, "guards", None)
        if guards is not None:
            guards.append(condition.data.item() if isinstance(condition.data, np.ndarray) else condition.data)
        yield
        if guards is not None:
            guards.pop()


def _fixed(make: Callable[..., Any], args: Sequence[Tensor]) -> Fixed | None:
    known = [arg.fixed for arg in args if arg.fixed]
    return Fixed(make, *known) if len(known) == len(args) else None


def _size(size: int | Expr, sizes: Mapping[str, int]) -> Any:
    if isinstance(size, int) or not is_symbolic(*sizes.values()):
        return value_of(size, sizes)
    return sizes[size.name] if isinstance(size, Var) else Symbolic.named(repr(size))
