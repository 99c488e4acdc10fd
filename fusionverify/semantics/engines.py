"""The number domains on whole tensors."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Generic

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, is_narrow, numpy_type, type_name, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Loops
from fusionverify.ir.printing import show_element
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import OPERATIONS
from fusionverify.ir.sizes import loop_work
from fusionverify.ir.tensors import Engine, Tensor, Tensors
from fusionverify.ir.walk import buffers_written
from fusionverify.semantics.bounds import FLAGS, Bounded, Bounds
from fusionverify.semantics.domain import Domain, Element, V
from fusionverify.semantics.lanes import run_lanes
from fusionverify.semantics.loops import LoopEvaluator
from fusionverify.semantics.machine import Machine

_FEW_STEPS, _MOST_SCALAR_STEPS = 300, 300_000


def _call(
    program: Loops, domain: Domain[V], count: int, results: Sequence[int], read: Callable[[Element], V]
) -> Iterator[tuple[list[V], tuple[int, ...]]]:
    """The elements and the shape of each result of a loop program whose first `count` parameters are arguments."""

    def initial(element: Element, dtype: str) -> V:
        if element[0] < count:
            return read(element)
        return domain.undefined(dtype, "unwritten", show_element(program.params[element[0]].name, element[1]))

    written = LoopEvaluator(program, domain, initial).run()
    if any(position < count and position not in results for position, _ in written):
        raise Malformed(Reason.ILL_FORMED, "a called loop program writes to one of its arguments")
    for position in results:
        buffer = program.params[position]
        shape = tuple(map(value_of, buffer.shape))
        elements = ((position, index) for index in np.ndindex(shape))
        yield [written[at] if at in written else initial(at, buffer.dtype) for at in elements], shape


def call_in_lanes(
    engine: Engine, program: Loops, args: Sequence[Tensor], results: Sequence[int]
) -> list[Any]:
    written = buffers_written(program.body)
    if any(
        buffer.name in written and k not in results for k, buffer in enumerate(program.params[: len(args)])
    ):
        raise Unsupported("a called loop program that may write to one of its arguments")
    return [each.data for each in run_lanes(program, Tensors(engine), args, results)]


def _at_once(
    engine: Engine, program: Loops, args: Sequence[Tensor], results: Sequence[int]
) -> list[Any] | None:
    """None if the program is to be run element by element."""
    try:
        return (
            call_in_lanes(engine, program, args, results)
            if (work := loop_work(program)) > _FEW_STEPS
            else None
        )
    except Unsupported:
        if work > _MOST_SCALAR_STEPS:
            raise
        return None


def objects(values: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(values, object, len(values)).reshape(shape)


class Elementwise(Generic[V]):
    """Any scalar domain, on arrays of its values."""

    def __init__(self, domain: Domain[V]) -> None:
        self._domain = domain
        self.guards = getattr(domain, "guards", None)

    def literal(self, values: Array, dtype: str) -> Array:
        return objects(
            [self._domain.const(value, dtype) for value in widest(values).ravel().tolist()], values.shape
        )

    def const(self, value: Number, dtype: str) -> Array:
        return objects([self._domain.const(value, dtype)], ())

    def _each(self, op: str, dtype: str, arrays: Sequence[Array]) -> Array:
        apply = self._domain.apply
        if len(arrays) < 4:  # NumPy broadcasts only a few operands at once.
            together = np.broadcast(*arrays)
            return objects([apply(op, dtype, args) for args in together], together.shape)
        spread = np.broadcast_arrays(*arrays)
        return objects(
            [apply(op, dtype, args) for args in zip(*(a.flat for a in spread), strict=True)], spread[0].shape
        )

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        return self._each(op, dtype, [arg.data for arg in args])

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        products = self._each(
            "mul", a.dtype, (a.data[..., :, None, :], b.data.swapaxes(-1, -2)[..., None, :, :])
        )
        return self.reduce("add", Tensor(products.shape, a.dtype, products))

    def reduce(self, op: str, x: Tensor) -> Array:
        apply, rows = self._domain.apply, x.data.reshape(-1, x.shape[-1]).tolist()
        return objects([reduce(lambda a, b: apply(op, x.dtype, (a, b)), row) for row in rows], x.shape[:-1])

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Array:
        return move(*(arg.data for arg in args))

    def gather(self, table: Tensor, indices: Tensor) -> Array:
        spread = indices.data.reshape(indices.shape + (1,) * (table.rank - 1))
        return self._each("pick", table.dtype, [spread, *(table.data[k, ...] for k in range(table.shape[0]))])

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Array]:
        made = _call(program, self._domain, len(args), results, lambda at: args[at[0]].data[at[1]])
        return [objects(values, shape) for values, shape in made]


class MachineEngine(Machine):
    """Sums of narrow floats accumulate in float32, as in the usual kernels."""

    def literal(self, values: Array, dtype: str) -> Array:
        return values

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        return self.apply(op, dtype, [arg.data for arg in args])

    def storage(self, dtype: str) -> np.dtype[Any]:
        return numpy_type(dtype)

    def _accumulating(self, x: Tensor) -> Array:
        return np.asarray(x.data, np.float32 if is_narrow(type_name(self.storage(x.dtype))) else None)

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        return np.asarray(self._accumulating(a) @ self._accumulating(b), self.storage(a.dtype))

    def reduce(self, op: str, x: Tensor) -> Array:
        return np.asarray(OPERATIONS[op].reduce(self._accumulating(x), -1)).astype(self.storage(x.dtype))  # type: ignore[attr-defined]

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Array:
        return move(*(np.asarray(arg.data) for arg in args))

    def gather(self, table: Tensor, indices: Tensor) -> Array:
        return np.asarray(np.take(table.data, indices.data, 0, mode="clip"))

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Array]:
        if whole := _at_once(self, program, args, results):
            return whole
        made = _call(program, self, len(args), results, lambda at: np.asarray(args[at[0]].data[at[1]]))
        return [
            np.array(values, self.storage(program.params[at].dtype)).reshape(shape)
            for at, (values, shape) in zip(results, made, strict=True)
        ]


def element_of(value: Bounded, shape: Sequence[int], index: Any) -> Bounded:
    return Bounded(value.dtype, *(np.broadcast_to(field, shape)[index] for field in value[1:]))


class BoundsEngine(Bounds):
    """A sum of n terms, in any order, is within γₙ of the sum of their sizes (Higham, §3.1). Zeros do not count."""

    def __init__(self, any_order: bool = False, slack: bool = False) -> None:
        super().__init__(any_order, slack)
        self._large: dict[tuple[int, tuple[int, ...]], tuple[Array, Bounded]] = {}

    def literal(self, values: Array, dtype: str) -> Bounded:
        """Preparing large weights costs more than multiplying by them, so it is done once."""
        if values.size < 2**20:
            return super().literal(values, dtype)
        key = (values.ctypes.data, values.shape)
        if key not in self._large:
            self._large[key] = (values, super().literal(values, dtype))
        return self._large[key][1]

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Bounded:
        return self.apply(op, dtype, [arg.data for arg in args])

    def _summed(self, total: Bounded, count: Any) -> Bounded:
        unit = FLOATS[total.dtype].unit
        gamma = np.where(count * unit < 1, count / (1 - count * unit), np.inf)
        return Bounds(any_order=True).rounded(total, gamma)

    def matmul(self, a: Tensor, b: Tensor) -> Bounded:
        x, y = a.data, b.data
        flags = _along(np.bitwise_or, x.flags, a.shape, -1) | _along(np.bitwise_or, y.flags, b.shape, -2)
        left, right = (np.broadcast_to(p.data.value, p.shape) for p in (a, b))
        if a.dtype not in FLOATS:
            doubt = _along(np.maximum, x.error, a.shape, -1) + _along(np.maximum, y.error, b.shape, -2)
            return self.exact((left @ right).astype(a.dtype), a.dtype)._replace(error=doubt, flags=flags)
        masses = [np.broadcast_to(p.data.mass, p.shape) for p in (a, b)]
        error: Any = 0.0
        if np.any(x.error):
            error = np.broadcast_to(x.error, a.shape) @ np.abs(right)
        if np.any(y.error):
            error = error + (np.abs(left) + x.error) @ np.broadcast_to(y.error, b.shape)
        grain = _along(np.minimum, x.grain, a.shape, -1) * _along(np.minimum, y.grain, b.shape, -2)
        count = np.count_nonzero(masses[0] + x.error, -1, keepdims=True)
        return self._summed(Bounded(a.dtype, left @ right, error, masses[0] @ masses[1], grain, flags), count)

    def reduce(self, op: str, x: Tensor) -> Bounded:
        whole = element_of(x.data, x.shape, ...)
        if x.dtype in FLOATS and op == "add":
            sums = (field.sum(-1) for field in whole[1:4])
            total = Bounded(x.dtype, *sums, whole.grain.min(-1), np.bitwise_or.reduce(whole.flags, -1))  # type: ignore[call-arg]
            return self._summed(total, np.count_nonzero(whole.mass + whole.error, -1))
        columns = (element_of(whole, x.shape, (..., k)) for k in range(x.shape[-1]))
        return reduce(lambda a, b: self.apply(op, x.dtype, (a, b)), columns)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Bounded:
        fields = zip(*(element_of(arg.data, arg.shape, ...)[1:] for arg in args), strict=True)
        return Bounded(args[0].dtype, *(move(*parts) for parts in fields))

    def gather(self, table: Tensor, indices: Tensor) -> Bounded:
        index = element_of(indices.data, indices.shape, (..., *[None] * (table.rank - 1)))
        at = np.broadcast_to(indices.data.value, indices.shape)
        rows = element_of(table.data, table.shape, np.clip(at, 0, table.shape[0] - 1))
        outside = ((index.value < 0) | (index.value >= table.shape[0])) & (index.error == 0)
        return rows._replace(
            error=rows.error + index.error, flags=rows.flags | index.flags | outside * FLAGS["out-of-bounds"]
        )

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Bounded]:
        if whole := _at_once(self, program, args, results):
            return whole
        made = _call(
            program,
            self,
            len(args),
            results,
            lambda at: element_of(args[at[0]].data, args[at[0]].shape, at[1]),
        )
        return [
            Bounded(
                program.params[at].dtype,
                *(np.reshape([each[k] for each in values], shape) for k in range(1, 6)),
            )
            for at, (values, shape) in zip(results, made, strict=True)
        ]


def _along(fold: Any, field: Any, shape: Sequence[int], axis: int) -> Any:
    return fold.reduce(np.broadcast_to(field, shape), axis, keepdims=True) if np.ndim(field) else field
