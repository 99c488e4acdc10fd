"""Whether a value passes through a narrower type than before.

Equal forms over the reals do not show that. A step of *after* that rounds is harmless only if *before* holds the same
real value in a type that is no wider, and puts the rounded value to the same use.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from fusionverify.ir.dtypes import FLOATS, holds
from fusionverify.judge.effort import Effort
from fusionverify.judge.expansion import Expansion, Forms
from fusionverify.semantics.domain import Element
from fusionverify.semantics.polynomials import Poly
from fusionverify.semantics.ranges import TermRanges
from fusionverify.semantics.terms import Term, Terms

_NEVER_ROUND = frozenset({"input", "const", "undefined", "select", "pick", "min", "max", "abs"})


class Narrowing:
    def __init__(self, expansion: Expansion) -> None:
        self._expansion, self._terms, self._real = expansion, expansion.pair.terms, expansion.real

    def steps(self, integers_too: bool, effort: Effort) -> Iterator[tuple[Element, set[Term]]]:
        """The elements with steps of *after* that round to a narrower type than *before* did, and those steps.

        Canonical forms never equate integer arithmetic with the same on floats. Past them, ask for `integers_too`.
        """
        if not (self._expansion.is_mixed or integers_too):
            return
        inexact = _inexact_integers(self._terms) if integers_too else set()
        steps = cache(lambda roots: self._narrowed(roots[0], roots[1], inexact))
        for element in self._expansion.changed:
            effort.remaining()
            if steps(self._expansion.stand_in(element)) and (
                found := steps(self._expansion.pair.roots[element])
            ):
                yield element, found

    @cached_property
    def _typed(self) -> Forms:
        return self._expansion.forms(exact_casts=False)

    def _narrowed(self, before: Term, after: Term, inexact: set[Term]) -> set[Term]:
        nodes = self._terms.nodes
        old = [term for term in self._terms.cone([before]) if nodes[term][1] in FLOATS]
        types = {nodes[term][1] for term in old}
        suspects = [
            term
            for term in self._terms.cone([after], old)
            if term in inexact
            or (self._rounds(term) and not all(holds(nodes[term][1], dtype) for dtype in types))
        ]
        reused = self._roundings(after) if self._expansion.is_mixed else []
        if not (suspects or reused) or self._typed.equal(before, after):
            return set()
        return set(self._not_held_before(suspects, old)) or set(
            () if self._round_alike(before, after, reused) else reused
        )

    def _roundings(self, root: Term) -> list[Term]:
        """The rounded values of a narrow type that come from a wider one, or go on into it."""
        nodes, found = self._terms.nodes, []
        for term in self._terms.cone([root]):
            op, dtype, args, _ = nodes[term]
            if op == "cast" and dtype in FLOATS and nodes[args[0]][1] in FLOATS:
                narrow = term if self._rounds(term) else args[0]
                found += [narrow] * (nodes[narrow][0] not in ("input", "const"))
        return found

    def _round_alike(self, before: Term, after: Term, roundings: Sequence[Term]) -> bool:
        """That *before* rounds a value too is not enough: the rounded value must also be put to the same use."""
        terms, real = self._terms, self._real
        real.compute((before, after))
        types = {real.algebra.key(real.known[term]): terms.nodes[term][1] for term in roundings}
        if self._expansion.is_folded:  # What *before* rounds may differ from it by a folded constant.
            old = [
                t for t in terms.cone([before]) if terms.nodes[t][1] in types.values() and terms.nodes[t][2]
            ]
            probes = {term: real.algebra.probe(real.known[term]) for term in (*old, *roundings)}
            for term in roundings if old else ():
                nearest = real.known[min(old, key=lambda each: abs(probes[each] - probes[term]))]
                if real.algebra.equal(nearest, real.known[term]):
                    types[real.algebra.key(nearest)] = terms.nodes[term][1]
        algebra, forms = self._expansion.forms(exact_casts=True, counted=False).algebra, dict[Term, Poly]()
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
        op, dtype, args, _ = self._terms.nodes[term]
        if dtype not in FLOATS or op in _NEVER_ROUND:
            return False
        source = self._terms.nodes[args[0]][1]
        return not (op == "cast" and source in FLOATS and holds(dtype, source))

    def _not_held_before(self, suspects: Sequence[Term], old: Sequence[Term]) -> Iterator[Term]:
        """A value may be rounded to a type in which *before* holds that same value."""
        nodes, algebra, forms = self._terms.nodes, self._real.algebra, self._real.known
        self._real.compute((*old, *suspects))
        for dtype in {nodes[term][1] for term in suspects}:
            held = {algebra.key(forms[t]): forms[t] for t in old if holds(dtype, nodes[t][1])}
            probes = (
                [(algebra.probe(form), form) for form in held.values()] if self._expansion.is_folded else []
            )
            for term in (t for t in suspects if nodes[t][1] == dtype and algebra.key(forms[t]) not in held):
                at = algebra.probe(forms[term])
                nearest = min(probes, key=lambda each: abs(each[0] - at), default=None)
                if nearest is None or not algebra.equal(nearest[1], forms[term]):
                    yield term


def _inexact_integers(terms: Terms) -> set[Term]:
    """The float steps on numbers that came from integers, unless their type is shown to hold every result."""
    ranges, born, inexact = TermRanges(terms), set[Term](), set[Term]()
    for term, (op, dtype, args, _) in enumerate(terms.nodes):
        if dtype not in FLOATS:
            born.add(term)
        elif not born.isdisjoint(args) and all(
            arg in born or terms.constant(arg) is not None for arg in args
        ):
            born.add(term)
            if op not in _NEVER_ROUND and not ranges[term].whole:
                inexact.add(term)
    return inexact
