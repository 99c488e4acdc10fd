"""Fingerprints of programs whose constants a compiler has folded, and so rounded.

Constant factors and addends are kept apart from the fingerprint for as long as they can be joined. When one of
*after* must go in, it is compared with those of *before*, coefficient by coefficient. If rounding explains the
difference, that of *before* goes in instead.

So a match shows that *after*, with some constants moved within their allowance, equals *before* exactly. Such a
value is marked `rounded`, and may not reach a step or the edge of a domain, where its last bit would matter.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.loops import Loops
from fusionverify.ir.scalars import REAL_FUNCTIONS, STEPS
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.semantics.bounds import Bounded
from fusionverify.semantics.engines import call_in_lanes
from fusionverify.semantics.exponentials import Exponentials
from fusionverify.semantics.fingerprints import Fingerprints, Print, union_along
from fusionverify.semantics.folding import (
    LARGE,
    LARGEST_ROUNDING,
    STEPS_OF_AFTER,
    FoldingBounds,
    allowed_error,
)
from fusionverify.semantics.residues import Digest, Size

_JOINED = frozenset({"add", "sub", "mul", "div", "pow", *REAL_FUNCTIONS}) - STEPS
# A larger addend, such as that of a mask, would swallow its neighbours.
_LARGEST_ADDEND = 2.0**16
# A larger tensor that both sides have is left exact.
_MANY = 2**16


class _Later:
    """A fingerprint that is computed when it is first asked for."""

    def __init__(self, make: Callable[..., Print], *args: object) -> None:
        self._make, self._args = make, args
        self._made: Print | None = None

    def __call__(self) -> Print:
        self._made = self._made or self._make(*self._args)
        return self._made


class Computed(NamedTuple):
    """A constant with the rounding that computing it may cost.

    It is `lost` if it holds one that went away, and `rounded` if only *after* computes it, and not exactly.
    """

    bounded: Bounded
    exact: Callable[[], Print]
    lost: bool
    rounded: bool = False


class _Weighted(NamedTuple):
    """The elements of `rows @ weights` at the flat positions `places`. Both operands have one batch axis."""

    rows: Tensor
    weights: Tensor
    places: Array

    @property
    def columns(self) -> Array:
        """For each element, which column of which matrix it comes from."""
        height, width = self.rows.shape[1], self.weights.shape[2]
        return np.asarray(self.places // (height * width) * width + self.places % width)


@dataclass(frozen=True, eq=False)
class _Pending:
    """`core · scale + shift`. For a product, those two have one value for each column."""

    core: Print | _Weighted
    scale: Tensor | None = None
    shift: Tensor | None = None


def _joining(method: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a step in which we join constants ourselves. The program does not compute those."""

    def counted(engine: "Coefficients", *args: Any) -> Any:
        engine._depth += 1
        try:
            return method(engine, *args)
        finally:
            engine._depth -= 1

    return counted


class Coefficients:
    """An engine around `Fingerprints`. Run *before*, set `matching`, and run *after*.

    Without `tensors`, only single numbers are kept apart. `is_lost` tells whether a literal went away or is new, and
    `epsilon` is the largest relative deviation that was accepted.
    """

    def __init__(self, inner: Fingerprints, tensors: bool, is_lost: Callable[[Array], bool]) -> None:
        self._inner, self._tensors, self._is_lost = inner, tensors, is_lost
        self._t, self._exact, self._bounds = Tensors(self), Tensors(inner), FoldingBounds()
        self.guards = inner.guards
        self._computed: set[bytes] = set()
        self._depth = 0
        self._seen: dict[object, Computed] = {}
        self._constants = cache(lambda value, dtype: self.literal(np.asarray(value), dtype))
        self._matrices: list[tuple[Computed, Digest]] = []
        self._settled: dict[_Pending, Print] = {}
        self.matching, self.epsilon = False, 0.0

    def literal(self, values: Array, dtype: str) -> Print | Computed:
        if (
            dtype in FLOATS
            and values.size
            and (values.size == 1 or (self._tensors and (values.size < _MANY or self._is_lost(values))))
            and np.isfinite(widest(values)).all()
        ):
            return Computed(
                self._bounds.exact(values, dtype),
                _Later(self._inner.literal, values, dtype),
                self._is_lost(values),
            )
        return self._inner.literal(values, dtype)

    def const(self, value: Number, dtype: str) -> Print | Computed:
        return self._constants(value, dtype)

    def _on_known(
        self, method: str, build: Callable[[list[Tensor]], tuple[Any, ...]], args: Sequence[Tensor]
    ) -> Computed | Print:
        bounded = getattr(self._bounds, method)(*build([x._replace(data=x.data.bounded) for x in args]))
        exact = _Later(
            lambda: getattr(self._inner, method)(*build([x._replace(data=x.data.exact()) for x in args]))
        )
        if method != "rearrange" and (
            np.any(bounded.flags) or not np.isfinite(bounded.error + bounded.value).all()
        ):
            return exact()
        rounded = any(x.data.rounded for x in args)
        if not self._depth and np.any(bounded.error):
            key = np.unique(bounded.value).tobytes()
            rounded |= self.matching and key not in self._computed
            self._computed |= set() if self.matching else {key}
        return Computed(bounded, exact, any(x.data.lost for x in args), rounded)

    def _deviation(self, old: Computed, new: Computed) -> float:
        """Relative to the size of the products. Infinite if rounding does not explain it."""
        a, b = old.bounded, new.bounded
        unit, gap = FLOATS[a.dtype].unit, np.abs(a.value - b.value)
        if a.dtype != b.dtype or not old.lost:
            return math.inf
        allowance = a.error + np.minimum(b.error, STEPS_OF_AFTER * unit * a.mass)
        allowance = allowance * (2 if a.dtype == "float64" else 1) / np.maximum(a.mass / LARGE, 1)
        if (gap > allowed_error(FLOATS[a.dtype], allowance, allowance, np.max(np.abs(a.value)))).any():
            return math.inf
        # What float64 cannot see of a deviation is less than its last bit.
        worst = max(float(np.max(gap / np.where(gap > 0, a.mass, 1))), 2.0**-53 * bool(np.any(allowance)))
        return worst if worst <= LARGEST_ROUNDING else math.inf

    def _constant(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """As a fingerprint that broadcasts to this shape."""
        if not isinstance(x.data, Computed):
            raise Unsupported("a folded constant that may not be finite")
        known, own = x.data, x._replace(data=x.data.exact()._replace(rounded=x.data.rounded))
        if not self.matching:
            key = (x.dtype, np.asarray(known.bounded.value).tobytes(), x.shape, own.data.planes[0].tobytes())
            self._seen.setdefault(key, known)
            return own
        fitting = [
            old
            for old in self._seen.values()
            if len(size := np.shape(old.bounded.value)) <= len(shape)
            and all(n in (1, m) for n, m in zip(size[::-1], shape[::-1], strict=False))
        ]
        if any(
            np.all(old.bounded.value == known.bounded.value)
            and all(map(_same, old.exact().planes, own.data.planes))
            for old in fitting
        ):
            return own
        deviation, nearest = min(
            ((self._deviation(old, known), k) for k, old in enumerate(fitting)), default=(math.inf, 0)
        )
        if deviation == math.inf:
            return self._in_base_two(x) or own
        self.epsilon, theirs = max(self.epsilon, deviation), fitting[nearest].exact()
        return self._exact.expand(
            Tensor(theirs.planes[0].shape, x.dtype, theirs._replace(rounded=deviation > 0)), x.shape
        )

    def _in_base_two(self, x: Tensor) -> Tensor | None:
        """A kernel takes exp2 for exp, and folds log₂e into the scale. This is that product, unrounded."""
        if not isinstance(inner := self._inner, Exponentials) or np.size(x.data.bounded.value) != 1:
            return None
        t, numbers = self._t, (old for old in self._seen.values() if np.size(old.bounded.value) == 1)
        for old in (self.const(1, x.dtype), self.const(-1, x.dtype), *numbers):
            for value, variable in ((1 / math.log(2), inner.log2e), (math.log(2), inner.ln2)):
                if isinstance(old, Computed) and old.bounded.dtype == x.dtype:
                    given = Tensor(np.shape(old.bounded.value), x.dtype, old)
                    near = t.map("mul", given, value).data._replace(lost=True)
                    error = near.bounded.error + 2 * FLOATS[x.dtype].unit * near.bounded.mass
                    near = near._replace(bounded=near.bounded._replace(error=error))
                    if (deviation := self._deviation(near, x.data)) < math.inf:
                        self.epsilon = max(self.epsilon, deviation, FLOATS[x.dtype].unit)
                        factor = Tensor((), x.dtype, variable._replace(rounded=True))
                        first = self._exact.reshape(given._replace(data=old.exact()), ())
                        return self._exact.expand(self._exact.map("mul", first, factor), x.shape)
        return None

    def _columns(self, weights: Computed, shape: Sequence[int]) -> tuple[Digest, bool]:
        """A random name for each column, which is that of a matrix of *before* if this one matches it."""
        for old, names in self._matrices:
            if np.shape(old.bounded.value) == tuple(shape):
                is_same = (
                    not np.any(old.bounded.error)
                    and not np.any(weights.bounded.error)
                    and np.array_equal(old.bounded.value, weights.bounded.value)
                )
                if is_same or (self.matching and (deviation := self._deviation(old, weights)) < math.inf):
                    self.epsilon = max(self.epsilon, 0 if is_same else deviation)
                    return names, weights.rounded or not is_same
        names = self._inner.field.digest("column", self._inner.field.random((shape[0], 1, shape[2])))
        self._matrices += [] if self.matching else [(weights, names)]
        return names, False

    @_joining
    def settle(self, x: Tensor) -> Tensor:
        """With all its constants in the fingerprint."""
        if isinstance(x.data, Computed):
            return self._constant(x, x.shape)
        if isinstance(x.data, _Pending):
            if x.data not in self._settled:
                self._settled = {x.data: self._applied(x, x.data).data}
            return x._replace(data=self._settled[x.data])
        return x

    def _applied(self, x: Tensor, pending: _Pending) -> Tensor:
        t, core, scale, inner = self._exact, pending.core, pending.scale, self._inner
        if isinstance(core, _Weighted):
            weights, rows = self._t.map("mul", core.weights, scale) if scale else core.weights, core.rows.data
            if not isinstance(weights.data, Computed):
                raise Unsupported("weights that are not finite")
            (names, is_rounded), scale = self._columns(weights.data, weights.shape), None
            projected = Print(
                inner.field.projected(rows.planes), rows.size.times(Size()).summed(core.rows.shape[2])
            )
            whole = inner.from_digest(inner.field.digest("product", inner.digest("row", projected), names))
            needs = union_along(rows.needs, -1)
            needs = None if needs is None else np.broadcast_to(needs, whole.planes[0].shape)
            value = Tensor(
                whole.planes[0].shape,
                x.dtype,
                whole._replace(needs=needs, rounded=is_rounded or rows.rounded),
            )
        else:
            value = Tensor(x.shape, x.dtype, core)
        value = t.map("mul", value, self._constant(scale, value.shape)) if scale else value
        value = t.map("add", value, self._constant(pending.shift, value.shape)) if pending.shift else value
        return (
            t.choose(t.reshape(value, (value.size,)), 0, core.places)
            if isinstance(core, _Weighted)
            else value
        )

    def _by_group(self, constant: Tensor, groups: Array, shape: Sequence[int]) -> Tensor | None:
        """One value for each group, in this shape. None if the constant varies within a group."""
        if constant.size == 1:
            return self._t.reshape(constant, ())
        positions, first = (
            np.broadcast_to(np.arange(constant.size).reshape(constant.shape), groups.shape),
            np.zeros(math.prod(shape), int),
        )
        first[groups] = positions
        bounded = constant.data.bounded
        value, error = (
            np.broadcast_to(field, constant.shape).ravel() for field in (bounded.value, bounded.error)
        )
        if (value[first[groups]] != value[positions]).any() or (
            error[first[groups]] != error[positions]
        ).any():
            return None
        return self._t.choose(self._t.reshape(constant, (constant.size,)), 0, first.reshape(shape))

    def _joined(self, op: str, x: Tensor, constant: Tensor) -> _Pending | None:
        """`x` and a constant, with the constant kept apart if it can be."""
        t, pending = self._t, x.data if isinstance(x.data, _Pending) else _Pending(x.data)
        if np.broadcast_shapes(x.shape, constant.shape) != x.shape or getattr(
            pending.core, "infinite", False
        ):
            return None
        if isinstance(core := pending.core, _Weighted):
            if (
                by_column := self._by_group(
                    constant, core.columns, (core.weights.shape[0], 1, core.weights.shape[2])
                )
            ) is None:
                return None
            constant = by_column
        scale, shift = pending.scale, pending.shift
        if op in ("mul", "div"):
            scale, shift = (
                t.map(op, scale or 1, constant) if scale or op == "div" else constant,
                shift and t.map(op, shift, constant),
            )
        else:
            shift = t.map(op, shift or 0, constant) if shift or op == "sub" else constant
        if not all(isinstance(each.data, Computed) for each in (scale, shift) if each):
            return None
        return (
            None
            if shift and np.max(shift.data.bounded.mass) > _LARGEST_ADDEND
            else _Pending(core, scale, shift)
        )

    def _factor(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """A fingerprint, and the single number by which it has yet to be multiplied."""
        match x.data:
            case _Pending(Print() as core, Tensor() as scale, None) if scale.size == 1:
                return x._replace(data=core), self._t.reshape(scale, ())
        return self.settle(x), None

    def _scaled(self, core: Print, first: Tensor | None, second: Tensor | None = None) -> Print | _Pending:
        scale = self._t.map("mul", first, second) if first and second else first or second
        if scale and not isinstance(scale.data, Computed):
            raise Unsupported("a factor that is not finite")
        return _Pending(core, scale) if scale else core

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Any:
        if op in _JOINED and all(isinstance(arg.data, Computed) for arg in args):
            return self._on_known("map", lambda xs: (op, dtype, xs), args)
        return self._map(op, dtype, args)

    @_joining
    def _map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Any:
        known = [isinstance(arg.data, Computed) for arg in args]
        if dtype in FLOATS and op in ("add", "sub", "mul", "div") and any(known):
            x, constant = args[::-1] if known[0] else args
            if op == "sub" and known[0]:
                op, args = "add", [x := self._t.map("mul", x, -1), constant]
            if not (op == "div" and known[0]) and (pending := self._joined(op, x, constant)):
                return pending
        if op == "mul" and not any(known) and args[0].data is not args[1].data:
            (a, first), (b, second) = map(self._factor, args)
            return self._scaled(self._inner.map(op, dtype, [a, b]), first, second)
        if op == "cast" and args[0].fixed and args[0].dtype in INTEGERS and dtype in FLOATS:
            return self.literal(args[0].fixed().astype(dtype), dtype)
        return self._inner.map(op, dtype, [self.settle(arg) for arg in args])

    @_joining
    def matmul(self, a: Tensor, b: Tensor) -> Any:
        t, known = self._t, [isinstance(x.data, Computed) for x in (a, b)]
        if all(known):
            return self._on_known("matmul", tuple, (a, b))
        if self._tensors and known[0]:
            left, right = (t.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) for x in (b, a))
            product = t.matmul(left, right)
            return t.transpose(product, [*range(product.rank - 2), product.rank - 1, product.rank - 2]).data
        if self._tensors and known[1] and (b.size == math.prod(b.shape[-2:]) or a.shape[:-2] == b.shape[:-2]):
            return self._product(
                a,
                t.reshape(b, (-1, *b.shape[-2:])),
                (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]),
            )
        (a, first), (b, second) = map(self._factor, (a, b))
        return self._scaled(self._inner.matmul(a, b), first, second)

    def _product(self, a: Tensor, weights: Tensor, shape: tuple[int, ...]) -> _Pending:
        """What is pending on the rows goes into the weights, if it is the same in each row."""
        t, (count, depth, _), places = self._t, weights.shape, np.arange(math.prod(shape)).reshape(shape)
        a = t.reshape(a, (count, -1, depth))
        if isinstance(pending := a.data, _Pending):
            parts, core = [pending.scale, pending.shift], pending.core
            if isinstance(core, _Weighted):
                is_whole = core.weights.shape[::2] == (count, depth) and np.array_equal(
                    core.places.ravel(), np.arange(count * core.rows.shape[1] * depth)
                )
            else:
                groups = np.broadcast_to(np.arange(count * depth).reshape(count, 1, depth), a.shape)
                parts = [each and self._by_group(each, groups, (count, 1, depth)) for each in parts]
                is_whole = list(map(bool, parts)) == [bool(pending.scale), bool(pending.shift)]
            if is_whole:
                scale, shift = (each and t.expand(each, (count, 1, depth)) for each in parts)
                shift = shift and t.matmul(shift, weights)
                weights = t.map("mul", t.transpose(scale, [0, 2, 1]), weights) if scale else weights
                if isinstance(core, _Weighted):
                    return _Pending(
                        _Weighted(core.rows, t.matmul(core.weights, weights), places), None, shift
                    )
                return _Pending(_Weighted(a._replace(data=core), weights, places), None, shift)
        rows = self.settle(a)
        if rows.data.infinite:
            raise Unsupported("a product with infinity")
        return _Pending(_Weighted(rows, weights, places))

    def reduce(self, op: str, x: Tensor) -> Any:
        if isinstance(x.data, Computed) and op == "add":
            return self._on_known("reduce", lambda xs: (op, *xs), [x])
        x, factor = self._factor(x) if op == "add" else (self.settle(x), None)
        return self._scaled(self._inner.reduce(op, x), factor)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Any:
        x = args[0]
        if all(isinstance(arg.data, Computed) for arg in args):
            return self._on_known("rearrange", lambda xs: (move, xs), args)
        if len(args) > 1 or not isinstance(pending := x.data, _Pending):
            return self._inner.rearrange(move, [self.settle(arg) for arg in args])
        if isinstance(pending.core, _Weighted):
            return replace(pending, core=pending.core._replace(places=np.asarray(move(pending.core.places))))
        core = self._inner.rearrange(move, [x._replace(data=pending.core)])

        def moved(constant: Tensor) -> Tensor:
            if constant.size == 1:
                return self._t.reshape(constant, ())
            places = np.asarray(
                move(np.broadcast_to(np.arange(constant.size).reshape(constant.shape), x.shape))
            )
            for axis in range(places.ndim):
                places = (
                    first
                    if ((first := places[(slice(None),) * axis + (slice(1),)]) == places).all()
                    else places
                )
            return self._t.choose(self._t.reshape(constant, (constant.size,)), 0, places)

        return _Pending(core, *(each and moved(each) for each in (pending.scale, pending.shift)))

    def gather(self, table: Tensor, indices: Tensor) -> Print:
        return self._inner.gather(self.settle(table), indices)

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Any]:
        return call_in_lanes(self, program, args, results)


def _same(a: Array, b: Array) -> bool:
    return bool(np.all(a == b))
