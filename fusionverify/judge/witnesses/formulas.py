"""An output element as two formulas, with what they have in common named or left out."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from fusionverify.ir.printing import show_element
from fusionverify.judge.pair import Pair
from fusionverify.semantics.domain import Element
from fusionverify.semantics.polynomials import Monomial, Polynomials, Sum

_MOST_TERMS, _LONGEST, _LARGEST_CONE, _DEEPEST = 6, 150, 20_000, 6
_LETTERS = "stuvwpqr"
_Key: TypeAlias = frozenset[tuple[Monomial, Any]]


def formulas(pair: Pair, element: Element) -> tuple[str, str] | None:
    """The first ends with what its names stand for."""
    cone = pair.terms.cone(pair.roots.get(element, ()))
    if not 0 < len(cone) <= _LARGEST_CONE:
        return None
    algebra = Polynomials(exact_casts=False)
    forms = pair.terms.replay(cone, algebra, algebra.input)
    sides = [forms[term].terms for term in pair.roots[element]]
    writer = _Writer(pair, algebra, sides)

    def written(deepest: int) -> list[str]:
        writer.start(deepest)
        return [writer.sum(side, 0) for side in sides]

    # The work grows exponentially with the depth, so it stops at the first that is too long.
    too_deep = (depth for depth in range(2, _DEEPEST + 1) if max(map(len, written(depth))) > _LONGEST)
    before, after = written(next(too_deep, _DEEPEST + 1) - 1)
    return (before + writer.legend(), after) if before != after else None


def _normalised(terms: Sum) -> tuple[_Key, float]:
    """Without its constant, and over its first coefficient, which is given too."""
    varying = {m: float(c) for m, c in terms.items() if m}
    scale = varying[min(varying)] if varying else 1.0
    return frozenset((m, round(c / (scale or 1), 9)) for m, c in varying.items()), scale


def _number(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"


def _scaled(coefficient: float, factors: list[str]) -> str:
    size = [_number(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
    return "-" * (coefficient < 0) + "·".join(size + factors)


class _Writer:
    def __init__(self, pair: Pair, algebra: Polynomials, sides: list[Sum]) -> None:
        self._pair, self._algebra = pair, algebra
        old, new = ([*self._sums(side, set())] for side in sides)
        counts = Counter(_normalised(each)[0] for each in (*old, *new))
        self._scales = dict(map(_normalised, reversed((*old, *new))))
        self._is_alike = _normalised(sides[0]) == _normalised(sides[1])
        self._repeated = {key for key, count in counts.items() if count > 1 and len(key) > 2}
        self._shared = set.intersection(
            *({item for each in side for item in each.items()} for side in (old, new))
        )
        self._atoms = set.intersection(
            *({a for each in side for m in each for a in m} for side in (old, new))
        )
        self._free = [c for c in _LETTERS if all(port.name != c for port in pair.inputs)]
        self.start(_DEEPEST)

    def start(self, deepest: int) -> None:
        self._deepest, self._names = deepest, dict[int | _Key, str]()

    def _factored(self, terms: Sum) -> tuple[int, Sum, Sum] | None:
        """An atom that many terms have, those terms without it, and the others."""
        counts = Counter(atom for m in terms for atom in set(m))
        for atom, count in counts.most_common(3):
            if count > 2 and (self._algebra.atoms[atom][2] or count == len(terms)):
                inside = {
                    m[: m.index(atom)] + m[m.index(atom) + 1 :]: c for m, c in terms.items() if atom in m
                }
                return atom, inside, {m: c for m, c in terms.items() if atom not in m}
        return None

    def _sums(self, terms: Sum, seen: set[int]) -> Iterator[Sum]:
        waiting = [terms]
        while waiting:
            yield (terms := waiting.pop())
            waiting += [parts[1]] if (parts := self._factored(terms)) else []
            new = {atom for m in terms for atom in m} - seen
            seen |= new
            waiting += (arg.terms for atom in sorted(new) for arg in self._algebra.atoms[atom][2])

    def _name(self, what: int | _Key) -> str | None:
        if what not in self._names and len(self._names) < len(self._free):
            self._names[what] = self._free[len(self._names)]
        return self._names.get(what)

    def legend(self) -> str:
        named, self._deepest, parts = list(self._names.items()), 2, []
        self._free, self._shared = self._free[: len(named)], set()
        for what, name in named:
            if isinstance(what, int):
                parts.append(f"{name} = {self._applied(what, 1)}")
            else:
                parts.append(f"{name} = {self._listed({m: c * self._scales[what] for m, c in what}, 1, 3)}")
        return f", where {' and '.join(parts)}" if parts else ""

    def sum(self, terms: Sum, depth: int) -> str:
        key, scale = _normalised(terms)
        factored = self._factored(terms)
        if (
            key in self._repeated
            and not factored
            and (depth or not self._is_alike)
            and (name := self._name(key))
        ):
            parts = [
                _scaled(scale / self._scales[key], [name]),
                *[_number(float(terms.get((), 0)))] * (() in terms),
            ]
        elif factored and depth < self._deepest:
            atom, inside, rest = factored
            text = self.sum(inside, depth + 1)
            parts = [f"{f'({text})' if ' ' in text else text}·{self._atom(atom, depth)}"]
            parts += [self.sum(rest, depth)] if rest else []
        else:
            common = {m for m, c in terms.items() if len(m) > 1 and (m, c) in self._shared}
            hidden = common if len(common) > 1 else set()
            parts = [self._listed({m: c for m, c in terms.items() if m not in hidden}, depth, _MOST_TERMS)]
            parts += ["Σ…"] * bool(hidden)
        return " + ".join(filter(None, parts)).replace("+ -", "- ").replace("·1/", "/") or "0"

    def _listed(self, terms: Sum, depth: int, most: int) -> str:
        """If some must be left out, those that both sides have go first."""
        kept = sorted(terms, key=lambda m: ((m, terms[m]) in self._shared, self._order(m)))[:most]
        parts = [
            _scaled(
                float(terms[m]),
                sorted((self._atom(atom, depth) for atom in m), key=lambda t: (t[:2] == "1/", t)),
            )
            for m in sorted(kept, key=self._order)
        ]
        return " + ".join(parts + ["…"] * (len(terms) > most)).replace("+ -", "- ")

    def _order(self, monomial: Monomial) -> tuple[int, str]:
        return len(monomial) or 2, str([self._algebra.atoms[atom][3] for atom in monomial])

    def _atom(self, atom: int, depth: int) -> str:
        op, _, args, payload = self._algebra.atoms[atom]
        if op == "input" and isinstance(payload, tuple):
            return show_element(self._pair.inputs[payload[0]].name, payload[1]).removesuffix("[]")
        if not args:
            return str(payload)
        is_long = sum(len(m) for arg in args for m in arg.terms) > 2
        return (is_long and atom in self._atoms and self._name(atom)) or self._applied(atom, depth)

    def _applied(self, atom: int, depth: int) -> str:
        op, dtype, args, payload = self._algebra.atoms[atom]
        if op in ("min", "max"):
            args = tuple(sorted(args, key=lambda arg: max(map(len, arg.terms), default=0) or 9))
        operands = (
            [self.sum(arg.terms, depth + 1) for arg in args[:_MOST_TERMS]] if depth < self._deepest else []
        )
        if op == "test" and operands:
            return f"[{operands[0]} {'<' if payload == 'lt' else '='} {operands[1]}]"
        listed = ", ".join(operands + ["…"] * (len(operands) < len(args)))
        return f"1/({listed})" if op == "inverse" else f"{dtype if op == 'cast' else op}({listed})"
