"""Symbolic sizes, for the types of a graph that has not been given its sizes. No proof rests on their comparisons."""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from fusionverify.ir.errors import Unsupported

Size: TypeAlias = "int | Symbolic"
_Terms: TypeAlias = Mapping[tuple[str, ...], int]
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@dataclass(frozen=True)
class Symbolic:
    """A polynomial in named sizes, which compares as it would if they were large.

    A quotient that is not exact becomes a name of its own.
    """

    terms: tuple[tuple[tuple[str, ...], int], ...]

    @staticmethod
    def named(name: str) -> Symbolic:
        return Symbolic((((name,), 1),))

    def __str__(self) -> str:
        parts = (
            "*".join([str(factor)] * (factor != 1 or not names) + list(names)) for names, factor in self.terms
        )
        return " + ".join(parts).replace("+ -", "- ")

    __repr__ = __str__

    def __index__(self) -> int:
        raise Unsupported(f"this use of the symbolic size {self}")

    def __add__(self, other: Size) -> Size:
        total = Counter(terms_of(self))
        total.update(terms_of(other))
        return size_of_terms(total)

    def __mul__(self, other: Size) -> Size:
        total: Counter[tuple[str, ...]] = Counter()
        for names, factor in self.terms:
            total.update(
                {tuple(sorted(names + more)): factor * each for more, each in terms_of(other).items()}
            )
        return size_of_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        (below, divisor), *rest = terms_of(other).items()
        if rest or any(
            Counter(below) - Counter(names) or (factor % divisor and names) for names, factor in self.terms
        ):
            return 1 if self == other else Symbolic.named(f"({self})//({other})")
        return size_of_terms(
            {tuple((Counter(names) - Counter(below)).elements()): n // divisor for names, n in self.terms}
        )

    def __rfloordiv__(self, other: int) -> Size:
        return Symbolic.named(f"{other}//({self})")

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __lt__(self, other: Size) -> bool:
        return _leading(self - other) < 0

    def __gt__(self, other: Size) -> bool:
        return _leading(self - other) > 0

    def __le__(self, other: Size) -> bool:
        return not self > other

    def __ge__(self, other: Size) -> bool:
        return not self < other


def terms_of(size: Size) -> _Terms:
    return dict(size.terms) if isinstance(size, Symbolic) else {(): int(size)}


def size_of_terms(terms: _Terms) -> Size:
    kept = sorted(((names, n) for names, n in terms.items() if n), key=lambda term: (-len(term[0]), term[0]))
    return Symbolic(tuple(kept)) if any(names for names, _ in kept) else sum(n for _, n in kept)


def _leading(size: Size) -> int:
    return size.terms[0][1] if isinstance(size, Symbolic) else size


def is_symbolic(*sizes: object) -> bool:
    return any(isinstance(size, Symbolic) for size in sizes)


def may_equal(a: Size, b: Size) -> bool:
    return a == b or is_symbolic(a, b)


def size_from(text: int | str, known: Mapping[str, Size]) -> Any:
    """A size as an attribute holds it: a number, or a formula in which names are quoted, such as `"n" * 2`."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(str() as name):
                return known.get(name, Symbolic.named(name))
            case ast.Constant(int() as number):
                return number
            case ast.UnaryOp(ast.USub(), inner):
                return -value(inner)
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                return ARITHMETIC[type(op)](value(left), value(right))
        raise Unsupported(f"the size {text}")

    return value(ast.parse(text, mode="eval").body) if isinstance(text, str) else text
