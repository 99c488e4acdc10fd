"""Polynomials whose coefficients may have been folded by a compiler, and so rounded.

A folded coefficient is a sum of products of constants. In any order of evaluation it is within
γₙ·Σ|products| of the exact value, and it is exact if all the products fit the type.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import FLOATS, FloatType, Number
from fusionverify.semantics.machine import REAL_FUNCTIONS
from fusionverify.semantics.polynomials import Poly, Polynomials, rational

# Beyond this relative error, "equal modulo rounding" would say too little.
_LARGEST_ROUNDING = 2.0**-4


class Folded:
    """`steps` bounds the roundings in any one product, `terms` counts the products, `floor` is for underflow."""

    __slots__ = ("floor", "grain", "kind", "mass", "steps", "terms", "value")

    def __init__(
        self,
        value: Any,
        kind: FloatType,
        mass: float,
        grain: float,
        steps: int = 0,
        terms: int = 1,
        floor: float = 0.0,
    ) -> None:
        self.value, self.kind, self.mass, self.grain = value, kind, mass, grain
        self.steps, self.terms, self.floor = steps, terms, floor

    @property
    def exact(self) -> bool:
        return self.kind.smallest <= self.grain and self.mass < self.grain * 2**self.kind.precision

    @property
    def rounding(self) -> float:
        if self.exact:
            return 0.0
        return min(1.07 * (self.steps + self.terms - 1) * self.kind.unit, _LARGEST_ROUNDING) * self.mass

    def _narrower(self, other: "Folded") -> FloatType:
        return self.kind if self.kind.precision <= other.kind.precision else other.kind

    def __add__(self, other: "Folded") -> "Folded":
        sizes = self.mass + other.mass, min(self.grain, other.grain)
        counts = max(self.steps, other.steps), self.terms + other.terms
        return Folded(
            self.value + other.value, self._narrower(other), *sizes, *counts, self.floor + other.floor
        )

    def __mul__(self, other: "Folded") -> "Folded":
        if self.mass == self.grain == 1:
            return other if self.value == 1 else -other
        if other.mass == other.grain == 1:
            return other * self
        kind, mass, grain = self._narrower(other), self.mass * other.mass, self.grain * other.grain
        floor = self.floor * other.mass + other.floor * self.mass
        if mass < kind.smallest_normal and grain < kind.smallest:
            floor += kind.smallest
        steps = self.steps + self.terms + other.steps + other.terms - 1
        return Folded(self.value * other.value, kind, mass, grain, steps, 1, floor)

    def __neg__(self) -> "Folded":
        return Folded(-self.value, self.kind, self.mass, self.grain, self.steps, self.terms, self.floor)

    def __bool__(self) -> bool:
        return bool(self.value) or not self.exact

    def __eq__(self, other: object) -> bool:
        return bool(self.value == _value(other))

    def __lt__(self, other: object) -> bool:
        return bool(self.value < _value(other))

    def __gt__(self, other: object) -> bool:
        return bool(self.value > _value(other))


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Folded) else number


class FoldedPolynomials(Polynomials):
    """`epsilon` is the largest relative deviation that was accepted, and `flushed` tells of a lost coefficient."""

    def __init__(self, exact_casts: bool) -> None:
        super().__init__(exact_casts)
        self.epsilon = 0.0
        self.flushed = self.rounds = False
        self._by_support: dict[frozenset[tuple[int, ...]], list[tuple[Poly, float, float]]] = {}
        self._count = 0

    def coefficient(self, value: Number, dtype: str) -> Any:
        if dtype not in FLOATS:
            return value
        numerator, denominator = value.as_integer_ratio()
        grain = (numerator & -numerator) / denominator
        return Folded(rational(value), FLOATS[dtype], abs(value), grain)

    def _derived(self, value: Any, source: Folded, sensitivity: float) -> Folded:
        """A function of a constant, which is itself rounded and which scales the constant's own error."""
        size = abs(float(value))
        inherited = source.rounding * sensitivity / (size * source.kind.unit) if size else 0
        return Folded(value, source.kind, size, 0.0, 2 + math.ceil(min(inherited, 1e9)))

    def reciprocal(self, coefficient: Any) -> Any:
        if not coefficient.value:
            return coefficient
        value = super().reciprocal(coefficient.value)
        if coefficient.mass == coefficient.grain:
            return Folded(value, coefficient.kind, 1 / coefficient.mass, 1 / coefficient.mass)
        return self._derived(value, coefficient, float(value) * float(value))

    def function(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        given = args[0].constant
        if op in REAL_FUNCTIONS and isinstance(given, Folded):
            at = float(given.value)
            low, value, high = map(
                float, REAL_FUNCTIONS[op](np.array([at - given.rounding, at, at + given.rounding]))
            )
            if math.isfinite(low + value + high) and value:
                slope = max(abs(high - value), abs(low - value)) / given.rounding if given.rounding else 0.0
                return Poly(dtype, {(): self._derived(rational(value), given, slope)})
        return super().function(op, dtype, args)

    def key(self, p: Poly) -> int:
        if p.dtype not in FLOATS:
            return super().key(p)
        if p.key is None:
            similar = self._by_support.setdefault(frozenset(p.terms), [])
            centre, radius = _fingerprint(p)
            self.rounds |= bool(similar) and any(c.rounding for c in p.terms.values())
            near = (other for other, c, r in similar if not abs(c - centre) > r + radius)
            p.key = next((other.key for other in near if self.equal(other, p)), None)
            if p.key is None:
                self._count += 1
                p.key = -self._count
                similar.append((p, centre, radius))
        return p.key

    def equal(self, p: Poly, q: Poly) -> bool:
        if p.dtype not in FLOATS:
            return super().equal(p, q)
        worst, close = 0.0, True
        for monomial in p.terms.keys() | q.terms.keys():
            a, b = p.terms.get(monomial), q.terms.get(monomial)
            present = [each for each in (a, b) if each is not None]
            gap = (0 if a is None else a.value) - (0 if b is None else b.value)
            rounding = max(each.rounding for each in present)
            self.rounds |= rounding > 0
            if not gap:
                continue
            size, mass = _size(gap), max(each.mass for each in present)
            floor = max(each.floor for each in present)
            if not (0 < size <= rounding + floor * (len(present) == 2) and mass < math.inf):
                self.flushed |= len(present) == 1 and mass < present[0].kind.smallest_normal
                close = False
            else:
                worst = max(worst, size / mass)
        if close:
            self.epsilon = max(self.epsilon, worst)
        return close


def _fingerprint(p: Poly) -> tuple[float, float]:
    """An interval that meets the interval of every polynomial that is equal modulo rounding."""
    centre = radius = 0.0
    for monomial, c in p.terms.items():
        weight = 1 + hash(monomial) % 1009 / 1009
        centre += weight * _size(c.value)
        radius += weight * (c.rounding + c.floor + c.mass * 2.0**-30)
    return centre, radius


def _size(value: Any) -> float:
    try:
        return abs(float(value))
    except OverflowError:
        return math.inf
