"""Whether *after* is defined wherever *before* is. Equal polynomials do not show that: 0·(1/x) is 0.

Each partial operation needs a condition of its operands, and is reached under some guards. *After* is defined if
*before* needs each of its conditions too, under no more guards. An infinity that a clamp or an exp may absorb does
not leave *before* undefined, so such an operation on the way counts as a guard.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from fusionverify.ir.dtypes import FLOATS, bits
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.judge.effort import Effort
from fusionverify.judge.expansion import Expansion
from fusionverify.semantics.domain import Element
from fusionverify.semantics.polynomials import Poly, Polynomials
from fusionverify.semantics.ranges import TermRanges, may_fail, may_stop
from fusionverify.semantics.terms import Operation, Term, Terms

Guard: TypeAlias = frozenset[Hashable]
_MOST_PATHS = 200_000
_ABSORBED = "absorbed"
_ABSORBING = frozenset({"min", "max", "exp", "exp2", "sigmoid", "tanh", "erf", "atan", "rsqrt", "div"})
_BY_SIGN = ("div", "sqrt", "rsqrt", "log", "log2", "log1p", "pow")
_MIRRORED = {"gt": "lt", "ge": "le"}


class _Test(NamedTuple):
    op: str
    operands: tuple[int, ...]


class Definedness(NamedTuple):
    """The elements at which *after* may be less defined, with its new traps.

    With `survives_nan`, *before* can give a number although a value on the way is NaN or infinite.
    """

    doubtful: list[Element]
    survives_nan: bool = False


def definedness(expansion: Expansion, effort: Effort) -> Definedness:
    pair, forms, elements = expansion.pair, expansion.real, [*expansion.changed, *expansion.pair.traps]
    if not elements or not (expansion.has_infinity or pair.may_be_undefined or expansion.partial):
        return Definedness([])
    old, new = pair.side("before") + pair.premises, pair.side("after", elements)
    forms.compute(old + new)
    hazards = Hazards(pair.terms, forms.algebra, forms.known, expansion.partial)
    may_test = not pair.terms.ops.isdisjoint((*COMPARISONS, "cast"))
    old_tests, new_tests = (
        hazards.tests(pair.side("before"), pair.side("after")) if may_test else (set(), set())
    )
    if old_tests != new_tests:
        added = [True] * len(elements)
    elif effort.cut is None:
        added = hazards.added(old, new)
    else:  # An element of a region may be dropped later, and so cannot rely on another being defined.
        added = [hazards.added([a, *pair.premises], [b])[0] for a, b in map(pair.both, elements)]
    doubtful = list(itertools.compress(elements, added))
    return Definedness(doubtful, bool(old_tests) or bool(doubtful and hazards.absorbs(old)))


class Hazards:
    """Each hazard is a condition that an operation needs, with the guards under which it is reached."""

    def __init__(
        self, terms: Terms, algebra: Polynomials, forms: Mapping[Term, Poly], opaque: Collection[Term] = ()
    ) -> None:
        """An `opaque` term is not looked into: it needs whatever it needs, wherever it is reached."""
        self._opaque = opaque
        self._terms, self._algebra, self._forms = terms, algebra, forms
        self._operands: dict[Hashable, tuple[Hashable, Poly]] = {}
        self._own: dict[Term, list[Hashable]] = {}
        self._risky: set[Term] = set()
        self._ranges = TermRanges(terms, opaque)
        # Such a value may be positive over the reals, and its test is there because it underflows.
        self._tested_for_zero = {
            arg
            for op, _, args, _ in map(terms.nodes.__getitem__, forms)
            if op in COMPARISONS and 0 in map(terms.constant, args)
            for arg in args
        }
        for term in sorted(forms):
            node = terms[term]
            self._own[term] = [("defined", term)] if term in opaque else list(self._needs(node))
            if self._own[term] or not self._risky.isdisjoint(node.args):
                self._risky.add(term)

    def absorbs(self, roots: Iterable[Term]) -> bool:
        return any(_ABSORBED in guard for _, guard in self._reached(roots))

    def added(self, before: Iterable[Term], after: Iterable[Term]) -> list[bool]:
        """For each root of *after*, whether it may need something that *before* does not."""
        granted: dict[Hashable, list[Guard]] = {}
        for need, guard in self._reached(before):
            granted.setdefault(need, []).append(guard)

        @cache
        def by_probe(kind: Hashable) -> list[tuple[float, Hashable]]:
            alike = (
                (each, known[1])
                for each in granted
                if (known := self._operands.get(each)) and known[0] == kind
            )
            return sorted(((self._algebra.probe(form), each) for each, form in alike), key=itemgetter(0))

        def is_granted(need: Hashable, guard: Guard) -> bool:
            return need in guard or any(
                old <= guard for each in self._equivalents(need, by_probe) for old in granted.get(each, ())
            )

        return [
            not all(need is not None and is_granted(need, guard) for need, guard in self._reached([root]))
            for root in after
        ]

    def tests(self, before: Iterable[Term], after: Iterable[Term]) -> tuple[set[Hashable], set[Hashable]]:
        """The tests to which each side puts a value that may be NaN or infinite, such as `q == q`.

        Such a test gives a defined result, of which neither polynomials nor the solver say anything.
        """
        old, new = list(self._reached(before)), self._reached(after)
        certain = {need for need, guard in old if not guard}

        def of(side: Iterable[tuple[Hashable, Guard]]) -> set[Hashable]:
            return {
                (need, test)
                for need, guard in side
                if need not in certain
                for test in guard
                if isinstance(test, _Test)
            }

        return of(old), of(new)

    def _equivalents(
        self, need: Hashable, by_probe: Callable[[Hashable], Sequence[tuple[float, Hashable]]]
    ) -> Iterator[Hashable]:
        """The need itself, and then the same need of an operand that differs by a folded constant."""
        yield need
        if need in self._operands:
            (kind, new), algebra = self._operands[need], self._algebra
            alike, at = by_probe(kind), algebra.probe(new)
            place = bisect_left(alike, at, key=itemgetter(0))
            nearest = min(
                alike[max(place - 1, 0) : place + 1], key=lambda each: abs(each[0] - at), default=None
            )
            if nearest is not None and algebra.equal(self._operands[nearest[1]][1], new):
                yield nearest[1]

    def _reached(self, roots: Iterable[Term]) -> Iterator[tuple[Hashable, Guard]]:
        """Ends with a need of None if there are too many paths to follow."""
        stack: list[tuple[Term, Guard]] = [(root, frozenset()) for root in roots]
        seen = set()
        while stack:
            state = term, guard = stack.pop()
            if term not in self._risky or state in seen:
                continue
            seen.add(state)
            if len(seen) > _MOST_PATHS:
                yield None, guard
                return
            op, dtype, args, _ = self._terms[term]
            may_be_infinite = dtype in FLOATS and op not in ("sqrt", "pick", "undefined")
            yield from ((need, guard if may_be_infinite else guard - {_ABSORBED}) for need in self._own[term])
            if term in self._opaque:
                continue
            if op == "select":
                condition = self._forms[args[0]]
                negation = self._algebra.apply("not", "bool", (condition,))
                stack.append((args[1], guard | {self._algebra.key(condition)}))
                stack.append((args[2], guard | {self._algebra.key(negation)}))
            elif op == "pick":
                index = self._algebra.key(self._forms[args[0]])
                stack.extend((arg, guard | {("picked", index, k)}) for k, arg in enumerate(args[1:]))
            elif args and dtype == "bool" and self._terms[args[0]].dtype in FLOATS:
                keys = tuple(self._algebra.key(self._forms[arg]) for arg in args)
                guard |= {_Test(_MIRRORED[op], keys[::-1]) if op in _MIRRORED else _Test(op, keys)}
            elif op in _ABSORBING and dtype in FLOATS:
                stack.extend((arg, guard | {_ABSORBED}) for arg in args[op == "div" :])
                args = args[: op == "div"]
            stack.extend((arg, guard) for arg in (args[:1] if op in ("select", "pick") else args))

    def _holds(self, op: str, p: Poly, bound: int = 0) -> Hashable:
        need = self._algebra.key(self._algebra.apply(op, "bool", (p, self._algebra.const(bound, p.dtype))))
        if (
            p.dtype in FLOATS and len(p.terms) == 1 and not bound
        ):  # The zero of a sum moves with its coefficients.
            self._operands[need] = ((op, bound), p)
        return need

    def _needs(self, node: Operation) -> Iterator[Hashable]:
        op, dtype, args, payload = node
        algebra = self._algebra
        if op == "undefined" or (op == "const" and math.isnan(payload)):
            yield ("undefined", str(payload))
        if not args:
            return
        a, b = self._forms[args[0]], self._forms[args[-1]]
        if self._computes_with_infinity(node):
            yield ("infinite", op, *(algebra.key(self._forms[arg]) for arg in args))
        if op in ("div", "rsqrt", "log", "log2") and args[-1] in self._tested_for_zero:
            yield self._holds("ne", b)
        if (
            dtype in FLOATS
            and op in _BY_SIGN
            and not may_fail(op, dtype, [self._ranges[arg] for arg in args])
        ):
            return
        match op:
            case "div" | "mod" | "floordiv" | "floormod":
                if b.constant in (None, 0) and not algebra.is_positive(b):
                    yield self._holds("ne", b)
                if dtype not in FLOATS and b.constant in (None, -1):
                    yield ("quotient fits", algebra.key(a), algebra.key(b))
            case "sqrt" | "rsqrt" | "log" | "log2":
                if not algebra.is_non_negative(a):
                    yield self._holds("ge", a)
                if op != "sqrt" and not algebra.is_positive(a):
                    yield self._holds("ne", algebra.apply("sqrt", dtype, (a,)) if op == "rsqrt" else a)
            case "log1p" if not algebra.is_non_negative(a):
                yield self._holds("gt", a, -1)
            case "pow" if not (algebra.is_positive(a) or b.constant in range(65)):
                if not (algebra.is_non_negative(a) and algebra.is_positive(b)):
                    yield ("power", algebra.key(a), algebra.key(b))
            case "shl" | "shr" if b.constant not in range(bits(dtype)) and may_stop(
                op, dtype, self._ranges[args[1]]
            ):
                yield ("shift", algebra.key(b))
            case "cast" if a.dtype in FLOATS and dtype not in (*FLOATS, "bool"):
                yield ("fits", algebra.key(a), dtype)
            case "pick" if a.constant not in range(len(args) - 1):
                if not self._ranges[args[0]].within(0, len(args) - 2):
                    yield ("in range", algebra.key(a), len(args) - 1)

    def _computes_with_infinity(self, node: Operation) -> bool:
        operands = map(self._terms.nodes.__getitem__, node.args)
        infinities = [payload for op, _, _, payload in operands if op == "const" and math.isinf(payload)]
        harmless = {"max": [-math.inf], "min": [math.inf]}.get(node.op)
        return bool(infinities) and node.op not in COMPARISONS and infinities != harmless
