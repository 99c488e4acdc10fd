"""Indices as polynomials in variables, sizes and quotients, and what is known of them.

A condition is an index too, and holds where that is not negative. A remainder is written with its quotient, so that
splitting an index and joining it again cancels by itself.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Const, Expr, Op, Var
from fusionverify.ir.symbols import Symbolic, size_of_terms, terms_of
from fusionverify.judge import solver
from fusionverify.judge.effort import Effort

Position: TypeAlias = Any
"""An `int` or a `Symbolic`, whose own comparisons and division are never used here."""
Conditions: TypeAlias = tuple[Position, ...]
text = lru_cache(2**16)(str)


def named(name: str) -> Position:
    return Symbolic.named(name)


def opposite(condition: Position) -> Position:
    return -condition - 1


def lone_name(index: Position) -> str | None:
    match index:
        case Symbolic(terms=(((name,), 1),)):
            return name
    return None


def cofactor(index: Position, name: str) -> Position:
    """What multiplies this name."""
    rest = ((list(names), n) for names, n in terms_of(index).items() if name in names)
    return size_of_terms(
        {tuple(names[: names.index(name)] + names[names.index(name) + 1 :]): n for names, n in rest}
    )


class IndexSpace:
    """Each variable runs from 0 up to its extent. Each of the `sizes` is at least 1, and the `facts` hold of them."""

    def __init__(self, sizes: Iterable[str], effort: Effort, facts: Iterable[Position] = ()) -> None:
        self.sizes, self.facts, self.effort = frozenset(sizes), list(facts), effort
        self.extents: dict[str, Position] = {}
        self.quotients: dict[str, tuple[Position, Position]] = {}
        self._names: dict[Position, frozenset[str]] = {}
        self._proved: dict[tuple[Position, Conditions, int], bool] = {}

    def variable(self, extent: Position, name: str = "") -> Position:
        if extent == 1:
            return 0
        self.extents[name := name or f"v{len(self.extents):04}"] = extent
        return named(name)

    def axes(self, shape: Sequence[Position]) -> list[Position]:
        """The general element of a tensor. Equal shapes get the same variables."""
        return [self.variable(size, f"i{axis}<{text(size)}>") for axis, size in enumerate(shape)]

    def names(self, index: Position) -> frozenset[str]:
        """Those inside its quotients too."""
        if index not in self._names:
            own = frozenset(name for names in terms_of(index) for name in names)
            inner = (
                self.names(part) for name in own & self.quotients.keys() for part in self.quotients[name]
            )
            self._names[index] = own.union(*inner)
        return self._names[index]

    def variables(self, index: Position) -> frozenset[str]:
        return frozenset(
            name for name in self.names(index) if name not in self.sizes and name not in self.quotients
        )

    def put(self, index: Position, values: Mapping[str, Position], given: Conditions | None = ()) -> Position:
        """With these values for some names. Quotients are simplified under `given`, unless that is None."""
        if isinstance(index, int) or self.names(index).isdisjoint(values):
            return index
        if (name := lone_name(index)) and name in values:
            return values[name]

        def value(name: str) -> Position:
            if name not in self.quotients:
                return values.get(name, named(name))
            above, below = (self.put(part, values, given) for part in self.quotients[name])
            return self._named_quotient(above, below) if given is None else self.quotient(above, below, given)

        return sum(math.prod(map(value, names), start=n) for names, n in index.terms)

    def _named_quotient(self, above: Position, below: Position) -> Position:
        if isinstance(above, int) and isinstance(below, int):
            return above // below
        self.quotients[name := f"({text(above)})//({text(below)})"] = (above, below)
        return named(name)

    def _divided(self, index: Position, below: Position) -> tuple[Position, Position]:
        """A quotient and a rest, from the parts that plainly are multiples."""
        (lead, unit), *_ = terms_of(below).items()
        whole: Position = 0
        rest = index
        for names in terms_of(index):
            factor = terms_of(rest).get(names, 0)
            if factor and (factor % unit == 0 or not names) and not Counter(lead) - Counter(names):
                part = size_of_terms({tuple((Counter(names) - Counter(lead)).elements()): factor // unit})
                if len(terms_of(rest - part * below)) <= len(terms_of(rest)) - len(terms_of(below)) + 1:
                    whole, rest = whole + part, rest - part * below
        return whole, rest

    def quotient(self, above: Position, below: Position, given: Conditions = ()) -> Position:
        """Rounded down."""
        if not self.holds(below - 1, given):
            raise Unsupported("an index that is divided by what may not be positive")
        whole, rest = self._divided(above, below)
        if self.holds(below - 1 - rest, given) and self.holds(rest, given):
            return whole
        if (inner := lone_name(rest)) in self.quotients:
            return whole + self.quotient(self.quotients[inner][0], self.quotients[inner][1] * below, given)
        steps = (
            {math.gcd(n, below) for names, n in terms_of(rest).items() if names}
            if isinstance(below, int)
            else ()
        )
        for step in sorted((each for each in steps if each > 1), reverse=True):
            high, low = self._divided(rest, step)
            if self._least(low) >= 0 and self._least(step - 1 - low) >= 0:
                return whole + self.quotient(high, below // step, given)
        return whole + self._named_quotient(rest, below)

    def _span(self, index: Position) -> tuple[float, float]:
        low = high = 0.0
        for names, factor in terms_of(index).items():
            ends: Sequence[float] = (factor, factor)
            for name in names:
                corners = [a * b if a and b else 0 for a in ends for b in self._span_of(name)]
                ends = min(corners), max(corners)
            low, high = low + ends[0], high + ends[1]
        return (low if abs(low) < 2**52 else -math.inf), (high if abs(high) < 2**52 else math.inf)

    def _span_of(self, name: str) -> tuple[float, float]:
        if name in self.extents:
            return 0, max(self._span(self.extents[name])[1] - 1, 0)
        if name not in self.quotients:
            return (1 if name in self.sizes else -math.inf), math.inf
        (low, high), below = self._span(self.quotients[name][0]), self.quotients[name][1]
        if not isinstance(below, int):
            return min(low, 0), max(high, 0)
        return (low // below if math.isfinite(low) else low), (high // below if math.isfinite(high) else high)

    def _least(self, index: Position) -> float:
        """A lower bound, for which each variable that is subtracted is taken at its end."""
        ends = {
            name: self.extents[name] - 1
            for names, factor in terms_of(index).items()
            for name in names
            if name in self.extents and not isinstance(self.extents[name], int) and factor < 0
        }
        is_falling = all(
            factor < 0 and self.quotients.keys().isdisjoint(names)
            for names, factor in terms_of(index).items()
            if any(not self.names(named(name)).isdisjoint(ends) for name in names)
        )
        return max(
            self._span(index)[0], self._span(self.put(index, ends, None))[0] if is_falling else -math.inf
        )

    def holds(self, condition: Position, given: Conditions = ()) -> bool:
        """False also where that cannot be told."""
        if isinstance(condition, int) and (condition >= 0 or not given):
            return condition >= 0
        if (key := (condition, given, len(self.facts))) not in self._proved:
            self._proved[key] = (
                self._least(condition) >= 0
                or any(self._span(condition - each)[0] >= 0 for each in (*given, *self.facts))
                or (
                    not self._fails_at_a_corner(condition, given)
                    and self.example((*given, opposite(condition))) is False
                )
            )
        return self._proved[key]

    def _fails_at_a_corner(self, condition: Position, given: Conditions) -> bool:
        """That spares most questions to Z3 whose answer is no."""
        for size, is_last in itertools.product((2, 1001), (False, True)):

            def value(index: Position, size: int = size, is_last: bool = is_last) -> int:
                def of(name: str) -> int:
                    if name in self.quotients:
                        return value(self.quotients[name][0]) // max(value(self.quotients[name][1]), 1)
                    return (value(self.extents[name]) - 1) * is_last if name in self.extents else size

                return sum(math.prod(map(of, names), start=n) for names, n in terms_of(index).items())

            if value(condition) < 0 and all(value(each) >= 0 for each in (*given, *self.facts)):
                return True
        return False

    def example(self, conditions: Sequence[Position]) -> dict[str, int] | bool | None:
        """Values at which all hold, False if there are none, or None."""
        every, seen = [*conditions, *self.facts], set[str]()
        for condition in every:
            for name in sorted(self.names(condition) - seen):
                seen.add(name)
                every += [named(name) - 1] * (name in self.sizes)
                every += [named(name), self.extents[name] - 1 - named(name)] if name in self.extents else []
        return solver.satisfy(
            [Op("ge", (self._expr(each), _number(0)), "bool") for each in every], self.effort
        )

    def _expr(self, index: Position) -> Expr:
        def of(name: str) -> Expr:
            if name not in self.quotients:
                return Var(name, "int64")
            return Op("floordiv", tuple(map(self._expr, self.quotients[name])), "int64")

        products = (_joined("mul", [_number(n), *map(of, names)]) for names, n in terms_of(index).items())
        return _joined("add", products)


def _number(value: int) -> Expr:
    return Const(value, "int64")


def _joined(op: str, parts: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: Op(op, (a, b), "int64"), parts)


class Points:
    """The values of some variables at which the `conditions` hold, with `indices` that depend on them.

    Each change of variables is one to one. `changes` gives the first variables in terms of the present ones.
    """

    def __init__(
        self,
        space: IndexSpace,
        over: Iterable[str],
        conditions: Iterable[Position],
        indices: Iterable[Position],
        given: Conditions,
    ) -> None:
        self._space, self._given = space, given
        self.over, self.conditions, self.indices = list(over), list(conditions), list(indices)
        self.changes = {name: named(name) for name in self.over}

    def _new(self, extent: Position) -> Position:
        variable = self._space.variable(extent)
        self.over += filter(None, [lone_name(variable)])
        return variable

    def _change(self, values: Mapping[str, Position]) -> None:
        def put(index: Position) -> Position:
            return self._space.put(index, values, self._given)

        self.over = [name for name in self.over if name not in values]
        self.conditions, self.indices = [*map(put, self.conditions)], [*map(put, self.indices)]
        self.changes = {name: put(value) for name, value in self.changes.items()}

    def fix(self, name: str, value: Position) -> None:
        self.conditions += [value, self._space.extents[name] - 1 - value]
        self._change({name: value})

    def _parts(self) -> Iterator[Position]:
        for index in (*self.indices, *self.conditions):
            yield index
            for name in sorted(self._space.names(index) & self._space.quotients.keys()):
                yield from self._space.quotients[name]

    def _is_outside(self, index: Position) -> bool:
        return self._space.names(index).isdisjoint(self.over)

    def _join(self) -> bool:
        """Two variables that only ever stand as the digits of one number."""
        parts, extents = [each for each in self._parts() if not self._is_outside(each)], self._space.extents
        factors = {name: [cofactor(each, name) for each in parts] for name in self.over}
        for high, low in itertools.permutations(
            (name for name in self.over if any(x != 0 for x in factors[name])), 2
        ):
            if factors[high] == [each * extents[low] for each in factors[low]] and all(
                map(self._is_outside, factors[low])
            ):
                self._change({high: 0, low: self._new(extents[high] * extents[low])})
                return True
        return False

    def _shorten(self) -> bool:
        """A variable that a condition ends early."""
        for condition, name in itertools.product(self.conditions, self.over):
            end, extent = condition + named(name) + 1, self._space.extents[name]
            if not self._space.variables(end) and self._space.holds(extent - end) and self._space.holds(end):
                self.conditions.remove(condition)
                self._change({name: self._new(end)})
                return True
        return False

    def _split(self) -> bool:
        """A variable that is divided."""
        space = self._space
        for name in sorted(
            {name for index in (*self.indices, *self.conditions) for name in space.names(index)}
        ):
            above, below = space.quotients.get(name, (0, 0))
            if (whole := lone_name(above)) in self.over and not space.variables(below):
                extent = space.extents[whole]
                count = (
                    -space.quotient(-extent, below)
                    if isinstance(extent + below, int)
                    else space.quotient(extent, below)
                )
                count = count if count * below == extent else space.quotient(extent + below - 1, below)
                digits = self._new(count) * below + self._new(below)
                self.conditions.append(extent - 1 - digits)
                self._change({whole: digits})
                return True
        return False

    def simplify(self) -> None:
        """Undo what splitting and fusing loops has done."""
        if not all(self._is_outside(self._space.extents[name]) for name in self.over):
            raise Unsupported("a loop whose length depends on another")
        for _ in range(64):
            self.conditions = [
                c for c in dict.fromkeys(self.conditions) if not self._space.holds(c, self._given)
            ]
            if not (self._join() or self._shorten() or self._split()):
                return

    def solve(self, targets: Sequence[Position]) -> None:
        """Keep the points at which the first indices are these."""
        space, waiting = self._space, list(range(len(targets)))
        while waiting:
            self.simplify()
            plain = (
                k
                for k in waiting
                if all(
                    self._is_outside(named(name))
                    for name in space.names(self.indices[k]) & space.quotients.keys()
                )
            )
            if (k := next(plain, None)) is None:
                raise Unsupported("a store whose index cannot be solved")
            waiting.remove(k)
            self._solve(k, targets[k])

    def _solve(self, k: int, target: Position) -> None:
        """The variables of the index are its digits, from the one with the largest step down."""
        space = self._space
        while steps := {
            name: cofactor(self.indices[k], name)
            for name in self.over
            if name in space.names(self.indices[k])
        }:
            sign = 1 if all(space.holds(step - 1) for step in steps.values()) else -1
            rest = sign * (target - space.put(self.indices[k], dict.fromkeys(steps, 0)))
            spans = {name: sign * step * (space.extents[name] - 1) for name, step in steps.items()}
            tops = (x for x in steps if space.holds(sign * steps[x] - 1 - sum(spans.values()) + spans[x]))
            is_linear = all(
                self._is_outside(step) and space.holds(sign * step - 1) for step in steps.values()
            )
            if not is_linear or (top := next(tops, None)) is None:
                raise Unsupported("a store whose index cannot be solved")
            self.fix(top, space.quotient(rest, sign * steps[top], self._given))
        self.conditions += [self.indices[k] - target, target - self.indices[k]]
