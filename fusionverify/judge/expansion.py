"""The traced elements of a pair as canonical polynomials, which are expanded only as far as they are asked for."""

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from fusionverify.ir.dtypes import FLOATS, holds
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair
from fusionverify.semantics.domain import Element
from fusionverify.semantics.folding import FoldedPolynomials
from fusionverify.semantics.polynomials import Poly, Polynomials
from fusionverify.semantics.terms import Term, Terms

_CHUNK = 50
# Elements that share much of their work are quicker to expand together than to tell apart.
_MOST_OVERLAP = 8
# Coefficients that carry their rounding make expanding this much dearer.
FOLDING_COST = 8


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


class Expansion:
    """`changed` are the elements whose terms differ, and `partial` the inputs that may be NaN."""

    def __init__(self, pair: Pair, effort: Effort) -> None:
        self.pair, self._effort = pair, effort
        self.changed = [element for element, (old, new) in pair.roots.items() if old != new]
        self._algebras: list[FoldedPolynomials] = []
        # If every constant is still there, none was folded, and no rounding is excused.
        self.is_folded = bool(self.changed) and bool(pair.lost_constants)
        self.partial = {
            term
            for term, (op, _, _, element) in enumerate(pair.terms.nodes if effort.cut else ())
            if op == "input" and element[0] in (effort.cut or ())
        }
        self.real = self.forms(exact_casts=True)
        self._is_equal: dict[tuple[Term, Term], bool] = {}
        self._patterns: dict[Hashable, tuple[Term, Term]] = {}

    def forms(self, exact_casts: bool, counted: bool = True) -> Forms:
        algebra = Polynomials(exact_casts)
        if self.is_folded:
            algebra = FoldedPolynomials(exact_casts, self.pair.lost_constants)
            self._algebras += [algebra] * counted
        return Forms(self.pair.terms, algebra, self._effort)

    @property
    def epsilon(self) -> float:
        """The largest relative error of a folded constant on which the proof relies."""
        return max((algebra.epsilon for algebra in self._algebras), default=0.0)

    @property
    def folding_rounds(self) -> bool:
        return any(algebra.rounds for algebra in self._algebras)

    @property
    def gap(self) -> float:
        return max((algebra.gap for algebra in self._algebras), default=0.0)

    @property
    def flushed(self) -> bool:
        return any(algebra.flushed for algebra in self._algebras)

    def one_of_each_pattern(
        self, roots: list[tuple[Term, Term]], shared: set[Term]
    ) -> list[tuple[Term, Term]]:
        """One output element of each pattern. What holds for it holds for the others."""
        if not self._is_worth_telling_apart(roots, shared):
            return roots
        return list({self.pair.terms.pattern(each, shared): each for each in roots}.values())

    def _is_worth_telling_apart(self, roots: list[tuple[Term, Term]], shared: set[Term]) -> bool:
        terms = self.pair.terms
        share = len(terms.pattern(roots[0], shared)) / len(terms.nodes)
        has_rows = share < 1  # Where one element reaches all the work, no other repeats it.
        return share * len(roots) <= _MOST_OVERLAP * (FOLDING_COST if self.is_folded and has_rows else 1)

    @cached_property
    def is_mixed(self) -> bool:
        """Whether some float type of the pair is narrower than one of *before*. If not, no float can be narrowed."""
        terms = self.pair.terms
        if len(types := terms.dtypes & FLOATS.keys()) < 2:
            return False
        old = {terms.nodes[term][1] for term in terms.cone(self.pair.side("before"))} & types
        return not (old and all(holds(dtype, each) for dtype in types for each in old))

    @cached_property
    def has_infinity(self) -> bool:
        return any(node[0] == "const" and not math.isfinite(node[3]) for node in self.pair.terms.nodes)

    def unequal(self) -> Iterator[Element]:
        """The elements whose forms differ over the reals."""
        for element in self.changed:
            if (roots := self.stand_in(element)) not in self._is_equal:
                self._is_equal[roots] = any(each.equal(*roots) for each in self._ways_to_expand)
            if not self._is_equal[roots]:
                yield element

    @cached_property
    def _ways_to_expand(self) -> list[Forms]:
        """Only exact forms know that two branches make a whole."""
        has_branches = self.is_folded and "bool" in self.pair.terms.dtypes
        return [
            self.real,
            *[Forms(self.pair.terms, Polynomials(exact_casts=True), self._effort)] * has_branches,
        ]

    def stand_in(self, element: Element) -> tuple[Term, Term]:
        """The roots of the first element that differs from this one at most by a renaming of the inputs."""
        roots = self.pair.roots[element]
        return (
            self._patterns.setdefault(self.pair.terms.pattern(roots), roots) if self._has_patterns else roots
        )

    @cached_property
    def _has_patterns(self) -> bool:
        return self._is_worth_telling_apart([self.pair.roots[element] for element in self.changed], set())

    def surely_differs(self, element: Element) -> bool:
        """Distinct real polynomials in the inputs alone are distinct functions."""
        self.real.compute(roots := self.stand_in(element))
        forms = [self.real.known[term] for term in roots]
        atoms = {atom for form in forms for monomial in form.terms for atom in monomial}
        only_inputs = all(self.real.algebra.atoms[atom][0] == "input" for atom in atoms)
        # Without a gap, a coefficient is only as far off as its underflow explains.
        differs = not self.real.algebra.equal(*forms) and (not self.is_folded or self.gap > 0)
        return forms[0].dtype in FLOATS and only_inputs and differs
