"""The domain of fingerprints: whole tensors modulo random primes, on random inputs.

Sums and products are computed, and every other operator is a keyed hash of its operands. So is every cast that
rounds, which keeps a narrower type from matching. Equal fingerprints mean equal values, but for a chance that
`residues.chance_of_a_false_match` bounds. Unequal ones mean nothing.

Integer sums and products are computed as if unbounded, which is right modulo their type's width. Any other operator
would tell the difference, so an operand that may have wrapped first goes through a hash that stands for wrapping.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, holds, limits, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.loops import Loops
from fusionverify.ir.scalars import COMPARISONS, STEPS
from fusionverify.ir.tensors import Tensor, Tensors, broadcast
from fusionverify.semantics.engines import call_in_lanes
from fusionverify.semantics.ranges import RING, Range, RangeEngine, fitted, may_fail, may_stop
from fusionverify.semantics.residues import Digest, Field, Planes, Size

_MOST_RESIDUES = 2**27
_MIRRORED = {"gt": "lt", "ge": "le"}


class Print(NamedTuple):
    """`needs` stands for the set of conditions under which each element is defined, and is 0 for none.

    A `stored` value was not rounded, an `infinite` one may come from an infinite constant, and a `rounded` one
    matches only modulo a folded constant. `source` is how it was made, if that is a minimum or maximum of several,
    or a widening. `laws` is for `Exponentials`.
    """

    planes: Planes
    size: Size = Size()
    range: Range = Range()
    needs: Array | None = None
    stored: bool = False
    infinite: bool = False
    rounded: bool = False
    source: tuple[str, Any] = ("", None)
    laws: Any = None


def _union(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else np.asarray(np.where(a == b, a, a + b))


def union_along(needs: Array | None, axis: int) -> Array | None:
    if needs is None:
        return None
    first = needs.max(axis, keepdims=True)
    return np.asarray(
        np.where((needs == first).all(axis, keepdims=True), first, needs.sum(axis, keepdims=True))
    )


def _tests_for_underflow(args: Sequence[Tensor]) -> bool:
    x, zero = args
    return bool(
        x.dtype in FLOATS and not x.fixed and x.data.range.is_positive and zero.data.range.within(0, 0)
    )


def _ranges(args: Sequence[Tensor]) -> list[Tensor]:
    """Operands that are one fingerprint get one object, and no others do."""
    own = {id(arg.data): arg.data.range._replace() for arg in args}
    return [arg._replace(data=own[id(arg.data)]) for arg in args]


class Fingerprints:
    """An engine. `has_quotients` says that it hashed an exp or a division, which `Exponentials` computes.

    `traps` collects the steps that can stop the program, each alone and then under the `guards`, which are the conditions
    of the control flow around it. `hashed` and `hashes` are the size and the number of the operands that were hashed.
    """

    def __init__(self, field: Field, tick: Callable[[], object]) -> None:
        self.field, self._tick = field, tick
        self._t, self._ranges = Tensors(self), RangeEngine()
        self._constants = cache(lambda value, dtype: self.literal(np.asarray(value), dtype))
        self.guards: list[Print] = []
        self.traps: list[tuple[Array, Array]] = []
        self.hashed, self.hashes, self.has_quotients = Size(), 0, False

    def _admit(self, shape: Sequence[int]) -> None:
        self._tick()
        if math.prod(shape) * len(self.field.primes) > _MOST_RESIDUES:
            raise Unsupported("a fingerprint of so many elements")

    def input(self, shape: Sequence[int], dtype: str, may_be_nan: bool) -> Print:
        self._admit(shape)
        planes = self.field.random(shape)
        needs = self.field.digest("defined", planes)[0] if may_be_nan else None
        return Print(planes, range=Range.of(dtype), needs=needs, stored=True)

    def literal(self, values: Array, dtype: str) -> Print:
        self._admit(values.shape)
        wide = widest(values)
        if (is_nan := np.isnan(wide)).any():  # New memory holds it, and is most often overwritten.
            rest = Fingerprints.literal(self, np.where(is_nan, values.dtype.type(1), values), dtype)
            return self._unknown_at(is_nan, rest)._replace(range=rest.range.either(Range(1, 2)), stored=True)
        finite = np.where(np.isinf(wide), 0, wide)
        planes, infinite = self.field.exact(finite), bool(np.isinf(wide).any())
        if infinite:
            marks = self.field.hashed(self.field.digest("infinity", self.field.exact(np.sign(wide))))
            planes = tuple(np.where(np.isinf(wide), mark, x) for mark, x in zip(marks, planes, strict=True))
        size = Size.of(finite)._replace(top=infinite)
        return Print(planes, size, self._ranges.literal(values, dtype), None, True, infinite)

    def _unknown_at(self, mask: Any, x: Print) -> Print:
        """These elements get a value and a need that nothing matches."""
        if not mask.any():
            return x
        drawn = self.field.random(x.planes[0].shape)
        needs = np.where(mask, self.field.digest("unknown", drawn)[0], 0 if x.needs is None else x.needs)
        planes = tuple(np.where(mask, a, b) for a, b in zip(drawn, x.planes, strict=True))
        return Print(planes, x.size.either(Size()), x.range, needs, infinite=x.infinite, rounded=x.rounded)

    def const(self, value: Number, dtype: str) -> Print:
        return self._constants(value, dtype)

    def digest(self, label: str, *args: Print) -> Digest:
        self.hashed = reduce(Size.either, (arg.size for arg in args), self.hashed)
        return self.field.digest(label, *(arg.planes for arg in args))

    def from_digest(self, digest: Digest) -> Print:
        self.hashes += digest[0].size
        return Print(self.field.hashed(digest))

    def _hash(self, label: str, *args: Print) -> Print:
        return self.from_digest(self.digest(label, *args))

    def _trap(self, label: str, *args: Print) -> None:
        alone = guarded = self.digest(label, *args)[0]
        for guard in self.guards:
            guarded = self.field.digest("if", self.digest("guard", guard), (guarded,))[0]
        self.traps.append((alone.ravel(), guarded.ravel()))

    def _in_its_type(self, x: Tensor) -> Tensor:
        """The value that an integer has once it has wrapped."""
        a: Print = x.data
        if not a.range.wrapped:
            return x
        held = self._hash(f"wrapped to {x.dtype}", a)
        return x._replace(data=held._replace(range=a.range._replace(wrapped=False), needs=a.needs))

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Print:
        self._admit(shape := broadcast(*(arg.shape for arg in args)))
        if (spelt := self._in_other_words(op, dtype, args)) is not None:
            made: Print = self._t.expand(spelt, shape).data
            return made
        if op not in RING and op != "select":
            args = [self._in_its_type(arg) for arg in args]
        data = [arg.data for arg in args]
        if op in COMPARISONS and any(map(_tests_for_underflow, (args, args[::-1]))):
            raise Unsupported("a test of whether a positive value is zero")
        needs = reduce(_union, (each.needs for each in data))
        result = self._value(op, dtype, args)
        is_step = op in STEPS or (args[0].dtype in FLOATS and dtype not in FLOATS)
        is_outside = (
            op == "cast" and is_step and dtype != "bool" and not data[0].range.within(*INTEGERS[dtype])
        )
        may_be_nan = (
            op != "select"
            and not result.infinite
            and any(each.infinite for each in data)
            and result.source[0] != "finite"
        )
        if may_fail(op, dtype, [each.range for each in data]) or is_outside or may_be_nan:
            needs = _union(needs, self.digest(f"{op} {dtype * is_outside}", *data[op == "div" :])[0])
            is_step = True
        rounded = any(each.rounded for each in data)
        if is_step and rounded:
            raise Unsupported("a rounded constant that a step or a domain may show")
        if op == "select" and any(each.needs is not None for each in data[1:]):
            branches = (np.zeros((), np.uint64) if each.needs is None else each.needs for each in data[1:])
            needs = _union(data[0].needs, self.field.digest("select", data[0].planes, tuple(branches))[0])
        planes = result.planes
        if planes[0].shape != shape:
            planes = tuple(np.broadcast_to(each, shape) for each in planes)
        return result._replace(
            planes=planes,
            range=result.range if result is data[0] else self._ranges.map(op, dtype, _ranges(args)),
            needs=None if needs is None else np.broadcast_to(needs, shape),
            rounded=rounded,
        )

    def _in_other_words(self, op: str, dtype: str, args: Sequence[Tensor]) -> Tensor | None:
        t, a, b = self._t, args[0], args[-1]
        if (
            dtype not in FLOATS
            and all(arg.fixed for arg in args)
            and op in (*RING, *COMPARISONS, "and", "not", "or", "min", "max")
        ):
            return t.literal(Tensors().map(op, *args, dtype=dtype).fixed(), dtype)  # type: ignore[misc]
        if op in _MIRRORED:
            return t.map(_MIRRORED[op], b, a)
        if op == "rsqrt":
            return t.map("div", 1, t.map("sqrt", a))
        if op == "sigmoid":
            return t.map("div", 1, t.map("add", t.map("exp", t.map("sub", 0, a)), 1))
        if op == "pow" and (exponent := b.data.range)[0] == exponent[1] and b.fixed:
            if exponent[0] in range(1, 9):
                return reduce(lambda x, y: t.map("mul", x, y), [a] * int(exponent[0]))
            return t.map("sqrt", a) if exponent[0] == 0.5 else None
        return None

    def _value(self, op: str, dtype: str, args: Sequence[Tensor]) -> Print:
        a, b = args[0].data, args[-1].data
        if op == "cast":
            return self._cast(args[0], dtype)
        if op in ("min", "max") and dtype != "bool":
            return self._extremum(op, args[0], args[1])
        if any(arg.data.infinite for arg in args):
            return self._with_infinity(op, args)
        if op in RING and dtype != "bool":
            return self._ring(op, a, b)
        if op == "and":
            return self._ring("mul", a, b)
        if op in ("not", "or"):
            return self._not(a if op == "not" else self._ring("mul", self._not(a), self._not(b)))
        if op == "select":
            yes, no = args[1].data, b
            chosen = self._ring("add", no, self._ring("mul", a, self._ring("sub", yes, no)))
            return chosen._replace(stored=yes.stored and no.stored)
        if op in COMPARISONS:
            return self._compare(op, args[0], args[1])
        if op == "div" and dtype in FLOATS:
            return self._ring("mul", a, self._inverse(b))
        self.has_quotients |= op in ("exp", "exp2")
        if may_stop(op, dtype, b.range):
            self._trap(f"{op} {dtype}", a, b)
        return self._hash(f"{op} {'real' if dtype in FLOATS else dtype}", *(arg.data for arg in args))

    def _ring(self, op: str, a: Print, b: Print) -> Print:
        size = a.size.times(b.size) if op == "mul" else a.size.plus(b.size)
        return Print(getattr(self.field, op)(a.planes, b.planes), size)

    def _not(self, a: Print) -> Print:
        return self._ring("sub", self.const(1, "bool"), a)

    def _inverse(self, b: Print) -> Print:
        if b.size.top == b.size.bottom == 0 and b.range.low == b.range.high != 0:
            size = abs(b.range.low)
            return Print(self.field.inverse(b.planes), Size(0, -math.log2(size), size.as_integer_ratio()[0]))
        self.has_quotients = True
        return self._reciprocal(b)

    def _reciprocal(self, b: Print) -> Print:
        return self._hash("inverse", b)

    def _compare(self, op: str, x: Tensor, y: Tensor) -> Print:
        a, b = x.data, y.data
        low, high = a.range.low - b.range.high, a.range.high - b.range.low
        if a.needs is not None or b.needs is not None:  # NaN fails every test, and its opposite too.
            digest = self.digest(op, a, b)
            return self.from_digest(self.field.digest("test", digest, (_union(a.needs, b.needs),)))  # type: ignore[arg-type]
        if op in ("le", "ne"):
            return self._not(self._compare("lt", y, x) if op == "le" else self._compare("eq", x, y))
        if op == "lt" and (a.range.high < b.range.low or a.range.low >= b.range.high):
            return self.const(int(a.range.high < b.range.low), "bool")
        gap = self._ring("sub", b, a)
        if x.dtype not in FLOATS and (low, high) == (-1, 0):
            return gap if op == "lt" else self._not(gap)
        if x.dtype not in FLOATS and (low, high, op) == (0, 1, "eq"):
            return self._not(self._ring("sub", a, b))
        # A computed float has been rounded to its type, and a comparison shows the last bit of that.
        is_exact = x.dtype not in FLOATS or all(each.stored or each.range.whole for each in (a, b))
        return self._hash(
            op if is_exact else f"{op} {x.dtype}", gap if op == "lt" else self._ring("mul", gap, gap)
        )

    def _cast(self, x: Tensor, dtype: str) -> Print:
        a: Print = x.data
        if dtype == "bool":
            return self._compare("ne", x, self._t.const(0, x.dtype))
        if a.source[0] == f"widened {dtype}":
            return a.source[1]  # type: ignore[no-any-return]
        if x.dtype in FLOATS and dtype in FLOATS and holds(dtype, x.dtype):
            wide = a if a.stored else self._hash(f"{x.dtype} as {dtype}", a)._replace(infinite=a.infinite)
            return wide._replace(stored=True, source=(f"widened {x.dtype}", a))
        if x.dtype in INTEGERS and fitted(a.range.low, a.range.high, dtype):
            return a._replace(stored=True, source=("", None))
        cast = self._hash(f"{x.dtype} to {dtype}", a)
        return cast._replace(stored=True, infinite=a.infinite and dtype in FLOATS)

    def _members(self, op: str, x: Tensor) -> Digest:
        """A sum of digests, which depends neither on the order of the members nor on how they are grouped."""
        digest: Digest = x.data.source[1] if x.data.source[0] == op else self.digest(op, x.data)
        return digest

    def _extremum(self, op: str, x: Tensor, y: Tensor) -> Print:
        """The least float never wins a maximum, unless the other operand may be infinite."""
        least, most = limits(x.dtype)
        for kept, dropped in ((x.data, y.data), (y.data, x.data)):
            never_wins = dropped.range.high <= least if op == "max" else dropped.range.low >= most
            may_be_infinite = kept.infinite or (kept.needs is not None and not dropped.infinite)
            if never_wins and not may_be_infinite:
                alone: Print = kept._replace(source=kept.source if kept.source[0] == op else ("finite", None))
                return alone
        (a, b), (c, d) = self._members(op, x), self._members(op, y)
        members = (np.asarray(a + c), np.asarray(b + d))
        flags = {"stored": x.data.stored and y.data.stored, "infinite": x.data.infinite or y.data.infinite}
        return self.from_digest(members)._replace(source=(op, members), **flags)

    def _with_infinity(self, op: str, args: Sequence[Tensor]) -> Print:
        """Nothing may cancel. But −∞ less a number is −∞, and its exp is 0, which is how a running maximum starts."""
        a, b = args[0].data, args[-1].data
        if a.range.high == -math.inf and (op == "exp" or (op == "sub" and not b.infinite)):
            return self.const(0, "float64")._replace(source=("finite", None)) if op == "exp" else a
        if op in ("add", "mul"):
            digests = [self.digest(op, arg.data) for arg in args]
            result = self.from_digest(
                (np.asarray(digests[0][0] + digests[1][0]), np.asarray(digests[0][1] + digests[1][1]))
            )
        else:
            result = self._hash(f"{op} with infinity", *(arg.data for arg in args))
        return result._replace(infinite=op not in ("exp", *COMPARISONS))

    def matmul(self, a: Tensor, b: Tensor) -> Print:
        x, y, depth = a.data, b.data, a.shape[-1]
        if x.infinite or y.infinite:
            raise Unsupported("a product with infinity")
        self._admit(shape := (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
        needs = _union(union_along(x.needs, -1), union_along(y.needs, -2))
        return Print(
            self.field.matmul(x.planes, y.planes),
            x.size.times(y.size).summed(depth),
            self._ranges.matmul(*_ranges([a, b])),
            None if needs is None else np.broadcast_to(needs, shape),
            rounded=x.rounded or y.rounded,
        )

    def reduce(self, op: str, x: Tensor) -> Print:
        x = x if op in RING else self._in_its_type(x)
        a, count = x.data, x.shape[-1]
        if count == 1 or op == "mul" or x.dtype == "bool":
            columns = [self._t.choose(x, -1, np.array(k)) for k in range(count)]
            product: Print = reduce(lambda p, q: self._t.map(op, p, q), columns).data
            return product
        if op == "add" and a.infinite:
            raise Unsupported("a sum with infinity")
        if op == "add":
            result = Print(self.field.sum(a.planes), a.size.summed(count))
        else:
            low, high = (np.asarray(word.sum(-1)) for word in self._members(op, x))
            result = self.from_digest((low, high))._replace(
                stored=a.stored, infinite=a.infinite, source=(op, (low, high))
            )
        needs = union_along(a.needs, -1)
        return result._replace(
            range=self._ranges.reduce(op, *_ranges([x])),
            needs=None if needs is None else needs[..., 0],
            rounded=a.rounded,
        )

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Print:
        data = [arg.data for arg in args]
        first = move(*(each.planes[0] for each in data))
        self._admit(np.shape(first))
        planes = (
            first,
            *(move(*parts) for parts in list(zip(*(each.planes for each in data), strict=True))[1:]),
        )
        needs = None
        if any(each.needs is not None for each in data):
            needs = move(
                *(np.zeros(x.shape, np.uint64) if x.data.needs is None else x.data.needs for x in args)
            )
            needs = needs if np.any(needs) else None
        return Print(
            tuple(map(np.asarray, planes)),
            reduce(Size.either, (each.size for each in data)),
            self._ranges.rearrange(move, _ranges(args)),
            needs,
            all(each.stored for each in data),
            any(each.infinite for each in data),
            any(each.rounded for each in data),
        )

    def gather(self, table: Tensor, indices: Tensor) -> Print:
        t, indices = self._t, self._in_its_type(indices)
        if not indices.data.range.within(0, table.shape[0] - 1):
            self._trap(f"below {table.shape[0]}", indices.data)
        if table.data.needs is not None:
            raise Unsupported("a gather of values that may be undefined")
        columns = t.transpose(t.reshape(table, (table.shape[0], table.size // table.shape[0])), [1, 0]).data
        planes = tuple(each.reshape(table.shape[1:]) for each in self.field.projected(columns.planes))
        index = t.reshape(indices, indices.shape + (1,) * (table.rank - 1)).data
        result = self._hash(
            "gather",
            index,
            Print(planes, columns.size.times(Size()).summed(table.shape[0])),
        )
        needs = None if index.needs is None else np.broadcast_to(index.needs, result.planes[0].shape)
        gathered: Print = columns._replace(planes=result.planes, size=Size(), needs=needs)
        return gathered

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Print]:
        return call_in_lanes(self, program, args, results)
