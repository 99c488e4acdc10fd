"""The domain that records: each value is a node of a shared graph of scalar operations.

Both programs of a pair run into one `Terms`, so what they compute alike is the same node.
`replay` then feeds any part of the record to another domain.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusionverify.ir.dtypes import Number
from fusionverify.semantics.domain import Domain, V
from fusionverify.semantics.loops import Element

Term: TypeAlias = int
_COMMUTATIVE = frozenset({"add", "mul"})


class Node(NamedTuple):
    """`payload` is the element of an `input`, the value of a `const`, or why a value is `undefined`."""

    op: str
    dtype: str
    args: tuple[Term, ...]
    payload: Any


class Terms:
    def __init__(self) -> None:
        self.nodes: list[tuple[str, str, tuple[Term, ...], Any]] = []
        self._known: dict[tuple[str, str, tuple[Term, ...], Any], Term] = {}
        self.ops: set[str] = set()
        self.dtypes: set[str] = set()

    def __getitem__(self, term: Term) -> Node:
        return Node(*self.nodes[term])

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
        return self._intern(("const", dtype, (), value))

    def undefined(self, dtype: str, reason: str, detail: str) -> Term:
        return self._intern(("undefined", dtype, (), (reason, detail)))

    def apply(self, op: str, dtype: str, args: Sequence[Term]) -> Term:
        if op in _COMMUTATIVE:
            a, b = args
            return self._intern((op, dtype, (b, a) if a < b else (a, b), None))
        if op == "pow" and self.nodes[args[1]] == ("const", dtype, (), 2):
            op, args = "mul", (args[0], args[0])  # Every runtime squares so, and norms are spelt both ways.
        return self._intern((op, dtype, tuple(args), None))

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
                steps.append((op, dtype, len(args), payload))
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
