"""The domain that records: each value is a node of a shared graph of scalar operations.

Both programs of a pair run into one `Terms`, so what they compute alike is the same node.
`replay` then feeds any part of the record to another domain.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusionverify.ir.dtypes import FLOATS, INTEGERS, Number, bits, holds, stored
from fusionverify.ir.scalars import DIVISIONS
from fusionverify.semantics.domain import Domain, Element, V

Term: TypeAlias = int
_COMMUTATIVE = frozenset({"add", "mul"})
_SPECIAL = DIVISIONS | {"pow", "cast", "pick"}


class Operation(NamedTuple):
    """`payload` is the element of an `input`, the value of a `const`, or why a value is `undefined`."""

    op: str
    dtype: str
    args: tuple[Term, ...]
    payload: Any


class Terms:
    """A bad index or an integer division by zero stops a program even if nothing uses the result.

    So each such step adds to `traps` a term that is zero, and undefined where the step would trap under
    the `guards`, which are the conditions of the real control flow around it.
    """

    def __init__(self) -> None:
        self.guards: list[Term] = []
        self.traps: dict[Term, None] = {}
        self.nodes: list[tuple[str, str, tuple[Term, ...], Any]] = []
        self._known: dict[tuple[str, str, tuple[Term, ...], Any], Term] = {}
        self.ops: set[str] = set()
        self.dtypes: set[str] = set()

    def __getitem__(self, term: Term) -> Operation:
        return Operation(*self.nodes[term])

    def _intern(self, key: tuple[str, str, tuple[Term, ...], Any]) -> Term:
        fresh = len(self.nodes)
        if (term := self._known.setdefault(key, fresh)) == fresh:
            self.nodes.append(key)
            self.ops.add(key[0])
            self.dtypes.add(key[1])
        return term

    def input(self, element: Element, dtype: str) -> Term:
        return self._intern(("input", dtype, (), element))

    def const(self, value: Number, dtype: str) -> Term:
        if value == value and (value or math.copysign(1, value) > 0):
            return self._intern(("const", dtype, (), value))
        # As a key, −0.0 would equal 0.0, and NaN would not equal itself.
        term = self._intern(("const", dtype, (), str(value)))
        self.nodes[term] = ("const", dtype, (), value)
        return term

    def undefined(self, dtype: str, reason: str, detail: str) -> Term:
        if reason == "out-of-bounds":
            self._trap(self._intern(("undefined", "int64", (), (reason, detail))))
        return self._intern(("undefined", dtype, (), (reason, detail)))

    def apply(self, op: str, dtype: str, args: Sequence[Term]) -> Term:
        if op in _COMMUTATIVE:
            a, b = args
            return self._intern((op, dtype, (b, a) if a < b else (a, b), None))
        if op in _SPECIAL:
            return self._special(op, dtype, tuple(args))
        return self._intern((op, dtype, tuple(args), None))

    def constant(self, term: Term) -> Number | None:
        op, _, _, payload = self.nodes[term]
        return payload if op == "const" else None

    def _special(self, op: str, dtype: str, args: tuple[Term, ...]) -> Term:
        first, last = self.constant(args[0]), self.constant(args[-1])
        if op == "pow" and last == 2:  # Every runtime squares so, and norms are spelt both ways.
            return self.apply("mul", dtype, (args[0], args[0]))
        source = self.nodes[args[0]][1]
        if (
            op == "cast"
            and first is not None
            and (source in INTEGERS or (dtype in FLOATS and holds(dtype, source)))
        ):
            return self.const(stored(first, dtype), dtype)
        if op == "cast" and dtype in INTEGERS and (whole := self._whole_number(args[0], dtype)) is not None:
            return whole if self.nodes[whole][1] == dtype else self._intern((op, dtype, (whole,), None))
        if op == "pick" and first not in range(len(args) - 1):
            self._trap(
                self._intern((op, "int64", (args[0], *[self.const(0, "int64")] * (len(args) - 1)), None))
            )
        if op in DIVISIONS and dtype in INTEGERS and last in (None, 0, -1):
            dividend = self.const(1, dtype)
            if INTEGERS[dtype][0] < 0:  # The dividend matters only in INT_MIN / −1.
                by_minus_one = self.apply("eq", "bool", (args[1], self.const(-1, dtype)))
                dividend = self.apply("select", dtype, (by_minus_one, args[0], dividend))
            self._trap(
                self.apply("cast", "int64", (self._intern(("div", dtype, (dividend, args[1]), None)),))
            )
        return self._intern((op, dtype, args, None))

    def _whole_number(self, term: Term, wanted: str) -> Term | None:
        """The integer that this float is a cast of, if it passes through the float and into `wanted` unharmed."""
        op, dtype, args, _ = self.nodes[term]
        if op != "cast" or dtype not in FLOATS or (source := self.nodes[args[0]][1]) not in INTEGERS:
            return None
        return args[0] if bits(source) <= FLOATS[dtype].precision and holds(wanted, source) else None

    def _trap(self, step: Term) -> None:
        zero = self.const(0, "int64")
        term = self.apply("mul", "int64", (step, zero))
        for guard in reversed(self.guards):
            term = self.apply("select", "int64", (guard, term, zero))
        self.traps[term] = None

    def cone(self, roots: Iterable[Term], known: Collection[Term] = ()) -> list[Term]:
        """Everything that the roots are computed from, operands first, stopping at `known` terms."""
        nodes, seen = self.nodes, set()
        stop = known if isinstance(known, dict | set | range) else set(known)
        stack = list(roots)
        while stack:
            term = stack.pop()
            if term not in seen and term not in stop:
                seen.add(term)
                stack.extend(nodes[term][2])
        return sorted(seen)

    def pattern(self, roots: Sequence[Term], opaque: Collection[Term] = ()) -> tuple[Hashable, ...]:
        """Equal only for roots that differ at most by a renaming of input elements and of `opaque` terms."""
        nodes, stack = self.nodes, list(roots)
        place: dict[Term, int] = {}
        steps: list[Hashable] = []
        while stack:
            if (term := stack.pop()) in place:
                steps.append(place[term])
                continue
            place[term] = len(place)
            op, dtype, args, payload = nodes[term]
            if op == "input" or term in opaque:
                steps.append((op == "input", dtype))
            else:
                steps.append((op, dtype, len(args), str(payload) if payload == 0 else payload))
                stack += args
        return tuple(steps)

    def replay(
        self,
        cone: Iterable[Term],
        domain: Domain[V],
        read: Callable[[Element, str], V],
        values: dict[Term, V] | None = None,
    ) -> dict[Term, V]:
        values = {} if values is None else values
        for term in cone:
            op, dtype, args, payload = self.nodes[term]
            if args:
                values[term] = domain.apply(op, dtype, [values[arg] for arg in args])
            elif op == "input":
                values[term] = read(payload, dtype)
            elif op == "const":
                values[term] = domain.const(payload, dtype)
            else:
                values[term] = domain.undefined(dtype, *payload)
        return values
