"""The primitive tensor operations. They check and infer shapes, and leave the numbers to an engine."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from fusionverify.ir.dtypes import INTEGERS, Array, Number, stored
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Loops
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.sizes import bind_sizes, loop_work
from fusionverify.ir.wellformed import check_dtype, check_loops, check_operands

Shape = tuple[int, ...]
_LARGEST_KNOWN = 64
_ON_KNOWN: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "eq": np.equal,
    "lt": np.less,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "cast": np.asarray,
}


class Tensor(NamedTuple):
    shape: Shape
    dtype: str
    data: Any = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Known(Tensor):
    """A small integer tensor whose values do not depend on any input, such as a shape."""

    values: Array


def _known(result: Tensor, args: Sequence[Tensor], compute: Callable[..., Any] | None) -> Tensor:
    if compute is None or result.dtype not in INTEGERS:
        return result
    values = [arg.values for arg in args if isinstance(arg, Known)]
    if len(values) < len(args) or result.size > _LARGEST_KNOWN:
        return result
    known = Known(*result)
    with np.errstate(all="ignore"):
        known.values = np.asarray(compute(*values)).astype(result.dtype)
    return known


def integers(x: Tensor) -> list[int]:
    if not isinstance(x, Known):
        raise Unsupported("a shape or an axis that depends on the input")
    return list(x.values.ravel().tolist())


class Engine(Protocol):
    """A number domain on whole tensors. Each method returns the `data` of the result."""

    def literal(self, values: Array, dtype: str) -> Any: ...
    def const(self, value: Number, dtype: str) -> Any: ...
    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Any: ...
    def matmul(self, a: Tensor, b: Tensor) -> Any: ...
    def reduce(self, op: str, x: Tensor) -> Any:
        """Fold the last axis, which is not empty."""

    def rearrange(self, move: Callable[..., Array], args: Sequence[Tensor]) -> Any: ...
    def gather(self, table: Tensor, indices: Tensor) -> Any:
        """Rows of the table. An index out of range is undefined."""

    def call(self, program: Loops, args: Sequence[Tensor], result: int) -> Any: ...


def bad_shape(detail: str) -> Malformed:
    return Malformed("ill-formed", detail)


@lru_cache(4096)
def broadcast(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise bad_shape(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise bad_shape(f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


class Tensors:
    """Without an engine this is shape inference. `work` counts the scalar operations so far."""

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine
        self.work = 0

    def _result(self, shape: Shape, dtype: str, work: int, compute: Callable[[Engine], Any]) -> Tensor:
        self.work += work
        return Tensor(shape, dtype, compute(self._engine) if self._engine else None)

    def literal(self, values: Array, dtype: str) -> Tensor:
        check_dtype(dtype)
        return _known(
            self._result(values.shape, dtype, values.size, lambda engine: engine.literal(values, dtype)),
            (),
            lambda: values,
        )

    def const(self, value: Number, dtype: str) -> Tensor:
        number = stored(value, dtype)
        return _known(
            self._result((), dtype, 0, lambda engine: engine.const(number, dtype)), (), lambda: number
        )

    def map(self, op: str, *operands: Tensor | Number, dtype: str | None = None) -> Tensor:
        """An elementwise operator. Plain numbers take the type of the last tensor."""
        like = next(each for each in reversed(operands) if isinstance(each, Tensor))
        args = [each if isinstance(each, Tensor) else self.const(each, like.dtype) for each in operands]
        result = dtype or ("bool" if op in COMPARISONS else like.dtype)
        check_operands(op, [arg.dtype for arg in args], result)
        shape = broadcast(*(arg.shape for arg in args))
        made = self._result(shape, result, math.prod(shape), lambda engine: engine.map(op, result, args))
        return _known(made, args, _ON_KNOWN.get(op))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        check_dtype(dtype)
        return x if x.dtype == dtype else self.map("cast", x, dtype=dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Both operands have two dimensions or more."""
        check_operands("add", [a.dtype, b.dtype], a.dtype)
        if a.shape[-1] != b.shape[-2]:
            raise bad_shape(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
        shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if not a.shape[-1]:
            return self.expand(self.const(0, a.dtype), shape)
        return self._result(
            shape, a.dtype, 2 * math.prod(shape) * a.shape[-1], lambda engine: engine.matmul(a, b)
        )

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
        return self.reshape(
            self._result(front, x.dtype, x.size, lambda engine: engine.reduce(op, rows)), shape
        )

    def _moved(self, shape: Shape, move: Callable[..., Array], *args: Tensor) -> Tensor:
        return _known(
            self._result(shape, args[0].dtype, 0, lambda engine: engine.rearrange(move, args)), args, move
        )

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        axes = [axis_of(axis, x.rank) for axis in order]
        if sorted(axes) != list(range(x.rank)):
            raise bad_shape(f"{list(order)} is not a permutation of {x.rank} axes")
        return self._moved(tuple(x.shape[axis] for axis in axes), lambda array: array.transpose(axes), x)

    def reshape(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        known = math.prod(size for size in sizes if size != -1)
        shape = tuple(x.size // known if size == -1 and known else size for size in sizes)
        if math.prod(shape) != x.size or min(shape, default=0) < 0 or list(sizes).count(-1) > 1:
            raise bad_shape(f"the shape {x.shape} cannot become {tuple(sizes)}")
        return x if shape == x.shape else self._moved(shape, lambda array: array.reshape(shape), x)

    def expand(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        shape = broadcast(x.shape, tuple(sizes))
        return self._moved(shape, lambda array: np.broadcast_to(array, shape), x)

    def slice(self, x: Tensor, axis: int, part: slice) -> Tensor:
        axis = axis_of(axis, x.rank)
        shape = (*x.shape[:axis], len(range(x.shape[axis])[part]), *x.shape[axis + 1 :])
        return self._moved(shape, lambda array: array[(np.s_[:],) * axis + (part,)], x)

    def choose(self, x: Tensor, positions: Array) -> Tensor:
        """The elements at these fixed positions of the flattened tensor."""
        return self._moved(
            positions.shape, lambda array: array.reshape(-1)[positions.ravel()].reshape(positions.shape), x
        )

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        axis = axis_of(axis, parts[0].rank)
        if len({(part.dtype, part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
            raise bad_shape(
                f"{', '.join(f'{p.dtype}{list(p.shape)}' for p in parts)} cannot be joined on axis {axis}"
            )
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
        return self._moved(shape, lambda *arrays: np.concatenate(arrays, axis), *parts)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        check_operands("mod", [indices.dtype] * 2, indices.dtype)
        shape = indices.shape + table.shape[1:]
        if not table.shape[0]:
            raise bad_shape("an empty table is indexed")
        made = self._result(
            shape, table.dtype, indices.size * table.size, lambda engine: engine.gather(table, indices)
        )
        return _known(made, (table, indices), lambda rows, at: np.take(rows, at, 0, mode="clip"))

    def call(self, program: Loops, args: Sequence[Tensor], result: int) -> Tensor:
        """The first parameters are the arguments, and the rest are results that start unwritten."""
        check_loops(program)
        concrete = bind_sizes(program, [arg.shape for arg in args])
        wanted = [Tensor(tuple(map(value_of, b.shape)), b.dtype) for b in concrete.params]
        if [arg[:2] for arg in args] != [each[:2] for each in wanted[: len(args)]] or not 0 <= result < len(
            wanted
        ) - len(args):
            raise bad_shape("a call does not match the parameters of its loop program")
        shape, dtype, _ = wanted[len(args) + result]
        return self._result(
            shape, dtype, loop_work(concrete), lambda engine: engine.call(concrete, args, result)
        )
