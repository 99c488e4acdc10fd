"""A tensor's general element as a formula in its indices, in a form in which equal formulas mostly are the same.

A formula is a sum of products of atoms, each applied to indices. An atom is an input, a condition, or a function or a fold
of other formulas, whose own indices are its parameters. Equal atoms get one number, so a formula stays small in any depth.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Number
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.scalars import DIVISIONS, REAL_FUNCTIONS, STEPS
from fusionverify.ir.symbols import size_of_terms, terms_of
from fusionverify.judge.pair import PARTIAL_OPS
from fusionverify.judge.rungs.indexed.indices import (
    Conditions,
    IndexSpace,
    Points,
    Position,
    lone_name,
    named,
    opposite,
    text,
)


class Applied(NamedTuple):
    atom: int
    indices: tuple[Position, ...]


Product: TypeAlias = tuple[Applied, ...]
Formula: TypeAlias = tuple[tuple[Product, Fraction], ...]


class Lambda(NamedTuple):
    """In the `bodies`, `#0`, `#1`, … are its parameters, and `$0`, `$1`, … run over the `extents`."""

    head: tuple[Any, ...]
    bodies: tuple[Formula, ...] = ()
    extents: tuple[Position, ...] = ()


ZERO: Formula = ()
ONE: Formula = (((), Fraction(1)),)
CONDITION = 0
ROUNDING = 2.0**-21
_MOST_PRODUCTS, _MOST_PERMUTED = 300, 4
_COMMUTATIVE = ("max", "min", "and", "or", "eq", "ne")


def _order(factor: Applied) -> tuple[int, tuple[str, ...]]:
    return factor.atom, tuple(map(text, factor.indices))


def total(parts: Iterable[tuple[Iterable[Applied], Fraction]]) -> Formula:
    sums: dict[Product, Fraction] = defaultdict(Fraction)
    for factors, coefficient in parts:
        ordered = sorted(factors, key=_order)
        sums[tuple(x for k, x in enumerate(ordered) if x.atom != CONDITION or x not in ordered[:k])] += (
            coefficient
        )
    kept = (each for each in sums.items() if each[1])
    return tuple(sorted(kept, key=lambda each: ([x.atom for x in each[0]], each[1], [*map(_order, each[0])])))


def scaled(formula: Formula, factor: Fraction | int) -> Formula:
    return total((factors, coefficient * factor) for factors, coefficient in formula)


def added(*formulas: Formula) -> Formula:
    return total(itertools.chain(*formulas))


def expanded(*formulas: Formula) -> Formula:
    """Their product, multiplied out."""
    if math.prod(map(len, formulas)) > _MOST_PRODUCTS:
        raise Unsupported("a formula of so many terms")
    choices = itertools.product(*formulas)
    return total(([x for part, _ in each for x in part], math.prod(c for _, c in each)) for each in choices)  # type: ignore[misc]


def factors_of(*formulas: Formula) -> Iterator[Applied]:
    return (factor for formula in formulas for factors, _ in formula for factor in factors)


def _alone(atom: int, indices: Iterable[Position]) -> Formula:
    return (((Applied(atom, tuple(indices)),), Fraction(1)),)


def _number(formula: Formula) -> Fraction | None:
    return None if any(factors_of(formula)) else sum((c for _, c in formula), Fraction())


class Formulas:
    """Products of sums are multiplied out only if it `expands`. If it `rounds`, constants may differ in their last bits.

    `risks` collects what may be undefined and yet is not to be seen in a result: what can trap, and what has cancelled.
    """

    def __init__(self, space: IndexSpace, expands: bool, rounds: bool) -> None:
        self.space, self._expands, self._rounds = space, expands, rounds
        self.atoms, self._numbers = list[Lambda](), dict[Lambda, int]()
        self._partial: list[frozenset[int]] = []
        self._instances: dict[tuple[int, tuple[Position, ...]], Formula] = {}
        self._constants: list[Fraction] = []
        self.risks: set[int] = set()
        self.has_rounded = False
        self._numbered(Lambda(("condition",)))

    def _numbered(self, atom: Lambda) -> int:
        if (number := self._numbers.setdefault(atom, len(self.atoms))) == len(self.atoms):
            is_partial = atom.head[0] in (*PARTIAL_OPS, "unwritten", "infinite", "cast to integer")
            self.atoms.append(atom)
            self._partial.append(self.partial(*atom.bodies).union([number] * is_partial))
        return number

    def partial(self, *formulas: Formula) -> frozenset[int]:
        """The atoms in them, at any depth, that are not defined everywhere."""
        return frozenset().union(*(self._partial[each.atom] for each in factors_of(*formulas)))

    def kinds_in(self, *formulas: Formula) -> set[str]:
        atoms = [self.atoms[number] for number in {each.atom for each in factors_of(*formulas)}]
        return {each.head[0] for each in atoms}.union(*(self.kinds_in(*each.bodies) for each in atoms))

    def leaf(self, head: tuple[Any, ...], indices: Iterable[Position] = ()) -> Formula:
        return _alone(self._numbered(Lambda(head)), indices)

    def constant(self, value: Number) -> Formula:
        return scaled(ONE, Fraction(value)) if math.isfinite(value) else self.leaf(("infinite", str(value)))

    def index(self, index: Position, dtype: str) -> Formula:
        """An index or a size, as data."""
        return self.constant(index) if isinstance(index, int) else self.leaf(("index", dtype), [index])

    def rounded(self, formula: Formula) -> Formula:
        """Each fraction becomes the first that was seen within the rounding of a float32."""

        def near(value: Fraction) -> Fraction:
            size, at = abs(value), bisect.bisect_left(self._constants, abs(value))
            for known in self._constants[max(at - 1, 0) : at + 1]:
                if abs(known - size) <= ROUNDING * size:
                    self.has_rounded |= known != size
                    return known if value > 0 else -known
            self._constants.insert(at, size)
            return value

        return (
            total((x, c if c.denominator == 1 else near(c)) for x, c in formula) if self._rounds else formula
        )

    def where(self, conditions: Iterable[Position], given: Conditions | None = ()) -> Formula:
        """1 where all hold, and otherwise 0. Of a condition and its opposite, the one that ends a range is the atom."""
        result = ONE
        for each in conditions:
            is_open = given is None and not isinstance(each, int)
            if not is_open and self.space.holds(opposite(each), given or ()):
                return ZERO
            if is_open or not self.space.holds(each, given or ()):
                steps = [
                    n
                    for names, n in terms_of(each).items()
                    if any(self.space.variables(named(x)) for x in names)
                ]
                is_end = (steps or list(terms_of(each).values()))[0] < 0
                atom = _alone(CONDITION, [each if is_end else opposite(each)])
                result = expanded(result, atom if is_end else added(ONE, scaled(atom, -1)))
        return result

    def put(self, formula: Formula, values: Mapping[str, Position], given: Conditions | None = ()) -> Formula:
        """With these values for some variables, simplified under `given` unless that is None."""

        def changed(factor: Applied) -> Formula:
            indices = tuple(self.space.put(each, values, given) for each in factor.indices)
            if factor.atom == CONDITION:
                return self.where(indices, given)
            return _alone(*factor) if indices == factor.indices else self._applied(factor.atom, indices)

        return added(*(scaled(expanded(*map(changed, factors)), c) for factors, c in formula))

    def _applied(self, number: int, indices: tuple[Position, ...]) -> Formula:
        """Where indices have become equal or constant, the atom is the one that would have been made so."""
        atom, space = self.atoms[number], self.space
        if atom.head[0] == "index":
            return self.index(indices[0], atom.head[1])
        distinct = list(dict.fromkeys(each for each in indices if space.variables(each)))
        if not atom.bodies or len(distinct) == len(indices):
            return _alone(number, indices)
        pattern = tuple(named(f"#{distinct.index(each)}") if each in distinct else each for each in indices)
        if (number, pattern) not in self._instances:
            values = {f"#{k}": each for k, each in enumerate(pattern)}
            bodies = [self.put(body, values, None) for body in atom.bodies]
            bound = {f"${k}": space.put(each, values, None) for k, each in enumerate(atom.extents)}
            self._instances[number, pattern] = self._atom(atom.head, bodies, bound)
        return self.put(
            self._instances[number, pattern], {f"#{k}": each for k, each in enumerate(distinct)}, None
        )

    def _abstracted(
        self, head: tuple[Any, ...], bodies: Sequence[Formula], bound: Mapping[str, Position]
    ) -> tuple[Lambda, list[Position]]:
        space, parameters = self.space, list[Position]()
        own = {name: named(f"${k}") for k, name in enumerate(bound)}

        def parameter(index: Position) -> Position:
            if not space.variables(index):
                return index
            parameters.extend([index] * (index not in parameters))
            return named(f"#{parameters.index(index)}")

        def abstract(index: Position) -> Position:
            if space.names(index).isdisjoint(own):
                return parameter(index)
            terms = terms_of(index).items()
            inner = size_of_terms(
                {x: n for x, n in terms if any(space.names(named(y)) & own.keys() for y in x)}
            )
            others = {name: parameter(named(name)) for name in sorted(space.variables(inner) - own.keys())}
            return space.put(inner, own | others, None) + parameter(index - inner)

        def product(factors: Product) -> list[Applied]:
            return [Applied(each.atom, tuple(map(abstract, each.indices))) for each in factors]

        made = tuple(total((product(x), c) for x, c in self.rounded(body)) for body in bodies)
        return Lambda(head, made, tuple(map(parameter, bound.values()))), parameters

    def _atom(
        self, head: tuple[Any, ...], bodies: Sequence[Formula], bound: Mapping[str, Position] = {}
    ) -> Formula:
        orders = itertools.permutations(bound) if 1 < len(bound) <= _MOST_PERMUTED else [tuple(bound)]
        forms = [self._abstracted(head, bodies, {name: bound[name] for name in order}) for order in orders]
        atom, parameters = min(forms, key=lambda form: repr(form[0])) if forms[1:] else forms[0]
        return _alone(self._numbered(atom), parameters)

    def _as_factor(self, formula: Formula) -> Formula:
        """A sum becomes an atom, without its first coefficient."""
        if len(formula) < 2:
            return formula
        return scaled(self._atom(("sum",), [scaled(formula, 1 / formula[0][1])]), formula[0][1])

    def _times(self, a: Formula, b: Formula) -> Formula:
        for own, other in ((a, b), (b, a)):
            if not own or any(each.atom == CONDITION for each in factors_of(own)):
                self.risks |= self.partial(other)
        is_plain = self._expands or _number(a) is not None or _number(b) is not None
        return expanded(a, b) if is_plain else expanded(self._as_factor(a), self._as_factor(b))

    def apply(self, op: str, dtype: str, args: Sequence[Formula], source: str = "") -> Formula:
        """A scalar operation. `source` is the type of its last operand."""
        result = self._computed(op, dtype, args, source)
        self.risks |= self.partial(*args) - self.partial(result)
        if dtype not in FLOATS and (op in DIVISIONS or op in PARTIAL_OPS):
            self.risks |= self.partial(result)
        return result

    def _computed(self, op: str, dtype: str, args: Sequence[Formula], source: str) -> Formula:
        a, b, number = args[0], args[-1], _number(args[-1])
        if op in ("add", "sub"):
            return added(a, scaled(b, -1) if op == "sub" else b)
        if op == "mul" and dtype != "bool":
            return self._times(a, b)
        if dtype in FLOATS:
            if op == "div" and b:
                ((factors, coefficient),) = self._as_factor(b)
                inverses = (self._atom(("div",), [_alone(*each)]) for each in factors)
                return self._times(a, scaled(expanded(*inverses), 1 / coefficient))
            if op == "pow" and number in (1, 2, 3, 4):
                return reduce(self._times, [a] * int(number))
            if op == "rsqrt":
                return self._computed(
                    "div", dtype, [ONE, self._computed("sqrt", dtype, args, source)], source
                )
            if number is not None and op in REAL_FUNCTIONS and op not in STEPS:
                return self.constant(float(REAL_FUNCTIONS[op](np.array(float(number)))))
            if (
                op == "cast"
                and number is not None
                and number.denominator == 1
                and abs(number) <= 256
                and source in FLOATS
            ):
                return a
        if op == "cast" and source in FLOATS and dtype not in FLOATS:
            op = "cast to integer"
        ordered = (
            sorted(args, key=lambda x: [([y.atom for y in p], c) for p, c in x])
            if op in _COMMUTATIVE
            else args
        )
        return self._atom((op, dtype, source), ordered)

    def lookup(
        self, table: Formula, row: Position, rows: Position, at: Formula, may_trap: bool = True
    ) -> Formula:
        """The table where its variable `row` is `at`."""
        self.risks |= self.partial(self._atom(("pick",), [at], {"$0": rows}) if may_trap else ZERO)
        return self._atom(("lookup",), [table, at], {lone_name(row) or "$0": rows})

    def fold(
        self, op: str, over: Iterable[str], conditions: Conditions, body: Formula, given: Conditions = ()
    ) -> Formula:
        """Over the points at which the conditions hold."""
        if op != "add":
            return self._folded(op, list(over), conditions, self._atom(("sum",), [body])[0][0], given)
        return added(*(scaled(self._folded(op, list(over), conditions, x, given), c) for x, c in body))

    def _folded(
        self, op: str, over: list[str], conditions: Conditions, factors: Product, given: Conditions
    ) -> Formula:
        space = self.space

        def is_inner(indices: Iterable[Position]) -> bool:
            return any(not space.names(each).isdisjoint(over) for each in indices)

        conditions += tuple(each.indices[0] for each in factors if each.atom == CONDITION)
        plain = [each for each in factors if each.atom != CONDITION]
        inner = [each for each in plain if is_inner(each.indices)]
        for each in inner if op == "add" and (self._expands or len(inner) == 1) else ():
            if (atom := self.atoms[each.atom]).head == ("fold", "add"):
                values = {f"#{k}": index for k, index in enumerate(each.indices)}
                more = {f"${k}": space.variable(space.put(n, values)) for k, n in enumerate(atom.extents)}
                plain.remove(each)
                body = expanded(self.put(atom.bodies[0], values | more, given), total([(plain, Fraction(1))]))
                return self.fold(
                    op, [*over, *filter(None, map(lone_name, more.values()))], conditions, body, given
                )
        points = Points(space, over, conditions, (index for each in plain for index in each.indices), given)
        points.simplify()
        if any(space.holds(opposite(each), given) for each in points.conditions) and op == "add":
            return ZERO
        body, over = self.put(total([(plain, Fraction(1))]), points.changes, given), points.over
        bound = {name: space.extents[name] for name in over}
        if op != "add":
            tests = total([([Applied(CONDITION, (each,)) for each in points.conditions], Fraction(1))])
            return self._atom(("fold", op), [body, tests], bound)
        parts = []
        for product, coefficient in body:
            whole = [
                *product,
                *(Applied(CONDITION, (each,)) for each in points.conditions if is_inner([each])),
            ]
            inside = total([([each for each in whole if is_inner(each.indices)], Fraction(1))])
            outside = total([([each for each in whole if not is_inner(each.indices)], coefficient)])
            used = {
                name for each in factors_of(inside) for index in each.indices for name in space.names(index)
            }
            repeats = math.prod(n for name, n in bound.items() if name not in used)
            if not all(space.holds(n, given) for name, n in bound.items() if name not in used):
                raise Unsupported("a loop whose length may be negative")
            kept = {name: n for name, n in bound.items() if name in used}
            folded = self._atom(("fold", op), [inside], kept) if kept else ONE
            parts.append(expanded(outside, folded, self.index(repeats, "count")))
        return expanded(
            self.where((each for each in points.conditions if not is_inner([each])), given), added(*parts)
        )
