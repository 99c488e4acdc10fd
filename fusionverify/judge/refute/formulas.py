"""An output element as two formulas, with what they have in common left out."""

from fusionverify.ir.printing import show_element
from fusionverify.judge.pair import Pair
from fusionverify.semantics.domain import Element
from fusionverify.semantics.polynomials import Monomial, Poly, Polynomials

_MOST_TERMS = 5
_LONGEST = 110
_LARGEST_CONE = 20_000


def formulas(pair: Pair, element: Element) -> tuple[str, str] | None:
    cone = pair.terms.cone(pair.roots.get(element, ()))
    if not 0 < len(cone) <= _LARGEST_CONE:
        return None
    algebra = Polynomials(exact_casts=False)
    forms = pair.terms.replay(cone, algebra, algebra.input)
    before, after = (forms[term] for term in pair.roots[element])
    common = {m for m, c in before.terms.items() if len(m) > 1 and after.terms.get(m) == c}
    for deepest in (3, 2, 1):
        writer = _Writer(pair, algebra, deepest)
        texts = writer.sum(before, 0, common), writer.sum(after, 0, common)
        if max(map(len, texts)) <= _LONGEST:
            break
    return texts if texts[0] != texts[1] else None


class _Writer:
    def __init__(self, pair: Pair, algebra: Polynomials, deepest: int) -> None:
        self._pair, self._algebra, self._deepest = pair, algebra, deepest

    def sum(self, p: Poly, depth: int, common: set[Monomial] | None = None) -> str:
        hidden = common if common and len(common) > 1 else set()
        shown = sorted((m for m in p.terms if m not in hidden), key=self._order)
        most = _MOST_TERMS if depth == 0 else 2
        parts = [self._term(m, float(p.terms[m]), depth) for m in shown[:most]]
        parts += ["…"] * (len(shown) > most) + ["Σ…"] * bool(hidden)
        return " + ".join(parts).replace("+ -", "- ") or "0"

    def _order(self, monomial: Monomial) -> tuple[int, str]:
        return len(monomial) or 2, str([self._algebra.atoms[atom][3] for atom in monomial])

    def _term(self, monomial: Monomial, coefficient: float, depth: int) -> str:
        factors = sorted(self._atom(atom, depth) for atom in monomial)
        if abs(coefficient) != 1 or not factors:
            factors.insert(
                0,
                f"{abs(coefficient):.0f}"
                if coefficient.is_integer() and abs(coefficient) < 1e15
                else f"{abs(coefficient):.7g}",
            )
        return "-" * (coefficient < 0) + "·".join(factors)

    def _atom(self, atom: int, depth: int) -> str:
        op, dtype, args, payload = self._algebra.atoms[atom]
        if op == "input" and isinstance(payload, tuple):
            return show_element(self._pair.inputs[payload[0]].name, payload[1])
        if not args:
            return str(payload)
        if op in ("min", "max") and len(args) > 3:
            args = tuple(sorted(args, key=lambda arg: max(map(len, arg.terms), default=0)))
        operands = [self.sum(arg, depth + 1) for arg in args[:3]] if depth < self._deepest else []
        if op == "test" and operands:
            return f"[{operands[0]} {'<' if payload == 'lt' else '='} {operands[1]}]"
        listed = ", ".join(operands + ["…"] * (len(operands) < len(args)))
        return f"1/({listed})" if op == "inverse" else f"{dtype if op == 'cast' else op}({listed})"
