"""Coefficients that a compiler may have folded, and so rounded: in tensors, and in polynomials.

A folded coefficient is a sum of products of constants. In any order of evaluation it is within
γₙ·Σ|products| of the exact value, and it is exact if all the products fit the type. Only the products of
*before* that hold a constant which went away can have been folded, so only they count in that sum.

Along a chain of matrices that sum grows exponentially, and would soon excuse any value at all. Real errors
mostly cancel, and add up as squares do, so the allowance is also held to a few times that.
"""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import FLOATS, FloatType, Number
from fusionverify.ir.scalars import REAL_FUNCTIONS, STEPS
from fusionverify.ir.tensors import Tensor
from fusionverify.semantics.bounds import Bounded
from fusionverify.semantics.engines import BoundsEngine
from fusionverify.semantics.polynomials import Poly, Polynomials, Sum, rational

# Beyond this relative error, "equal modulo rounding" would say too little.
LARGEST_ROUNDING = 2.0**-4
# A literal such as 0.7071068 stands for a root that an operator of *after* computes in this many steps.
STEPS_OF_AFTER = 4
LARGE = 256.0
# A rounding errs by about 0.4 units, so this many units are some fifteen standard deviations.
LIKELY_UNITS = 6
_UNITS_OF_16_BITS, _CANDIDATES = 8, 3


def allowed_error(kind: FloatType, worst: Any, likely: Any, largest_term: Any) -> Any:
    """The allowance for a folded coefficient, or for a tensor of them, from its worst and its likely error.

    However often its terms cancel, it must keep about half of the digits of the largest term of its last sum. A
    16-bit type has too few for that: there a fault of one per cent is only twenty units, and a fold may err by eight.
    """
    share = (
        math.sqrt(kind.unit)
        if kind.precision > FLOATS["float16"].precision
        else _UNITS_OF_16_BITS * kind.unit
    )
    return np.minimum(np.minimum(worst, likely), share * largest_term)


class FoldingBounds(BoundsEngine):
    """Tensors of constants, each with the error that is allowed for folding it. That is less than the worst."""

    def __init__(self) -> None:
        super().__init__(any_order=True)

    def _apply(self, op: str, dtype: str, args: Sequence[Bounded]) -> Bounded:
        """A square root is rounded correctly, which the bound for functions does not assume."""
        result = super()._apply(op, dtype, args)
        if op not in ("sqrt", "rsqrt"):
            return result
        spread = np.abs(REAL_FUNCTIONS[op](args[0].value - args[0].error) - result.value)
        return result._replace(error=np.minimum(result.error, spread + 3 * FLOATS[dtype].unit * result.mass))

    def matmul(self, a: Tensor, b: Tensor) -> Bounded:
        def norm(left: Any, right: Any) -> Any:
            if not (np.any(left) and np.any(right)):
                return 0.0
            return np.sqrt(np.broadcast_to(left**2, a.shape) @ np.broadcast_to(right**2, b.shape))

        worst, x, y = super().matmul(a, b), a.data, b.data
        if not np.any(worst.error):
            return worst
        carried = np.hypot(norm(x.error, y.value), norm(x.value, y.error))
        if np.any(carried):
            sizes = np.broadcast_to(np.abs(x.value), a.shape) @ np.broadcast_to(np.abs(y.value), b.shape)
            mass = np.minimum(worst.mass, np.maximum(sizes, norm(x.mass, y.mass)))
            worst = worst._replace(mass=np.where(worst.error > 0, mass, worst.mass))
        return _likely(worst, norm(x.value, y.value), carried, a.shape[-1])

    def reduce(self, op: str, x: Tensor) -> Bounded:
        worst = super().reduce(op, x)
        size, carried = (np.linalg.norm(np.broadcast_to(each, x.shape), axis=-1) for each in x.data[1:3])
        return _likely(worst, size, carried, x.shape[-1])


def _likely(worst: Bounded, norm: Any, carried: Any, count: int) -> Bounded:
    """A sum of `count` terms of this Euclidean norm, which have `carried` an error into it."""
    kind, size = FLOATS[worst.dtype], np.maximum(norm, np.abs(worst.value))
    error = np.hypot(carried, LIKELY_UNITS * kind.unit * math.sqrt(count / 2 + 1) * size)
    error = np.minimum(worst.error, allowed_error(kind, worst.error, error, size) + count * kind.smallest)
    return worst._replace(error=np.where(np.isfinite(worst.error), error, np.inf))


@dataclass(slots=True, eq=False)
class Folded:
    """A sum of products of constants, with what bounds its rounding.

    `mass` adds up the sizes of the products, and `lost` those that hold a constant which went away. All are
    multiples of `grain`. `least` is the smallest product, and `peak` the largest constant in any.
    `steps` bounds the roundings in one product, `terms` counts the products, and `floor` is for underflow.
    `spread` adds up, as squares, how far each rounding on the way can move the value, in units of rounding.
    `top` is the largest term or partial result of the last sum, which unlike the others cannot compound.
    """

    value: Any
    kind: FloatType
    mass: float
    lost: float
    grain: float
    least: float
    peak: float
    spread: float
    top: float
    steps: int = 0
    terms: int = 1
    floor: float = 0.0

    @property
    def exact(self) -> bool:
        return self.kind.smallest <= self.grain and self.mass < self.grain * 2**self.kind.precision

    @property
    def roundings(self) -> int:
        return 0 if self.exact else max(self.steps + self.terms - 1, 1)

    @property
    def large(self) -> float:
        """From here on, the rounding of a constant can hide a change of an ordinary one."""
        return LARGE if self.kind.precision > FLOATS["float16"].precision else math.sqrt(LARGE)

    def gamma(self, roundings: int) -> float:
        return min(1.07 * roundings * self.kind.unit, LARGEST_ROUNDING)

    def allowance(self, roundings: int) -> float:
        share = min(LIKELY_UNITS * self.kind.unit, LARGEST_ROUNDING / math.sqrt(max(roundings, 1)))
        return float(
            allowed_error(self.kind, self.gamma(roundings) * self.lost, share * self.spread, self.top)
        )

    def _narrower(self, other: "Folded") -> FloatType:
        return self.kind if self.kind.precision <= other.kind.precision else other.kind

    def _as_term(self) -> float:
        return self.top if self.terms > 1 else abs(float(self))

    def __add__(self, other: "Folded") -> "Folded":
        value = self.value + other.value
        size = abs(_as_float(value))
        return Folded(
            value,
            self._narrower(other),
            self.mass + other.mass,
            self.lost + other.lost,
            min(self.grain, other.grain),
            min(self.least, other.least),
            max(self.peak, other.peak),
            math.hypot(self.spread, other.spread, size),
            max(self._as_term(), other._as_term(), size),
            max(self.steps, other.steps),
            self.terms + other.terms,
            self.floor + other.floor,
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
        left, right = abs(float(self)), abs(float(other))
        return Folded(
            self.value * other.value,
            kind,
            mass,
            self.lost * other.mass + (self.mass - self.lost) * other.lost,
            grain,
            self.least * other.least,
            max(self.peak, other.peak),
            math.hypot(self.spread * right, other.spread * left, left * right),
            max(self.top * right, other.top * left),
            self.steps + self.terms + other.steps + other.terms - 1,
            1,
            floor,
        )

    def __neg__(self) -> "Folded":
        sizes = self.mass, self.lost, self.grain, self.least, self.peak, self.spread, self.top
        return Folded(-self.value, self.kind, *sizes, self.steps, self.terms, self.floor)

    def __bool__(self) -> bool:
        return bool(self.value) or not self.exact

    def __float__(self) -> float:
        return _as_float(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == _value(other))

    def __lt__(self, other: object) -> bool:
        return bool(self.value < _value(other))

    def __gt__(self, other: object) -> bool:
        return bool(self.value > _value(other))


def _single(value: Any, kind: FloatType, size: float, is_lost: bool, grain: float, steps: int = 0) -> Folded:
    return Folded(value, kind, size, size * is_lost, grain, size, size, size * max(steps, 1), size, steps)


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Folded) else number


class FoldedPolynomials(Polynomials):
    """`equal(before, after)` allows for the rounding of the constants whose sizes are in `lost`.

    Keys and atoms stay exact. `epsilon` is the largest relative deviation that was accepted, and `gap` the
    largest absolute one that was not. `rounds` tells
    that some coefficient had an allowance, and `flushed` that one was folded to zero.
    """

    def __init__(self, exact_casts: bool, lost: Collection[Number]) -> None:
        super().__init__(exact_casts)
        self._lost = lost
        self.epsilon = self.gap = 0.0
        self.flushed = self.rounds = False
        self._probes: dict[int, float] = {}
        self._matches: dict[tuple[int, int], bool] = {}

    def coefficient(self, value: Number, dtype: str) -> Any:
        if dtype not in FLOATS:
            return value
        numerator, denominator = value.as_integer_ratio()
        grain, size = (numerator & -numerator) / denominator, abs(value)
        return _single(rational(value), FLOATS[dtype], size, size in self._lost, grain)

    def exact_terms(self, p: Poly) -> Sum:
        return {m: _value(c) for m, c in p.terms.items() if _value(c)}

    def _derived(self, value: Any, source: Folded, sensitivity: float) -> Folded:
        """A function of a constant, which is itself rounded and which scales the constant's own error."""
        size, error = abs(float(value)), source.gamma(source.roundings) * source.lost
        inherited = error * sensitivity / (size * source.kind.unit) if size else 0
        steps = 2 + math.ceil(min(inherited, 1e9))
        return _single(value, source.kind, size, bool(source.lost), 0.0, steps)

    def reciprocal(self, coefficient: Any) -> Any:
        if not coefficient.value:
            return coefficient
        value = super().reciprocal(coefficient.value)
        if coefficient.mass == coefficient.grain:
            size = 1 / coefficient.mass
            return _single(value, coefficient.kind, size, bool(coefficient.lost), size)
        return self._derived(value, coefficient, float(value) * float(value))

    def function(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        given = args[0].constant
        if op in REAL_FUNCTIONS and op not in STEPS and isinstance(given, Folded):
            at, error = float(given), given.gamma(given.roundings) * given.lost
            low, value, high = map(float, REAL_FUNCTIONS[op](np.array([at - error, at, at + error])))
            if math.isfinite(low + value + high) and value:
                slope = max(abs(high - value), abs(low - value)) / error if error else 0.0
                return Poly(dtype, {(): self._derived(rational(value), given, slope)})
        return super().function(op, dtype, args)

    def converted(self, p: Poly, dtype: str) -> Poly:
        """A constant may be rounded to the type in which its product ends up anyway."""
        kind = FLOATS[dtype]
        if kind.precision >= FLOATS[p.dtype].precision:
            return Poly(dtype, p.terms)
        return Poly(dtype, {m: replace(c, kind=kind) for m, c in p.terms.items()})

    def _as_number(self, truth: Poly, dtype: str) -> Poly:
        """Written as 1 − test, a condition would put the constants of both branches into one coefficient."""
        is_sum = dtype in FLOATS and len(truth.terms) > 1
        return super()._as_number(self.atom("test", "bool", (truth,), "holds") if is_sum else truth, dtype)

    def probe(self, p: Poly) -> float:
        """A number that is close for polynomials that are equal modulo rounding."""
        return sum(float(c) * math.prod(map(self._atom_probe, m)) for m, c in p.terms.items())

    def _atom_probe(self, atom: int) -> float:
        if atom not in self._probes:
            op, _, args, payload = self.atoms[atom]
            salt = zlib.crc32(repr((op, payload)).encode()) / 2**32
            # Without the shift, the operands x and −x of every absolute value would cancel.
            operands = sum(math.asinh(_finite(self.probe(a)) + 1) for a in args)
            self._probes[atom] = 1.5 + math.sin(7 * salt + operands) / 2
        return self._probes[atom]

    def equal(self, p: Poly, q: Poly) -> bool:
        if p.dtype not in FLOATS:
            return super().equal(p, q)
        terms = self._in_atoms_of(p, q)
        # As in (1 − mask)·10⁹, a large constant can cancel if it is in more than one coefficient.
        peaks = Counter(c.peak for c in terms.values() if c.peak >= c.large)
        cancelling = {peak for peak, count in peaks.items() if count > 1}
        deviations = [
            self._deviation(p.terms.get(monomial), terms.get(monomial), cancelling)
            for monomial in p.terms.keys() | terms.keys()
        ]
        if (worst := max(deviations, default=0.0)) < math.inf:
            self.epsilon = max(self.epsilon, worst)
        return worst < math.inf

    def _deviation(self, old: Folded | None, new: Folded | None, cancelling: Collection[float]) -> float:
        """The gap relative to the products that were folded. Infinite if rounding does not explain it."""
        if old is None:
            self.gap = max(self.gap, 0 if new is None else abs(float(new)))
            return math.inf if new is not None and new.value else 0.0
        roundings = max(old.roundings, min(new.roundings, STEPS_OF_AFTER) if new is not None else 0)
        allowance = old.allowance(roundings)
        self.rounds |= allowance > 0
        if not (gap := old.value - (0 if new is None else new.value)):
            return 0.0
        if new is None:
            self.flushed |= old.mass < old.kind.smallest_normal
        elif new.peak in cancelling and allowance * LARGE > min(old.least, new.least) < new.peak / new.large:
            return math.inf
        if old.peak >= old.large and abs(float(old)) < min(old.peak / old.large, allowance * LARGE):
            return math.inf  # It has cancelled within this coefficient.
        size = abs(_as_float(gap))
        is_explained = (
            old.lost and 0 < size <= allowance + old.floor * (new is not None) and old.mass < math.inf
        )
        if not is_explained:
            self.gap = max(self.gap, size)
        return size / old.lost if is_explained and size <= LARGEST_ROUNDING * old.lost else math.inf

    def _in_atoms_of(self, p: Poly, q: Poly) -> Sum:
        """The terms of `q`, with each atom that `p` lacks replaced by one that is equal modulo rounding."""
        old, new = ({atom for monomial in each.terms for atom in monomial} for each in (p, q))
        renamed: dict[int, int] = {}
        for atom in new - old:
            op, at = self.atoms[atom][0], self._atom_probe(atom)
            alike = [other for other in old - new if self.atoms[other][0] == op]
            alike.sort(key=lambda other: abs(self._atom_probe(other) - at))
            renamed[atom] = next((other for other in alike[:_CANDIDATES] if self._match(other, atom)), atom)
        if not renamed:
            return q.terms
        terms: Sum = {}
        for monomial, c in q.terms.items():
            key = tuple(sorted(renamed.get(atom, atom) for atom in monomial))
            terms[key] = terms[key] + c if key in terms else c
        return terms

    def _match(self, old: int, new: int) -> bool:
        if (old, new) not in self._matches:
            (op, dtype, left, payload), (_, other_type, right, other_payload) = (
                self.atoms[old],
                self.atoms[new],
            )
            if op in ("min", "max", "product"):
                left, right = (tuple(sorted(args, key=self.probe)) for args in (left, right))
            self._matches[old, new] = (
                # A change in the last bit moves a comparison, a floor or an integer by a whole step.
                op not in STEPS
                and dtype in FLOATS
                and other_type in FLOATS
                and (op != "cast" or self._exact_casts or dtype == other_type)
                and (payload, len(left)) == (other_payload, len(right))
                and all(_same_kind(a, b) and self.equal(a, b) for a, b in zip(left, right, strict=True))
            )
        return self._matches[old, new]


def _finite(value: float) -> float:
    return value if math.isfinite(value) else 0.0


def _same_kind(a: Poly, b: Poly) -> bool:
    return a.dtype == b.dtype or (a.dtype in FLOATS and b.dtype in FLOATS)
