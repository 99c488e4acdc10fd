"""The domain of ranges: an interval that holds every element of a value, and whether the value is defined.

Every step is monotone in the ends of its operands, or else gives only a sign, so no value is ever left out. An
integer whose interval leaves its type may have wrapped, and is then any value of that type. Sums and products of
floats keep their ends only while they are whole numbers that the type holds, since then nothing rounds.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Array, Number, bits, holds, stored, widest
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Const, Load, Loops, Op
from fusionverify.ir.scalars import COMPARISONS, DIVISIONS, STEPS
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import expressions, may_trap, statements, subexpressions
from fusionverify.semantics.terms import Term, Terms

EFFECTS = ("fail", "trap", "step")
"""An operation may give NaN from finite operands, stop the program, or move by a whole step at a last bit."""
RING = frozenset({"add", "sub", "mul"})
_NEED_POSITIVE, _NEED_NON_NEGATIVE = ("rsqrt", "log", "log2"), ("sqrt", "log1p")
_KEEP_SIGN = frozenset({"sqrt", "rsqrt", "tanh", "erf", "atan", "log1p"})


class Range(NamedTuple):
    """What holds for every element. A `partial` value may be NaN or infinite on finite inputs.

    A `whole` one is an integer that its type holds exactly. A `wrapped` one may differ from the same sums and
    products of unbounded integers.
    """

    low: Number = -math.inf
    high: Number = math.inf
    nonzero: bool = False
    whole: bool = False
    partial: bool = False
    wrapped: bool = False

    @staticmethod
    def of(dtype: str) -> "Range":
        return Range(*INTEGERS[dtype], whole=True) if dtype in INTEGERS else Range()

    @property
    def is_nonzero(self) -> bool:
        return self.nonzero or self.low > 0 or self.high < 0

    @property
    def is_positive(self) -> bool:
        return self.low >= 0 and self.is_nonzero

    def within(self, low: Number, high: Number) -> bool:
        return low <= self.low and self.high <= high

    def either(self, other: "Range") -> "Range":
        return Range(
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_nonzero and other.is_nonzero,
            self.whole and other.whole,
            self.partial or other.partial,
            self.wrapped or other.wrapped,
        )


def may_fail(op: str, dtype: str, args: Sequence[Range]) -> bool:
    """Whether this operation can be undefined on finite operands, without stopping the program."""
    a, b = args[0], args[-1]
    if dtype not in FLOATS:
        return False
    if op == "div":
        return not b.is_nonzero
    if op == "pow":
        return not ((b.whole and b.low >= 0) or a.is_positive or (a.low >= 0 and b.is_positive))
    return not a.is_positive if op in _NEED_POSITIVE else op in _NEED_NON_NEGATIVE and a.low < 0


def may_stop(op: str, dtype: str, last: Range) -> bool:
    """Whether this operation can divide an integer by zero or −1, or shift it too far."""
    if dtype in FLOATS:
        return False
    return last.low < 1 if op in DIVISIONS else op in ("shl", "shr") and not last.within(0, bits(dtype) - 1)


def fitted(low: Number, high: Number, dtype: str) -> Range | None:
    """Whole numbers between these ends, if the type holds them all."""
    least, most = INTEGERS.get(dtype) or (-(2 ** FLOATS[dtype].precision), 2 ** FLOATS[dtype].precision)
    return Range(int(low), int(high), whole=True) if least <= low and high <= most else None


def _signed(is_non_negative: bool, is_nonzero: bool) -> Range:
    return Range(0, math.inf, is_nonzero) if is_non_negative else Range()


def _ring(op: str, dtype: str, a: Range, b: Range) -> Range:
    exact = None
    if a.whole and b.whole and op == "mul":
        corners = [int(x) * int(y) for x in (a.low, a.high) for y in (b.low, b.high)]
        exact = fitted(max(min(corners), 0) if a is b else min(corners), max(corners), dtype)
    elif a.whole and b.whole:
        low, high = (b.low, b.high) if op == "add" else (-b.high, -b.low)
        exact = fitted(int(a.low) + int(low), int(a.high) + int(high), dtype)
    if dtype not in FLOATS:
        return (exact or Range.of(dtype))._replace(wrapped=exact is None or a.wrapped or b.wrapped)
    is_non_negative = min(a.low, b.low) >= 0
    if op == "mul":
        return exact or _signed(is_non_negative or a is b, a.is_positive and b.is_positive)
    return exact or _signed(op == "add" and is_non_negative, a.is_positive or b.is_positive)


def _cast(a: Range, source: str, dtype: str) -> Range:
    if dtype == "bool":
        return Range.of(dtype)
    if dtype in INTEGERS:
        is_inside = a.within(*INTEGERS[dtype])
        return Range(int(a.low), int(a.high), whole=True) if is_inside else Range.of(dtype)
    if exact := a.whole and fitted(a.low, a.high, dtype):
        return exact
    # Rounding is monotone, and only a narrower type can flush a value to zero.
    keeps_nonzero = a.nonzero and source in FLOATS and holds(dtype, source)
    return Range(stored(float(a.low), dtype), stored(float(a.high), dtype), keeps_nonzero)


def _result(op: str, dtype: str, args: Sequence[Range]) -> Range:
    a, b = args[0], args[-1]
    if dtype == "bool" or op in COMPARISONS:
        return Range.of("bool")
    if op in RING:
        return _ring(op, dtype, a, b)
    if op in ("select", "pick"):
        return reduce(Range.either, args[1:])._replace()
    if op in ("min", "max"):
        choose = min if op == "min" else max
        nonzero = (a.is_nonzero and b.is_nonzero) or (op == "max" and (a.is_positive or b.is_positive))
        return Range(choose(a.low, b.low), choose(a.high, b.high), nonzero, a.whole and b.whole)
    if op == "abs" and (dtype in FLOATS or a.low > INTEGERS[dtype][0]):
        return Range(max(a.low, 0), max(-a.low, a.high), a.is_nonzero, a.whole)
    if op == "floormod" and b.low > 0:
        return Range(0, b.high - 1, whole=True)
    if dtype not in FLOATS:
        return Range.of(dtype)
    if op in STEPS:
        low, high = float(np.floor(a.low)), float(np.ceil(a.high))
        return fitted(low, high, dtype) or Range(low, high, op == "ceil" and a.is_positive)
    if op == "div":
        return _signed(min(a.low, b.low) >= 0, a.is_positive and b.is_positive)
    if op == "pow":
        return _signed(a.low >= 0 or (b.low == b.high and b.low % 2 == 0), a.is_positive)
    if op in ("exp", "exp2", "sigmoid"):
        return _signed(True, True)
    return _signed(op in _KEEP_SIGN and a.low >= 0, a.is_positive)


class RangeEngine:
    """An engine. Each result is a new object, since a square is known by its operands being one.

    `effects` collects which `EFFECTS` it saw.
    """

    def __init__(self) -> None:
        self.effects: set[str] = set()

    def literal(self, values: Array, dtype: str) -> Range:
        wide = widest(values)
        if not wide.size or np.isnan(wide).any():
            return Range.of(dtype)._replace(partial=bool(wide.size))
        low, high = wide.min().item(), wide.max().item()
        whole = fitted(low, high, dtype) is not None and (dtype in INTEGERS or not (wide % 1).any())
        return Range(low, high, bool(wide.all()), whole, math.isinf(low) or math.isinf(high))

    def const(self, value: Number, dtype: str) -> Range:
        return self.literal(np.asarray(value), dtype)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Range:
        ranges = [arg.data for arg in args]
        fails = may_fail(op, dtype, ranges)
        steps = op in STEPS or (args[0].dtype in FLOATS and dtype not in FLOATS)
        uses_infinity = any(arg.fixed and arg.data.partial for arg in args)
        self.effects.update(
            itertools.compress(EFFECTS, (fails or uses_infinity, may_stop(op, dtype, ranges[-1]), steps))
        )
        result = _cast(ranges[0], args[0].dtype, dtype) if op == "cast" else _result(op, dtype, ranges)
        return result._replace(partial=fails or any(each.partial for each in ranges))

    def _summed(self, term: Range, count: int, dtype: str) -> Range:
        return _ring("mul", dtype, term, Range(count, count, whole=True))._replace(partial=term.partial)

    def matmul(self, a: Tensor, b: Tensor) -> Range:
        return self._summed(
            self.map("mul", a.dtype, [a, b._replace(data=b.data._replace())]), a.shape[-1], a.dtype
        )

    def reduce(self, op: str, x: Tensor) -> Range:
        a: Range = x.data
        if op == "add" and x.dtype != "bool":
            return self._summed(a, x.shape[-1], x.dtype)
        if op == "mul" and x.dtype != "bool":
            product = _signed(a.low >= 0, a.is_positive) if x.dtype in FLOATS else Range.of(x.dtype)
            return product._replace(partial=a.partial, wrapped=x.dtype not in FLOATS)
        return a._replace(wrapped=False)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Range:
        whole: Range = reduce(Range.either, (arg.data for arg in args))
        return whole._replace()

    def gather(self, table: Tensor, indices: Tensor) -> Range:
        if not indices.data.within(0, table.shape[0] - 1):
            self.effects.add("trap")
        rows: Range = table.data
        return rows._replace(partial=rows.partial or indices.data.partial)

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Range]:
        every = (expr for stmt in statements(program.body) for expr in expressions(stmt))
        parts = [part for expr in every for part in subexpressions(expr)]
        ops = [part for part in parts if isinstance(part, Op)]
        fails = any(may_fail(op.op, op.dtype, [Range()]) for op in ops)
        fails |= any(isinstance(part, Const) and not math.isfinite(part.value) for part in parts)
        traps = any(
            may_trap(part) or (isinstance(part, Load) and not all(map(is_static, part.indices)))
            for part in parts
        )
        steps = any(op.op in STEPS or (op.args[0].dtype in FLOATS and op.dtype not in FLOATS) for op in ops)
        self.effects.update(itertools.compress(EFFECTS, (fails, traps, steps)))
        partial = fails or any(arg.data.partial for arg in args)
        return [Range.of(program.params[at].dtype)._replace(partial=partial) for at in results]


class TermRanges(dict[Term, Range]):
    """The range of each scalar term, computed when it is asked for. An `opaque` term is any value of its type."""

    def __init__(self, terms: Terms, opaque: Collection[Term] = ()) -> None:
        self._terms, self._engine = terms, RangeEngine()
        self.update((term, Range.of(terms.nodes[term][1])) for term in opaque)

    def __missing__(self, root: Term) -> Range:
        nodes = self._terms.nodes
        for term in self._terms.cone([root], self):
            op, dtype, args, payload = nodes[term]
            if args:
                self[term] = self._engine.map(op, dtype, [Tensor((), nodes[at][1], self[at]) for at in args])
            else:
                self[term] = self._engine.const(payload, dtype) if op == "const" else Range.of(dtype)
        return self[root]
