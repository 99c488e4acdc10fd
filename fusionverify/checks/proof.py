"""Proof by canonical form, at the sizes of the pair."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from fusionverify.checks.effort import Effort
from fusionverify.checks.hazards import Hazards
from fusionverify.checks.pair import Pair
from fusionverify.ir.dtypes import FLOATS, holds
from fusionverify.semantics.folding import FoldedPolynomials
from fusionverify.semantics.loops import Element
from fusionverify.semantics.polynomials import Poly, Polynomials
from fusionverify.semantics.terms import Term, Terms

_NEVER_ROUND = frozenset({"input", "const", "undefined", "select", "pick", "min", "max", "abs"})
_CHUNK = 50
# Elements that share much of their work are quicker to expand together than to tell apart.
_MOST_OVERLAP = 8


class Forms:
    """The canonical forms of terms, computed on demand."""

    def __init__(self, terms: Terms, algebra: Polynomials, effort: Effort) -> None:
        self._terms, self.algebra, self._effort = terms, algebra, effort
        self.known: dict[Term, Poly] = {}

    def compute(self, roots: Iterable[Term]) -> None:
        cone = self._terms.cone(roots, self.known)
        for start in range(0, len(cone), _CHUNK):
            self._effort.remaining()
            self._terms.replay(cone[start : start + _CHUNK], self.algebra, self.algebra.input, self.known)

    def equal(self, a: Term, b: Term) -> bool:
        self.compute((a, b))
        return self.algebra.equal(self.known[a], self.known[b])


class Prover:
    def __init__(self, pair: Pair, effort: Effort) -> None:
        self._pair, self._effort = pair, effort
        self.changed = [element for element, (old, new) in pair.roots.items() if old != new]
        self._mixed = len(pair.terms.dtypes & FLOATS.keys()) > 1
        self._algebras: list[FoldedPolynomials] = []
        # If every constant is still there, none was folded, and no rounding is excused.
        self.folded = bool(self.changed) and bool(pair.lost_constants)
        self.real = Forms(pair.terms, self._algebra(exact_casts=True), effort)

    def _algebra(self, exact_casts: bool) -> Polynomials:
        if not self.folded:
            return Polynomials(exact_casts)
        self._algebras.append(FoldedPolynomials(exact_casts))
        return self._algebras[-1]

    @property
    def epsilon(self) -> float:
        """The largest relative error of a folded constant on which the proof relies."""
        return max((algebra.epsilon for algebra in self._algebras), default=0.0)

    @property
    def folding_rounds(self) -> bool:
        return any(algebra.rounds for algebra in self._algebras)

    @property
    def flushed(self) -> bool:
        return any(algebra.flushed for algebra in self._algebras)

    def proves_by_parts(self) -> bool:
        """A quick proof, with each value that both sides compute alike left unexpanded. False shows nothing."""
        pair, nodes = self._pair, self._pair.terms.nodes
        if not self.changed or self._mixed or self._has_infinity:
            return False
        old, new = (pair.side(side, self.changed) for side in ("before", "after"))
        common = range(max(pair.side("before")) + 1)  # Operands are older than their users.
        only_new = pair.terms.cone(new, common)
        edge = {arg for term in only_new for arg in nodes[term][2] if arg in common}
        algebra = FoldedPolynomials(True) if self.folded else Polynomials(True)
        forms = Forms(pair.terms, algebra, self._effort)
        shared = {term for term in edge if nodes[term][2]}
        distinct, seen = self._distinct(list(zip(old, new, strict=True)), shared), set(shared)
        for roots in distinct:
            seen.update(cone := pair.terms.cone(roots, seen))
            reached = (arg for term in cone for arg in nodes[term][2])
            for term in shared.intersection([*roots, *reached]).difference(forms.known):
                forms.known[term] = algebra.atom("shared", nodes[term][1], (), term)
            if not forms.equal(*roots):
                return False
        if pair.may_be_undefined:
            hazards = Hazards(pair.terms, algebra, forms.known, shared)
            # An element that stands for others may rely only on what its own *before* needs.
            groups = [(old, new)] if len(distinct) == len(old) else [([a], [b]) for a, b in distinct]
            if any(any(hazards.added(*group)) for group in groups):
                return False
        self._algebras += [algebra] if isinstance(algebra, FoldedPolynomials) else []
        return True

    def _distinct(self, roots: list[tuple[Term, Term]], shared: set[Term]) -> list[tuple[Term, Term]]:
        """One output element of each pattern. What holds for it holds for the others."""
        terms = self._pair.terms
        if len(terms.pattern(roots[0], shared)) * len(roots) > _MOST_OVERLAP * len(terms.nodes):
            return roots
        return list({terms.pattern(each, shared): each for each in roots}.values())

    @cached_property
    def _has_infinity(self) -> bool:
        return any(node[0] == "const" and not math.isfinite(node[3]) for node in self._pair.terms.nodes)

    def unequal(self) -> Iterator[Element]:
        """The elements whose forms differ over the reals."""
        return (element for element in self.changed if not self.real.equal(*self._pair.roots[element]))

    def surely_differs(self, element: Element) -> bool:
        """Distinct real polynomials in the inputs alone are distinct functions."""
        forms = [self.real.known[term] for term in self._pair.roots[element]]
        atoms = {atom for form in forms for monomial in form.terms for atom in monomial}
        only_inputs = all(self.real.algebra.atoms[atom][0] == "input" for atom in atoms)
        return forms[0].dtype in FLOATS and only_inputs and not self.real.algebra.equal(*forms)

    def less_defined(self) -> list[Element]:
        """The elements for which *after* may be undefined where *before* is defined."""
        pair = self._pair
        if not self.changed or not (self._has_infinity or pair.may_be_undefined):
            return []
        self.real.compute(pair.side("before"))
        hazards = Hazards(pair.terms, self.real.algebra, self.real.known)
        added = hazards.added(pair.side("before"), pair.side("after", self.changed))
        return [element for element, is_added in zip(self.changed, added, strict=True) if is_added]

    def narrowed(self) -> dict[Element, set[Term]]:
        """For each element, the steps of *after* that round to a narrower type than *before* did."""
        found = {
            element: self._narrowed(*self._pair.roots[element]) for element in self.changed if self._mixed
        }
        return {element: steps for element, steps in found.items() if steps}

    @cached_property
    def _typed(self) -> Forms:
        return Forms(self._pair.terms, self._algebra(exact_casts=False), self._effort)

    def _narrowed(self, before: Term, after: Term) -> set[Term]:
        nodes = self._pair.terms.nodes
        old = [term for term in self._pair.terms.cone([before]) if nodes[term][1] in FLOATS]
        types = {nodes[term][1] for term in old}
        suspects = [
            term
            for term in self._pair.terms.cone([after], old)
            if self._rounds(term) and not (types and all(holds(nodes[term][1], dtype) for dtype in types))
        ]
        if not suspects or self._typed.equal(before, after):
            return set()
        return set(self._not_held_before(suspects, old))

    def _rounds(self, term: Term) -> bool:
        op, dtype, args, _ = self._pair.terms.nodes[term]
        if dtype not in FLOATS or op in _NEVER_ROUND:
            return False
        source = self._pair.terms.nodes[args[0]][1]
        return not (op == "cast" and source in FLOATS and holds(dtype, source))

    def _not_held_before(self, suspects: Sequence[Term], old: Sequence[Term]) -> Iterator[Term]:
        """A value may be rounded to a type in which *before* holds that same value."""
        nodes, key = self._pair.terms.nodes, self.real.algebra.key
        self.real.compute((*old, *suspects))
        for dtype in {nodes[term][1] for term in suspects}:
            held = {key(self.real.known[term]) for term in old if holds(dtype, nodes[term][1])}
            yield from (t for t in suspects if nodes[t][1] == dtype and key(self.real.known[t]) not in held)
