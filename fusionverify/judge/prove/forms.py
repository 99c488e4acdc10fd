"""Proof by canonical form, at the sizes of the pair."""

import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property

from fusionverify.ir.dtypes import FLOATS, holds, limits
from fusionverify.ir.scalars import COMPARISONS, STEPS
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair
from fusionverify.judge.prove.hazards import Hazards
from fusionverify.semantics.domain import Element
from fusionverify.semantics.folding import FoldedPolynomials
from fusionverify.semantics.polynomials import Poly, Polynomials
from fusionverify.semantics.terms import Term, Terms

_NEVER_ROUND = frozenset({"input", "const", "undefined", "select", "pick", "min", "max", "abs"})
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


class Prover:
    def __init__(self, pair: Pair, effort: Effort) -> None:
        self._pair, self._effort = pair, effort
        self.changed = [element for element, (old, new) in pair.roots.items() if old != new]
        self._mixed = len(pair.terms.dtypes & FLOATS.keys()) > 1
        self._algebras: list[FoldedPolynomials] = []
        # If every constant is still there, none was folded, and no rounding is excused.
        self.folded = bool(self.changed) and bool(pair.lost_constants)
        self._partial = {
            term
            for term, (op, _, _, element) in enumerate(pair.terms.nodes if effort.cut else ())
            if op == "input" and element[0] in (effort.cut or ())
        }
        self.real = self._forms(exact_casts=True)
        self.tests_nan = False
        self._patterns: dict[Hashable, tuple[Term, Term]] = {}

    def _forms(self, exact_casts: bool, counted: bool = True) -> Forms:
        algebra = Polynomials(exact_casts)
        if self.folded:
            algebra = FoldedPolynomials(exact_casts, self._pair.lost_constants)
            self._algebras += [algebra] * counted
        return Forms(self._pair.terms, algebra, self._effort)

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

    def proves_by_parts(self) -> bool:
        """A quick proof, with each value that both sides compute alike left unexpanded. False shows nothing."""
        pair, nodes = self._pair, self._pair.terms.nodes
        if not self.changed or self._mixed or self._has_infinity or pair.traps or self._partial:
            return False
        old, new = (pair.side(side, self.changed) for side in ("before", "after"))
        common = set(pair.terms.cone(pair.side("before")))
        only_new = pair.terms.cone(new, common)
        edge = {arg for term in only_new for arg in nodes[term][2] if arg in common}
        forms = self._forms(exact_casts=True, counted=False)
        algebra, shared = forms.algebra, {term for term in edge if nodes[term][2]}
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
            groups = (
                [(old, new)]
                if len(distinct) == len(old) and self._effort.cut is None
                else [([a], [b]) for a, b in distinct]
            )
            if any(any(hazards.added(*group)) or operator.ne(*hazards.tests(*group)) for group in groups):
                return False
        self._algebras += [algebra] if isinstance(algebra, FoldedPolynomials) else []
        return True

    def _distinct(self, roots: list[tuple[Term, Term]], shared: set[Term]) -> list[tuple[Term, Term]]:
        """One output element of each pattern. What holds for it holds for the others."""
        if not self._is_worth_telling_apart(roots, shared):
            return roots
        return list({self._pair.terms.pattern(each, shared): each for each in roots}.values())

    def _is_worth_telling_apart(self, roots: list[tuple[Term, Term]], shared: set[Term]) -> bool:
        terms = self._pair.terms
        share = len(terms.pattern(roots[0], shared)) / len(terms.nodes)
        has_rows = share < 1  # Where one element reaches all the work, no other repeats it.
        return share * len(roots) <= _MOST_OVERLAP * (FOLDING_COST if self.folded and has_rows else 1)

    @cached_property
    def _has_infinity(self) -> bool:
        return any(node[0] == "const" and not math.isfinite(node[3]) for node in self._pair.terms.nodes)

    def unequal(self) -> Iterator[Element]:
        """The elements whose forms differ over the reals."""
        algebras = [self.real]
        # Only exact forms know that two branches make a whole.
        if self.folded and "bool" in self._pair.terms.dtypes:
            algebras.append(Forms(self._pair.terms, Polynomials(exact_casts=True), self._effort))
        is_equal = cache(lambda roots: any(each.equal(*roots) for each in algebras))
        return (element for element in self.changed if not is_equal(self._stand_in(element)))

    def _stand_in(self, element: Element) -> tuple[Term, Term]:
        """The roots of the first element that differs from this one at most by a renaming of the inputs."""
        roots = self._pair.roots[element]
        return (
            self._patterns.setdefault(self._pair.terms.pattern(roots), roots) if self._has_patterns else roots
        )

    @cached_property
    def _has_patterns(self) -> bool:
        return self._is_worth_telling_apart([self._pair.roots[element] for element in self.changed], set())

    def surely_differs(self, element: Element) -> bool:
        """Distinct real polynomials in the inputs alone are distinct functions."""
        self.real.compute(roots := self._stand_in(element))
        forms = [self.real.known[term] for term in roots]
        atoms = {atom for form in forms for monomial in form.terms for atom in monomial}
        only_inputs = all(self.real.algebra.atoms[atom][0] == "input" for atom in atoms)
        # Without a gap, a coefficient is only as far off as its underflow explains.
        differs = not self.real.algebra.equal(*forms) and (not self.folded or self.gap > 0)
        return forms[0].dtype in FLOATS and only_inputs and differs

    def less_defined(self) -> list[Element]:
        """The elements for which *after* may be undefined where *before* is defined, and its new traps."""
        pair, elements = self._pair, [*self.changed, *self._pair.traps]
        if not elements or not (self._has_infinity or pair.may_be_undefined or self._partial):
            return []
        old, new = pair.side("before") + pair.premises, pair.side("after", elements)
        self.real.compute(old + new)
        hazards = Hazards(pair.terms, self.real.algebra, self.real.known, self._partial)
        may_test = not pair.terms.ops.isdisjoint((*COMPARISONS, "cast"))
        old_tests, new_tests = (
            hazards.tests(pair.side("before"), pair.side("after")) if may_test else (set(), set())
        )
        self.tests_nan = bool(old_tests)
        is_whole = self._effort.cut is None
        added = (
            hazards.added(old, new)
            if is_whole
            else hazards.added_to_each(map(pair.both, elements), pair.premises)
        )
        added = [old_tests != new_tests or is_added for is_added in added]
        return [element for element, is_added in zip(elements, added, strict=True) if is_added]

    def narrowed(self, integers_too: bool) -> dict[Element, set[Term]]:
        """For each element, the steps of *after* that round to a narrower type than *before* did.

        Canonical forms never equate integer arithmetic with the same on floats. Past them, ask for `integers_too`.
        """
        if not (self._mixed or integers_too):
            return {}
        inexact = _inexact_integers(self._pair.terms) if integers_too else set()
        steps = cache(lambda roots: self._narrowed(roots[0], roots[1], inexact))
        suspects = (element for element in self.changed if steps(self._stand_in(element)))
        return {element: found for element in suspects if (found := steps(self._pair.roots[element]))}

    @cached_property
    def _typed(self) -> Forms:
        return self._forms(exact_casts=False)

    def _narrowed(self, before: Term, after: Term, inexact: set[Term]) -> set[Term]:
        nodes = self._pair.terms.nodes
        old = [term for term in self._pair.terms.cone([before]) if nodes[term][1] in FLOATS]
        types = {nodes[term][1] for term in old}
        suspects = [
            term
            for term in self._pair.terms.cone([after], old)
            if term in inexact
            or (self._rounds(term) and not all(holds(nodes[term][1], dtype) for dtype in types))
        ]
        reused = self._roundings(after) if self._mixed else []
        if not (suspects or reused) or self._typed.equal(before, after):
            return set()
        return set(self._not_held_before(suspects, old)) or set(
            () if self._round_alike(before, after, reused) else reused
        )

    def _roundings(self, root: Term) -> list[Term]:
        """The rounded values of a narrow type that come from a wider one, or go on into it."""
        nodes, found = self._pair.terms.nodes, []
        for term in self._pair.terms.cone([root]):
            op, dtype, args, _ = nodes[term]
            if op == "cast" and dtype in FLOATS and nodes[args[0]][1] in FLOATS:
                narrow = term if self._rounds(term) else args[0]
                found += [narrow] * (nodes[narrow][0] not in ("input", "const"))
        return found

    def _round_alike(self, before: Term, after: Term, roundings: Sequence[Term]) -> bool:
        """That *before* rounds a value too is not enough: the rounded value must also be put to the same use."""
        terms, real = self._pair.terms, self.real
        real.compute((before, after))
        types = {real.algebra.key(real.known[term]): terms.nodes[term][1] for term in roundings}
        if self.folded:  # What *before* rounds may differ from it by a folded constant.
            old = [
                t for t in terms.cone([before]) if terms.nodes[t][1] in types.values() and terms.nodes[t][2]
            ]
            probes = {term: real.algebra.probe(real.known[term]) for term in (*old, *roundings)}
            for term in roundings if old else ():
                nearest = real.known[min(old, key=lambda each: abs(probes[each] - probes[term]))]
                if real.algebra.equal(nearest, real.known[term]):
                    types[real.algebra.key(nearest)] = terms.nodes[term][1]
        algebra, forms = self._forms(exact_casts=True, counted=False).algebra, dict[Term, Poly]()
        rounded: set[int] = set()
        for term in terms.cone((before, after)):
            terms.replay([term], algebra, algebra.input, forms)
            op, dtype = terms.nodes[term][:2]
            narrow = (
                dtype in FLOATS
                and op not in ("input", "const")
                and types.get(real.algebra.key(real.known[term]))
            )
            if narrow and holds(narrow, dtype) and algebra.key(forms[term]) not in rounded:
                forms[term] = algebra.atom("rounded", dtype, (forms[term],), narrow)
                rounded.add(algebra.key(forms[term]))
        return algebra.equal(forms[before], forms[after])

    def _rounds(self, term: Term) -> bool:
        op, dtype, args, _ = self._pair.terms.nodes[term]
        if dtype not in FLOATS or op in _NEVER_ROUND:
            return False
        source = self._pair.terms.nodes[args[0]][1]
        return not (op == "cast" and source in FLOATS and holds(dtype, source))

    def _not_held_before(self, suspects: Sequence[Term], old: Sequence[Term]) -> Iterator[Term]:
        """A value may be rounded to a type in which *before* holds that same value."""
        nodes, algebra, forms = self._pair.terms.nodes, self.real.algebra, self.real.known
        self.real.compute((*old, *suspects))
        for dtype in {nodes[term][1] for term in suspects}:
            held = {algebra.key(forms[t]): forms[t] for t in old if holds(dtype, nodes[t][1])}
            probes = [(algebra.probe(form), form) for form in held.values()] if self.folded else []
            for term in (t for t in suspects if nodes[t][1] == dtype and algebra.key(forms[t]) not in held):
                at = algebra.probe(forms[term])
                nearest = min(probes, key=lambda each: abs(each[0] - at), default=None)
                if nearest is None or not algebra.equal(nearest[1], forms[term]):
                    yield term


def _inexact_integers(terms: Terms) -> set[Term]:
    """The float steps on numbers that came from integers, unless their type is shown to hold every result."""
    sizes: dict[Term, float] = {}
    born, inexact = set[Term](), set[Term]()
    for term, (op, dtype, args, payload) in enumerate(terms.nodes):
        known = [sizes.get(arg, math.inf) for arg in args]
        if op == "const":
            sizes[term] = abs(payload) if float(payload).is_integer() else math.inf
        elif op in ("cast", "min", "max", "abs", "select", "pick", *STEPS):
            sizes[term] = max(known[op in ("select", "pick") :])
        elif op in ("add", "sub", "mul"):
            sizes[term] = math.prod(known) if op == "mul" else sum(known)
        if dtype not in FLOATS:
            may_wrap = limits(dtype)[0] == 0 or op == "input"
            sizes[term] = min(
                math.inf if may_wrap else sizes.get(term, math.inf), max(map(abs, limits(dtype)))
            )
            born.add(term)
        elif any(arg in born for arg in args) and all(
            arg in born or terms.constant(arg) is not None for arg in args
        ):
            born.add(term)
            if op not in _NEVER_ROUND and not sizes.get(term, math.inf) <= 2 ** FLOATS[dtype].precision:
                inexact.add(term)
    return inexact
