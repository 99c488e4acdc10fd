"""The domain of fingerprints: whole tensors modulo random primes, on random inputs.

Sums and products are computed, and every other operator is a keyed hash of its operands. So is every cast that
rounds, which keeps a narrower type from matching. Equal fingerprints mean equal values, but for a chance that
`residues.chance_of_a_false_match` bounds. Unequal ones mean nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, holds, limits, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Loops
from fusionverify.ir.scalars import COMPARISONS, DIVISIONS, STEPS
from fusionverify.ir.tensors import Tensor, Tensors, broadcast
from fusionverify.semantics.engines import call_in_lanes
from fusionverify.semantics.residues import Digest, Field, Planes, Size
from fusionverify.semantics.signs import POSITIVE, Sign, Signs, may_fail

_UNBOUNDED = (-math.inf, math.inf)
_MOST_RESIDUES = 2**27
_RING = {"add": "add", "sub": "sub", "mul": "mul", "and": "mul"}
_MIRRORED = {"gt": "lt", "ge": "le"}


class Print(NamedTuple):
    """`needs` stands for the set of conditions under which each element is defined, and is 0 for none.

    `span` bounds an integer before it wraps. A `stored` value was not rounded, an `infinite` one may come from an
    infinite constant, and a `rounded` one matches only modulo a folded constant. `source` is how it was made, if
    that is a difference of two values, a minimum or maximum of several, or a widening.
    """

    planes: Planes
    size: Size = Size()
    sign: Sign = Sign()
    needs: Array | None = None
    span: tuple[float, float] = _UNBOUNDED
    stored: bool = False
    infinite: bool = False
    rounded: bool = False
    source: tuple[str, Any] = ("", None)


def _union(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else np.asarray(np.where(a == b, a, a + b))


def union_along(needs: Array | None, axis: int) -> Array | None:
    if needs is None:
        return None
    first = needs.max(axis, keepdims=True)
    return np.asarray(
        np.where((needs == first).all(axis, keepdims=True), first, needs.sum(axis, keepdims=True))
    )


def _fits(x: Tensor, dtype: str) -> bool:
    """Whether an integer has not wrapped, and is a value of this type too."""
    whole = (
        (-(2 ** FLOATS[dtype].precision), 2 ** FLOATS[dtype].precision)
        if dtype in FLOATS
        else INTEGERS[dtype]
    )
    return all(low <= x.data.span[0] and x.data.span[1] <= high for low, high in (INTEGERS[x.dtype], whole))


def _tests_for_underflow(args: Sequence[Tensor]) -> bool:
    x, zero = args
    return bool(
        x.dtype in FLOATS and not x.fixed and x.data.sign.least == POSITIVE and zero.data.span == (0, 0)
    )


def _kind(*args: Tensor) -> str:
    return "real" if all(x.dtype in FLOATS or _fits(x, x.dtype) for x in args) else args[0].dtype


def _values(x: Tensor) -> tuple[float, float]:
    span: tuple[float, float] = x.data.span
    return span if _kind(x) == "real" else INTEGERS[x.dtype]


def _span(op: str, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if op == "mul":
        return (
            _UNBOUNDED
            if math.inf in map(abs, (*a, *b))
            else (min(p := [x * y for x in a for y in b]), max(p))
        )
    return (a[0] + b[0], a[1] + b[1]) if op == "add" else (a[0] - b[1], a[1] - b[0])


class Fingerprints:
    """An engine. With `quotients`, a division is one in the field and exp(a − b) is exp(a)/exp(b).

    That proves more, such as online softmax, but the degrees soon grow too high. `traps` collects the steps that can
    stop the program, and `hashed` and `hashes` the size and the number of the operands that were hashed.
    """

    def __init__(self, field: Field, quotients: bool, tick: Callable[[], object]) -> None:
        self.field, self._quotients, self._tick = field, quotients, tick
        self._t, self._signs = Tensors(self), Signs()
        self._constants = cache(lambda value, dtype: self.literal(np.asarray(value), dtype))
        self.traps: list[Array] = []
        self.hashed, self.hashes, self.has_quotients = Size(), 0, False

    def _admit(self, shape: Sequence[int]) -> None:
        self._tick()
        if math.prod(shape) * len(self.field.primes) > _MOST_RESIDUES:
            raise Unsupported("a fingerprint of so many elements")

    def input(self, shape: Sequence[int], dtype: str, may_be_nan: bool) -> Print:
        self._admit(shape)
        planes = self.field.random(shape)
        needs = self.field.digest("defined", planes)[0] if may_be_nan else None
        return Print(planes, needs=needs, span=INTEGERS.get(dtype, _UNBOUNDED), stored=True)

    def literal(self, values: Array, dtype: str) -> Print:
        self._admit(values.shape)
        wide = widest(values)
        if np.isnan(wide).any():
            raise Unsupported("a NaN")
        finite = np.where(np.isinf(wide), 0, wide)
        planes, infinite = self.field.exact(finite), bool(np.isinf(wide).any())
        if infinite:
            marks = self.field.hashed(self.field.digest("infinity", self.field.exact(np.sign(wide))))
            planes = tuple(np.where(np.isinf(wide), mark, x) for mark, x in zip(marks, planes, strict=True))
        span = (wide.min().item(), wide.max().item()) if wide.size else (0, 0)
        size = Size.of(finite)._replace(top=infinite)
        return Print(planes, size, self._signs.literal(values, dtype), None, span, True, infinite)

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

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Print:
        self._admit(shape := broadcast(*(arg.shape for arg in args)))
        if (spelt := self._in_other_words(op, dtype, args)) is not None:
            made: Print = self._t.expand(spelt, shape).data
            return made
        data = [arg.data for arg in args]
        own = {
            id(each): each.sign._replace() for each in data
        }  # A square is known by its two signs being one object.
        signs = [own[id(each)] for each in data]
        if op in COMPARISONS and any(map(_tests_for_underflow, (args, args[::-1]))):
            raise Unsupported("a test of whether a positive value is zero")
        needs = reduce(_union, (each.needs for each in data))
        result = self._value(op, dtype, args)
        is_step = op in STEPS or (args[0].dtype in FLOATS and dtype not in FLOATS)
        is_outside = op == "cast" and is_step and dtype != "bool" and result.span == _UNBOUNDED
        may_be_nan = (
            op != "select"
            and not result.infinite
            and any(each.infinite for each in data)
            and result.source[0] != "finite"
        )
        if may_fail(op, dtype, signs) or is_outside or may_be_nan:
            needs, is_step = (
                _union(needs, self.digest(f"{op} {dtype * is_outside}", *data[op == "div" :])[0]),
                True,
            )
        rounded = any(each.rounded for each in data)
        if is_step and rounded:
            raise Unsupported("a rounded constant that a step or a domain may show")
        if op == "select" and any(each.needs is not None for each in data[1:]):
            branches = (np.zeros((), np.uint64) if each.needs is None else each.needs for each in data[1:])
            needs = _union(data[0].needs, self.field.digest("select", data[0].planes, tuple(branches))[0])
        sign = self._signs.map(
            op, dtype, [arg._replace(data=each) for arg, each in zip(args, signs, strict=True)]
        )
        planes = (
            result.planes
            if result.planes[0].shape == shape
            else tuple(np.broadcast_to(each, shape) for each in result.planes)
        )
        return result._replace(
            planes=planes,
            sign=sign,
            needs=None if needs is None else np.broadcast_to(needs, shape),
            rounded=rounded,
        )

    def _in_other_words(self, op: str, dtype: str, args: Sequence[Tensor]) -> Tensor | None:
        t, a, b = self._t, args[0], args[-1]
        if (
            dtype not in FLOATS
            and all(arg.fixed for arg in args)
            and op in (*_RING, *COMPARISONS, "not", "or", "min", "max")
        ):
            return t.literal(Tensors().map(op, *args, dtype=dtype).fixed(), dtype)  # type: ignore[misc]
        if op in _MIRRORED:
            return t.map(_MIRRORED[op], b, a)
        if op == "rsqrt":
            return t.map("div", 1, t.map("sqrt", a))
        if op == "sigmoid":
            return t.map("div", 1, t.map("add", t.map("exp", t.map("sub", 0, a)), 1))
        if op == "pow" and (exponent := b.data.span)[0] == exponent[1] and b.fixed:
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
        if op in _RING and (dtype != "bool" or op == "and"):
            result = self._ring(_RING[op], a, b)
            return result._replace(
                span=_UNBOUNDED if dtype in FLOATS else result.span,
                source=(op, (a, b)) if op == "sub" and self._quotients else ("", None),
            )
        if op in ("not", "or"):
            return self._not(a if op == "not" else self._ring("mul", self._not(a), self._not(b)))._replace(
                span=(0, 1)
            )
        if op == "select":
            yes, no = args[1].data, b
            span = min(yes.span[0], no.span[0]), max(yes.span[1], no.span[1])
            return self._ring("add", no, self._ring("mul", a, self._ring("sub", yes, no)))._replace(
                span=span, stored=yes.stored and no.stored
            )
        if op in COMPARISONS:
            return self._compare(op, args[0], args[1])._replace(span=(0, 1))
        if op == "div" and dtype in FLOATS:
            return self._ring("mul", a, self._inverse(b))._replace(span=_UNBOUNDED)
        self.has_quotients |= op == "exp"
        if op == "exp" and a.source[0] == "sub":
            top, bottom = (self._hash("exp real", each) for each in a.source[1])
            return self._ring("mul", top, self._inverse(bottom))
        is_safe = (
            0 < b.span[0] <= b.span[1] <= limits(dtype)[1]
            if op in DIVISIONS
            else b.span[0] >= 0 and b.span[1] < 8
        )
        if dtype not in FLOATS and op in (*DIVISIONS, "shl", "shr") and not is_safe:
            self.traps.append(self.digest(f"{op} {dtype}", a, b)[0])
        result = self._hash(f"{op} {'real' if dtype in FLOATS else dtype}", *(arg.data for arg in args))
        return result._replace(
            span=INTEGERS.get(
                dtype, a.span if op in STEPS and (not any(each % 1 for each in a.span)) else _UNBOUNDED
            )
        )

    def _ring(self, op: str, a: Print, b: Print) -> Print:
        size = a.size.times(b.size) if op == "mul" else a.size.plus(b.size)
        return Print(getattr(self.field, op)(a.planes, b.planes), size, span=_span(op, a.span, b.span))

    def _not(self, a: Print) -> Print:
        return self._ring("sub", self.const(1, "bool"), a)

    def _inverse(self, b: Print) -> Print:
        if b.size.top == b.size.bottom == 0 and b.span[0] == b.span[1] and b.span[0]:
            numerator = abs(b.span[0]).as_integer_ratio()[0]
            return Print(self.field.inverse(b.planes), Size(0, -math.log2(abs(b.span[0])), numerator))
        self.has_quotients = True
        return (
            Print(self.field.inverse(b.planes), b.size.inverse())
            if self._quotients
            else self._hash("inverse", b)
        )

    def _compare(self, op: str, x: Tensor, y: Tensor) -> Print:
        a, b, (low, high) = x.data, y.data, _span("sub", _values(x), _values(y))
        if a.needs is not None or b.needs is not None:  # NaN fails every test, and its opposite too.
            digest = self.digest(op, a, b)
            return self.from_digest(self.field.digest("test", digest, (_union(a.needs, b.needs),)))  # type: ignore[arg-type]
        if op in ("le", "ne"):
            return self._not(self._compare("lt", y, x) if op == "le" else self._compare("eq", x, y))
        if op == "lt" and (high < 0 or low >= 0):
            return self.const(int(high < 0), "bool")
        if _kind(x, y) != "real":
            return self._hash(f"{op} {x.dtype}", a, b)
        gap = self._ring("sub", b, a)
        if x.dtype not in FLOATS and (low, high) == (-1, 0):
            return gap if op == "lt" else self._not(gap)
        if x.dtype not in FLOATS and (low, high, op) == (0, 1, "eq"):
            return self._not(self._ring("sub", a, b))
        return self._hash(op, gap if op == "lt" else self._ring("mul", gap, gap))

    def _cast(self, x: Tensor, dtype: str) -> Print:
        a: Print = x.data
        if dtype == "bool":
            return self._compare("ne", x, self._t.const(0, x.dtype))._replace(span=(0, 1))
        if a.source[0] == f"widened {dtype}":
            return a.source[1]  # type: ignore[no-any-return]
        if x.dtype in FLOATS and dtype in FLOATS and holds(dtype, x.dtype):
            wide = (
                a
                if a.stored
                else self._hash(f"{x.dtype} as {dtype}", a)._replace(span=a.span, infinite=a.infinite)
            )
            return wide._replace(stored=True, source=(f"widened {x.dtype}", a))
        if x.dtype in INTEGERS and _fits(x, dtype):
            return a._replace(stored=True, source=("", None))
        is_inside = dtype in INTEGERS and INTEGERS[dtype][0] <= a.span[0] and a.span[1] <= INTEGERS[dtype][1]
        span = (math.floor(a.span[0]), math.ceil(a.span[1])) if is_inside else INTEGERS.get(dtype, _UNBOUNDED)
        if x.dtype in FLOATS and not is_inside:
            span = _UNBOUNDED
        return self._hash(f"{x.dtype} to {dtype}", a)._replace(
            span=span, stored=True, infinite=a.infinite and dtype in FLOATS
        )

    def _members(self, op: str, x: Tensor, kind: str) -> Digest:
        """A sum of digests, which depends neither on the order of the members nor on how they are grouped."""
        digest: Digest = x.data.source[1] if x.data.source[0] == op + kind else self.digest(op + kind, x.data)
        return digest

    def _extremum(self, op: str, x: Tensor, y: Tensor) -> Print:
        kind, choose = _kind(x, y), min if op == "min" else max
        for keep, drop in ((x, y), (y, x)):
            kept: Print = keep.data
            edge = drop.data.span[op == "max"]
            never_wins = edge <= limits(x.dtype)[0] if op == "max" else edge >= limits(x.dtype)[1]
            if kind == "real" and never_wins and not keep.data.infinite:
                return kept._replace(
                    source=keep.data.source if keep.data.source[0] == op + kind else ("finite", None)
                )
        (a, b), (c, d) = self._members(op, x, kind), self._members(op, y, kind)
        members = (np.asarray(a + c), np.asarray(b + d))
        span = choose(_values(x)[0], _values(y)[0]), choose(_values(x)[1], _values(y)[1])
        flags = {"stored": x.data.stored and y.data.stored, "infinite": x.data.infinite or y.data.infinite}
        return self.from_digest(members)._replace(span=span, source=(op + kind, members), **flags)

    def _with_infinity(self, op: str, args: Sequence[Tensor]) -> Print:
        """Nothing may cancel. But −∞ less a number is −∞, and its exp is 0, which is how a running maximum starts."""
        a, b = args[0].data, args[-1].data
        if a.span == (-math.inf, -math.inf) and (op == "exp" or (op == "sub" and not b.infinite)):
            return self.const(0, "float64")._replace(source=("finite", None)) if op == "exp" else a
        if op in ("add", "mul"):
            digests = [self.digest(op, arg.data) for arg in args]
            result = self.from_digest(
                (np.asarray(digests[0][0] + digests[1][0]), np.asarray(digests[0][1] + digests[1][1]))
            )
        else:
            result = self._hash(f"{op} with infinity", *(arg.data for arg in args))
        return result._replace(
            infinite=op not in ("exp", *COMPARISONS), span=(0, 1) if op in COMPARISONS else _UNBOUNDED
        )

    def matmul(self, a: Tensor, b: Tensor) -> Print:
        x, y, depth = a.data, b.data, a.shape[-1]
        if x.infinite or y.infinite:
            raise Unsupported("a product with infinity")
        self._admit(shape := (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
        needs = _union(union_along(x.needs, -1), union_along(y.needs, -2))
        return Print(
            self.field.matmul(x.planes, y.planes),
            x.size.times(y.size).summed(depth),
            self._signs.matmul(a._replace(data=x.sign), b._replace(data=y.sign)),
            None if needs is None else np.broadcast_to(needs, shape),
            _UNBOUNDED if a.dtype in FLOATS else _span("mul", _span("mul", x.span, y.span), (depth, depth)),
            rounded=x.rounded or y.rounded,
        )

    def reduce(self, op: str, x: Tensor) -> Print:
        a, count = x.data, x.shape[-1]
        if count == 1 or op == "mul" or x.dtype == "bool":
            columns = [self._t.choose(x, -1, np.array(k)) for k in range(count)]
            product: Print = reduce(lambda p, q: self._t.map(op, p, q), columns).data
            return product
        if op == "add" and a.infinite:
            raise Unsupported("a sum with infinity")
        if op == "add":
            span = _UNBOUNDED if x.dtype in FLOATS else _span("mul", a.span, (count, count))
            result = Print(self.field.sum(a.planes), a.size.summed(count), span=span)
        else:
            low, high = (np.asarray(word.sum(-1)) for word in self.digest(op + _kind(x), a))
            result = self.from_digest((low, high))._replace(
                span=_values(x), stored=a.stored, infinite=a.infinite, source=(op + _kind(x), (low, high))
            )
        needs = union_along(a.needs, -1)
        return result._replace(
            sign=self._signs.reduce(op, x._replace(data=a.sign)),
            needs=None if needs is None else needs[..., 0],
            rounded=a.rounded,
        )

    def rearrange(self, move: Callable[..., Array], args: Sequence[Tensor]) -> Print:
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
        return Print(
            tuple(map(np.asarray, planes)),
            reduce(Size.either, (each.size for each in data)),
            self._signs.rearrange(move, [arg._replace(data=arg.data.sign) for arg in args]),
            needs,
            (min(each.span[0] for each in data), max(each.span[1] for each in data)),
            all(each.stored for each in data),
            any(each.infinite for each in data),
            any(each.rounded for each in data),
        )

    def gather(self, table: Tensor, indices: Tensor) -> Print:
        t, (low, high) = self._t, _values(indices)
        if low < 0 or high >= table.shape[0]:
            self.traps.append(self.digest(f"{_kind(indices)} below {table.shape[0]}", indices.data)[0])
        if table.data.needs is not None:
            raise Unsupported("a gather of values that may be undefined")
        columns = t.transpose(t.reshape(table, (table.shape[0], table.size // table.shape[0])), [1, 0]).data
        planes = tuple(each.reshape(table.shape[1:]) for each in self.field.projected(columns.planes))
        index = t.reshape(indices, indices.shape + (1,) * (table.rank - 1)).data
        result = self._hash(
            f"gather {_kind(indices)}",
            index,
            Print(planes, columns.size.times(Size()).summed(table.shape[0])),
        )
        needs = None if index.needs is None else np.broadcast_to(index.needs, result.planes[0].shape)
        span = columns.span if _kind(table) == "real" else _UNBOUNDED
        gathered: Print = columns._replace(
            planes=result.planes, size=Size(), sign=Sign(columns.sign.least), needs=needs, span=span
        )
        return gathered

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Print]:
        return call_in_lanes(self, program, args, results)
