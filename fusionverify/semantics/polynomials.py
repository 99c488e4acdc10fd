"""The domain of canonical polynomials. Equal forms mean equal values wherever both are defined.

Floats are real numbers and integers are residues. Whatever is not a sum or a product is an interned
atom. A comparison is an atom that is 0 or 1, which makes a select a polynomial too.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from flint import fmpq

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Number, bits, holds, stored, wrap
from fusionverify.ir.indices import INTEGER_OPS
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.semantics.domain import Element

Monomial: TypeAlias = tuple[int, ...]
Sum: TypeAlias = dict[Monomial, Any]

# A product with more terms than this stays an atom: that may lose a proof, but never makes a false one.
_LARGEST_PRODUCT = 4096
_LARGEST_BRANCH = 160
_NON_NEGATIVE = frozenset({"exp", "exp2", "sqrt", "test"})


def rational(value: Number) -> Any:
    numerator, denominator = value.as_integer_ratio()
    return numerator if denominator == 1 else fmpq(numerator, denominator)


class Poly:
    """A sum of monomials. A chain of additions is carried out only when needed, to keep it linear."""

    __slots__ = ("_left", "_sum", "dtype", "key")

    def __init__(self, dtype: str, terms: Sum, left: "Poly | None" = None) -> None:
        self.dtype, self._sum, self._left = dtype, terms, left
        self.key: int | None = None

    @property
    def is_pending(self) -> bool:
        return self._left is not None

    @property
    def terms(self) -> Sum:
        if self._left is not None:
            total: Sum = {}
            part: Poly | None = self
            while part is not None:
                for monomial, coefficient in part._sum.items():
                    total[monomial] = total[monomial] + coefficient if monomial in total else coefficient
                part = part._left
            self._sum, self._left = _reduced(total, self.dtype), None
        return self._sum

    @property
    def constant(self) -> Any:
        """The value if there is no variable in it, else None."""
        terms = self.terms
        return 0 if not terms else terms.get(()) if len(terms) == 1 else None


def _reduced(terms: Sum, dtype: str) -> Sum:
    if dtype in FLOATS or dtype == "bool":
        return {monomial: c for monomial, c in terms.items() if c}
    return {monomial: r for monomial, c in terms.items() if (r := wrap(c, dtype))}


class Polynomials:
    """With `exact_casts`, a cast between float types is the identity; without, it is an atom."""

    epsilon = 0.0

    def __init__(self, exact_casts: bool) -> None:
        self._exact_casts = exact_casts
        self.atoms: list[tuple[str, str, tuple[Poly, ...], Hashable]] = []
        self._atom_ids: dict[Hashable, int] = {}
        self._keys: dict[Hashable, int] = {}
        self._extrema: dict[int, tuple[dict[int, Poly], list[Poly]]] = {}
        self._tests: set[int] = set()
        self._non_negative: set[int] = set()

    def coefficient(self, value: Number, dtype: str) -> Any:
        return rational(value)

    def reciprocal(self, coefficient: Any) -> Any:
        return 1 / fmpq(coefficient)

    def exact_terms(self, p: Poly) -> Sum:
        return p.terms

    def converted(self, p: Poly, dtype: str) -> Poly:
        """The same real value in another float type."""
        return Poly(dtype, p.terms)

    def probe(self, p: Poly) -> float:
        """A hint of which polynomials may be `equal` although their keys differ. Here there are none."""
        return 0.0

    def key(self, p: Poly) -> int:
        """A number that only equal polynomials share."""
        if p.key is None:
            # Hashing a rational is slow, and hashing its two integers is not.
            form = frozenset(
                [(m, c if type(c) is int else _canonical(c)) for m, c in self.exact_terms(p).items()]
            )
            p.key = self._keys.setdefault(("real" if p.dtype in FLOATS else p.dtype, form), len(self._keys))
        return p.key

    def equal(self, p: Poly, q: Poly) -> bool:
        return p.terms == q.terms

    def atom(self, op: str, dtype: str, args: Sequence[Poly] = (), payload: Hashable = None) -> Poly:
        return self._interned(op, dtype, tuple([self.key(arg) for arg in args]), args, payload, args)

    def _interned(
        self,
        op: str,
        dtype: str,
        keys: tuple[int, ...],
        args: Sequence[Poly],
        payload: Hashable,
        signed: Sequence[Poly],
    ) -> Poly:
        """`signed` are the operands from which its sign follows."""
        kind = "real" if dtype in FLOATS and (self._exact_casts or op != "cast") else dtype
        identity = (op, kind, keys, payload)
        atom = self._atom_ids.get(identity)
        if atom is None:
            atom = self._atom_ids[identity] = len(self.atoms)
            self.atoms.append((op, dtype, tuple(args), payload))
            if op == "test" or dtype == "bool":
                self._tests.add(atom)
            if atom in self._tests or (dtype in FLOATS and self._stays_non_negative(op, signed)):
                self._non_negative.add(atom)
        return Poly(dtype, {(atom,): self.coefficient(1, dtype)})

    def _stays_non_negative(self, op: str, args: Sequence[Poly]) -> bool:
        if op == "max":
            return any(map(self.is_non_negative, args))
        return op in _NON_NEGATIVE or (op in ("min", "inverse") and all(map(self.is_non_negative, args)))

    def is_non_negative(self, p: Poly) -> bool:
        """True only if the form shows it: positive coefficients on squares and on non-negative atoms."""
        return p.dtype in FLOATS and all(
            c > 0 and all(atom in self._non_negative or m.count(atom) % 2 == 0 for atom in m)
            for m, c in p.terms.items()
        )

    def is_positive(self, p: Poly) -> bool:
        return self.is_non_negative(p) and any(all(map(self._atom_is_positive, m)) for m in p.terms)

    def _atom_is_positive(self, atom: int) -> bool:
        op, _, args, _ = self.atoms[atom]
        return op in ("exp", "exp2") or (
            op in ("sqrt", "inverse", "max") and any(map(self.is_positive, args))
        )

    def input(self, element: Element, dtype: str) -> Poly:
        return self.atom("input", dtype, (), element)

    def const(self, value: Number, dtype: str) -> Poly:
        if not math.isfinite(value):
            return self.atom("infinite", dtype, (), str(value))
        return Poly(dtype, {(): self.coefficient(value, dtype)} if value else {})

    def undefined(self, dtype: str, reason: str, detail: str) -> Poly:
        return self.atom("undefined", dtype, (), detail)

    def apply(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        a, b = args[0], args[-1]
        match op:
            case "add":
                return Poly(dtype, a.terms, b) if b.is_pending else Poly(dtype, b.terms, a)
            case "mul" | "and":
                return self._multiply(a, b, dtype)
            case "sub":
                return self._subtract(a, b)
            case "not":
                return self._subtract(self.const(1, dtype), a)
            case "or":
                return self._subtract(Poly(dtype, b.terms, a), self._multiply(a, b, dtype))
            case "select":
                return self._select(a, args[1], b)
            case "pick":
                return self._pick(a, args[1:], dtype)
            case "cast":
                return self._cast(a, dtype)
            case "min" | "max":
                return self._extremum(op, dtype, args)
        if op in COMPARISONS:
            return self._compare(op, a, b)
        return self._real_function(op, dtype, args) if dtype in FLOATS else self._integer(op, dtype, args)

    def negate(self, p: Poly) -> Poly:
        return Poly(p.dtype, _reduced({m: -c for m, c in p.terms.items()}, p.dtype))

    def _subtract(self, a: Poly, b: Poly) -> Poly:
        return Poly(a.dtype, self.negate(b).terms, a)

    def _multiply(self, a: Poly, b: Poly, dtype: str) -> Poly:
        left, right = a.terms, b.terms
        if len(left) < len(right):
            left, right = right, left
        if len(right) == 1 and () in right:
            factor = right[()]
            scaled = {m: c * factor for m, c in left.items()}
            return Poly(dtype, scaled if dtype in FLOATS else _reduced(scaled, dtype))
        if len(right) > 1 and len(left) * len(right) > _LARGEST_PRODUCT:
            return self.atom("product", dtype, sorted((a, b), key=self.key))
        total: Sum = {}
        for m, c in left.items():
            for n, d in right.items():
                product = m + n
                if self._tests:
                    product = m + tuple([atom for atom in n if atom not in self._tests or atom not in m])
                product = tuple(sorted(product))
                total[product] = total[product] + c * d if product in total else c * d
        return Poly(dtype, _reduced(total, dtype))

    def _as_number(self, truth: Poly, dtype: str) -> Poly:
        return Poly(dtype, _reduced({m: self.coefficient(c, dtype) for m, c in truth.terms.items()}, dtype))

    def _select(self, condition: Poly, a: Poly, b: Poly) -> Poly:
        if condition.constant is not None:
            return a if condition.constant else b
        if max(len(a.terms), len(b.terms), len(condition.terms)) > _LARGEST_BRANCH:
            return self.atom("select", a.dtype, (condition, a, b))
        yes = self._as_number(condition, a.dtype)
        no = self._as_number(self.apply("not", "bool", (condition,)), a.dtype)
        return Poly(a.dtype, self._multiply(yes, a, a.dtype).terms, self._multiply(no, b, a.dtype))

    def _pick(self, index: Poly, choices: Sequence[Poly], dtype: str) -> Poly:
        if index.constant is not None and 0 <= index.constant < len(choices):
            return choices[int(index.constant)]
        total = Poly(dtype, {})
        for position, choice in enumerate(choices[: INTEGERS[index.dtype][1] + 1]):
            chosen = self._as_number(self._compare("eq", index, self.const(position, index.dtype)), dtype)
            total = Poly(dtype, self._multiply(chosen, choice, dtype).terms, total)
        return total

    def _compare(self, op: str, a: Poly, b: Poly) -> Poly:
        if op in ("ne", "le", "ge"):
            opposite = {"ne": "eq", "le": "gt", "ge": "lt"}[op]
            return self.apply("not", "bool", (self._compare(opposite, a, b),))
        if op == "gt":
            op, a, b = "lt", b, a
        if a.constant is not None and b.constant is not None:
            return self.const(
                int(a.constant < b.constant if op == "lt" else a.constant == b.constant), "bool"
            )
        for truth, other, flipped in ((a, b, False), (b, a, True)):
            if other.constant is not None and (atom := self._single_atom(truth)) and atom[1] == "bool":
                cases = ((n, other.constant)[:: -1 if flipped else 1] for n in (0, 1))
                no, yes = (self.const(int(x < y if op == "lt" else x == y), "bool") for x, y in cases)
                return self._select(Poly("bool", dict.fromkeys(truth.terms, 1)), yes, no)
        if a.dtype in FLOATS and not (self._infinity(a) or self._infinity(b)):
            a, b = self._subtract(a, b), self.const(0, a.dtype)
            if op == "eq":
                a = min(a, self.negate(a), key=self.key)
        return self.atom("test", "bool", sorted((a, b), key=self.key) if op == "eq" else (a, b), op)

    def _single_atom(self, p: Poly) -> tuple[str, str, tuple[Poly, ...], Hashable] | None:
        if len(p.terms) != 1:
            return None
        ((monomial, coefficient),) = p.terms.items()
        return self.atoms[monomial[0]] if len(monomial) == 1 and coefficient == 1 else None

    def _infinity(self, p: Poly) -> Hashable:
        atom = self._single_atom(p)
        return atom[3] if atom and atom[0] == "infinite" else None

    def _cast(self, a: Poly, dtype: str) -> Poly:
        if a.dtype == dtype:
            return a
        if dtype == "bool":
            return self._compare("ne", a, self.const(0, a.dtype))
        if a.dtype == "bool":
            return self._as_number(a, dtype)
        inner = self._single_atom(a)
        if a.dtype in FLOATS and dtype in FLOATS:
            is_stored = a.constant is not None or (inner is not None and inner[0] in ("input", "infinite"))
            if self._exact_casts or (is_stored and holds(dtype, a.dtype)):
                return self.converted(a, dtype)
        if a.dtype in INTEGERS:
            if a.constant is not None:
                return self.const(stored(a.constant, dtype), dtype)
            if inner and inner[0] == "cast" and inner[2][0].dtype in INTEGERS:
                source = inner[2][0]
                if holds(a.dtype, source.dtype) or (dtype in INTEGERS and bits(dtype) <= bits(a.dtype)):
                    return self._cast(source, dtype)
        return self.atom("cast", dtype, (a,), None if self._exact_casts else a.dtype)

    def _extremum(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        if dtype == "bool":
            return self.apply("or" if op == "max" else "and", dtype, args)
        # An operand that is itself such an extremum is in canonical form, so a long chain costs little more than its length.
        members: dict[int, Poly] = {}
        constants = []
        for arg in args:
            inner = self._single_atom(arg)
            if inner and inner[0] == op:
                known, constant = self._extrema[next(iter(arg.terms))[0]]
                members |= known
                constants += constant
            elif arg.constant is not None:
                constants.append(arg)
            elif not self._is_identity(op, arg):
                members[self.key(arg)] = arg
        kept = []
        if constants:
            best = (max if op == "max" else min)(constants, key=lambda p: p.constant)
            never_wins = (
                op == "max" and not best.constant > 0 and any(map(self.is_non_negative, members.values()))
            )
            if not (members and (never_wins or self._is_identity(op, best, dtype))):
                kept = [best]
        everything = members | {self.key(p): p for p in kept}
        if len(everything) <= 1:
            return Poly(dtype, next(iter(everything.values()), args[0]).terms)
        keys = tuple(sorted(everything))
        result = self._interned(op, dtype, keys, [*map(everything.__getitem__, keys)], None, args)
        self._extrema[next(iter(result.terms))[0]] = (members, kept)
        return result

    def _is_identity(self, op: str, p: Poly, dtype: str | None = None) -> bool:
        """Whether no value of the type loses against `p`."""
        if dtype is None:
            return self._infinity(p) == ("-inf" if op == "max" else "inf")
        low, high = INTEGERS.get(dtype) or (-int(FLOATS[dtype].largest), int(FLOATS[dtype].largest))
        return bool(p.constant == (low if op == "max" else high))

    def _real_function(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        a, b, one = args[0], args[-1], self.const(1, dtype)
        match op:
            case "div":
                if b.constant is not None and b.constant != 0:
                    return self._multiply(a, Poly(dtype, {(): self.reciprocal(b.constant)}), dtype)
                return self._multiply(a, self.atom("inverse", dtype, (b,)), dtype)
            case "abs":
                both = self._extremum("max", dtype, (a, self.negate(a)))
                return self._extremum("max", dtype, (both, self.const(0, dtype)))
            case "rsqrt":
                return self.apply("div", dtype, (one, self.apply("sqrt", dtype, args)))
            case "sigmoid":
                decay = self.apply("exp", dtype, (self.negate(a),))
                return self.apply("div", dtype, (one, self.apply("add", dtype, (one, decay))))
            case "pow" if b.constant is not None and b.constant == fmpq(1, 2):
                return self.apply("sqrt", dtype, (a,))
            case "pow" if b.constant is not None:
                for exponent in range(9):
                    if b.constant == exponent:
                        return one
                    one = self._multiply(one, a, dtype)
        return self.function(op, dtype, args)

    def function(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        return self.atom(op, dtype, args)

    def _integer(self, op: str, dtype: str, args: Sequence[Poly]) -> Poly:
        a, b = args[0].constant, args[-1].constant
        is_shift = op in ("shl", "shr")
        if b is not None and (0 <= b < bits(dtype) if is_shift else b != 0):
            if a is not None:
                return self.const(wrap(INTEGER_OPS[op](*(a, b)[: len(args)]), dtype), dtype)
            if op == "shl":
                return self._multiply(args[0], self.const(wrap(1 << b, dtype), dtype), dtype)
        return self.atom(op, dtype, sorted(args, key=self.key) if op.startswith("bit") else args)


def _canonical(coefficient: Any) -> Hashable:
    return int(coefficient.p) if coefficient.q == 1 else (int(coefficient.p), int(coefficient.q))
