"""The domain of solver terms: floats are reals, integers are bit-vectors, functions are uninterpreted."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import z3

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Number, bits, limits
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.semantics.domain import Element

_RING: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}
_UNSIGNED = {"lt": z3.ULT, "le": z3.ULE, "gt": z3.UGT, "ge": z3.UGE}
# The limits are included, since rounding reaches them, and a floor or a comparison would show that.
_RANGES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("exp", "exp2", "rsqrt"), lambda y: y >= 0),
    **dict.fromkeys(("tanh", "erf", "sin", "cos"), lambda y: z3.And(y >= -1, y <= 1)),
    "sigmoid": lambda y: z3.And(y >= 0, y <= 1),
    "sqrt": lambda y: y >= 0,
}
_DOMAINS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("log", "log2", "rsqrt"), lambda x: x > 0),
    "log1p": lambda x: x > -1,
    "sqrt": lambda x: x >= 0,
}


class SolverValue(NamedTuple):
    """`constant` is the value of a literal. An infinite one has no `term`."""

    dtype: str
    term: Any
    defined: Any
    constant: Number | None = None


def _sort(dtype: str) -> Any:
    return z3.RealSort() if dtype in FLOATS else z3.BitVecSort(bits(dtype))


def _signed(dtype: str) -> bool:
    return dtype in FLOATS or INTEGERS[dtype][0] < 0


def truth(value: SolverValue) -> Any:
    return value.term != 0


class SolverTerms:
    """With `abstract`, a product of two unknowns is uninterpreted too, which keeps the problem linear."""

    def __init__(self, abstract: bool) -> None:
        self._abstract = abstract
        self.inputs: dict[Element, SolverValue] = {}
        self.facts: list[Any] = []

    def input(self, element: Element, dtype: str) -> SolverValue:
        self.inputs[element] = SolverValue(dtype, z3.FreshConst(_sort(dtype)), True)
        return self.inputs[element]

    def const(self, value: Number, dtype: str) -> SolverValue:
        if math.isnan(value):
            return self.undefined(dtype, "NaN", "")
        if math.isinf(value):
            return SolverValue(dtype, None, True, value)
        term = z3.RealVal(Fraction(value)) if dtype in FLOATS else z3.BitVecVal(value, bits(dtype))
        return SolverValue(dtype, term, True, value)

    def undefined(self, dtype: str, reason: str, detail: str) -> SolverValue:
        return SolverValue(dtype, z3.FreshConst(_sort(dtype)), False)

    def apply(self, op: str, dtype: str, args: Sequence[SolverValue]) -> SolverValue:
        if op in ("min", "max"):
            identities = (limits(dtype)[0], -math.inf) if op == "max" else (limits(dtype)[1], math.inf)
            for keep, drop in (args, args[::-1]):
                if drop.constant in identities and keep.constant is None:
                    return keep
        if any(arg.term is None for arg in args):
            raise Unsupported("arithmetic on infinity")
        if op in ("select", "pick"):
            return self._choice(op, dtype, args[0], args[1:])
        term, needs = self._operation(op, dtype, args[0], args[-1])
        return SolverValue(dtype, term, z3.And(*(arg.defined for arg in args), needs))

    def _choice(
        self, op: str, dtype: str, chooser: SolverValue, choices: Sequence[SolverValue]
    ) -> SolverValue:
        numbered = list(enumerate(choices[::-1] if op == "select" else choices))
        term, defined = choices[0].term, False
        for position, choice in numbered[: INTEGERS[chooser.dtype][1] + 1]:
            term = z3.If(chooser.term == position, choice.term, term)
            defined = z3.If(chooser.term == position, choice.defined, defined)
        return SolverValue(dtype, term, z3.And(chooser.defined, defined))

    def _function(self, name: str, result: Any, *args: Any) -> Any:
        sorts = [arg.sort() for arg in args]
        return z3.Function(f"{name} {sorts} {result}", *sorts, result)(*args)

    def _holds(self, op: str, a: SolverValue, b: SolverValue) -> Any:
        compare = _UNSIGNED[op] if op in _UNSIGNED and not _signed(a.dtype) else getattr(operator, op)
        return compare(a.term, b.term)

    def _operation(self, op: str, dtype: str, a: SolverValue, b: SolverValue) -> tuple[Any, Any]:
        """The result, and what it needs in order to be defined."""
        x, y = a.term, b.term
        if op in COMPARISONS:
            return z3.If(self._holds(op, a, b), z3.BitVecVal(1, 1), z3.BitVecVal(0, 1)), True
        if op in ("min", "max"):
            return z3.If(self._holds("lt" if op == "min" else "gt", a, b), x, y), True
        if op == "abs":
            return z3.If(x < 0, -x, x) if _signed(dtype) else x, True
        if op == "cast":
            return self._cast(a, dtype)
        if op == "mul" and self._abstract and a.constant is None and b.constant is None:
            product = self._function("times", _sort(dtype), x, y)
            if dtype in FLOATS:
                self.facts.append(z3.Implies(z3.Or(x == y, z3.And(x >= 0, y >= 0)), product >= 0))
            return product, True
        if op in _RING:
            return _RING[op](*(x, y)[: 1 if op == "not" else 2]), True
        return self._real(op, a, b) if dtype in FLOATS else self._integer(op, dtype, x, y)

    def _real(self, op: str, a: SolverValue, b: SolverValue) -> tuple[Any, Any]:
        x, y, real = a.term, b.term, z3.RealSort()
        if op == "div":
            return self._function(op, real, x, y) if self._abstract and b.constant is None else x / y, y != 0
        if op == "pow":
            return self._function(op, real, x, y), self._function("has power", z3.BoolSort(), x, y)
        if op == "round":
            nearest = z3.ToInt(x + Fraction(1, 2))
            is_odd_tie = z3.And(z3.ToReal(nearest) == x + Fraction(1, 2), nearest % 2 == 1)
            return z3.ToReal(nearest - z3.If(is_odd_tie, 1, 0)), True
        if op in ("floor", "ceil", "trunc"):
            down, up = z3.ToReal(z3.ToInt(x)), -z3.ToReal(z3.ToInt(-x))
            return {"floor": down, "ceil": up, "trunc": z3.If(x < 0, up, down)}[op], True
        result = self._function(op, real, x)
        if op in _RANGES:
            self.facts.append(_RANGES[op](result))
        return result, _DOMAINS[op](x) if op in _DOMAINS else True

    def _integer(self, op: str, dtype: str, x: Any, y: Any) -> tuple[Any, Any]:
        if op in ("shl", "shr"):
            shifted = x << y if op == "shl" else x >> y if _signed(dtype) else z3.LShR(x, y)
            return shifted, z3.ULT(y, bits(dtype))
        if not _signed(dtype):
            return z3.UDiv(x, y) if op.endswith("div") else z3.URem(x, y), y != 0
        floored = x / y - z3.If(z3.SRem(x, y) != x % y, z3.BitVecVal(1, bits(dtype)), 0)
        result = {"div": x / y, "mod": z3.SRem(x, y), "floordiv": floored, "floormod": x % y}[op]
        return result, z3.And(y != 0, z3.Or(x != INTEGERS[dtype][0], y != -1))

    def _cast(self, a: SolverValue, dtype: str) -> tuple[Any, Any]:
        x = a.term
        if dtype == "bool":
            return z3.If(x != 0, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1)), True
        if a.dtype in FLOATS:
            if dtype in FLOATS:
                return x, True
            low, high = INTEGERS[dtype]
            whole = z3.Int2BV(z3.If(x < 0, -z3.ToInt(-x), z3.ToInt(x)), bits(dtype))
            result = self._function(f"to {dtype}", _sort(dtype), x) if self._abstract else whole
            return result, z3.And(x > low - 1, x < high + 1)
        if dtype in FLOATS:
            if a.dtype == "bool":
                return z3.If(x == 1, z3.RealVal(1), z3.RealVal(0)), True
            if self._abstract:
                return self._function(f"from {a.dtype}", z3.RealSort(), x), True
            return z3.ToReal(z3.BV2Int(x, _signed(a.dtype))), True
        growth = bits(dtype) - bits(a.dtype)
        if growth <= 0:
            return z3.Extract(bits(dtype) - 1, 0, x), True
        return (z3.SignExt if _signed(a.dtype) else z3.ZeroExt)(growth, x), True


def number(model: Any, value: SolverValue) -> Number:
    found = model.eval(value.term, model_completion=True)
    if value.dtype not in FLOATS:
        return int(found.as_signed_long() if _signed(value.dtype) else found.as_long())
    fraction = (found.approx(20) if z3.is_algebraic_value(found) else found).as_fraction()
    return float(max(min(fraction, 10**308), -(10**308)))
