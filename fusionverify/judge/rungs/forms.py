"""Proof by canonical form. Equal polynomials in the same atoms are equal wherever both sides are defined."""

import operator
from collections.abc import Iterator

from fusionverify.judge.obligations.defined import Hazards
from fusionverify.judge.problem import Problem
from fusionverify.judge.verdict import Equal, Obligation

_METHOD = "the canonical forms are equal"


def by_forms(problem: Problem) -> Iterator[Equal]:
    if next(problem.expansion.unequal(), None) is None:
        yield Equal(_METHOD, frozenset())


def by_parts(problem: Problem) -> Iterator[Equal]:
    """Each value that both sides compute alike is one atom, and one element stands for all of its pattern.

    What holds for any value of an atom holds for the one that it stands for. With one float type, nothing narrows.
    """
    expansion, pair, terms = problem.expansion, problem.pair, problem.pair.terms
    if (
        not expansion.changed
        or expansion.is_mixed
        or expansion.has_infinity
        or pair.traps
        or expansion.partial
    ):
        return
    old, new = (pair.side(side, expansion.changed) for side in ("before", "after"))
    common = set(terms.cone(pair.side("before")))
    edge = {arg for term in terms.cone(new, common) for arg in terms.nodes[term][2] if arg in common}
    forms, shared = expansion.forms(exact_casts=True, counted=False), {t for t in edge if terms.nodes[t][2]}
    distinct, seen = expansion.one_of_each_pattern(list(zip(old, new, strict=True)), shared), set(shared)
    for roots in distinct:
        seen.update(cone := terms.cone(roots, seen))
        reached = (arg for term in cone for arg in terms.nodes[term][2])
        for term in shared.intersection([*roots, *reached]).difference(forms.known):
            forms.known[term] = forms.algebra.atom("shared", terms.nodes[term][1], (), term)
        if not forms.equal(*roots):
            return
    if pair.may_be_undefined:
        hazards = Hazards(terms, forms.algebra, forms.known, shared)
        # An element that stands for others may rely only on what its own *before* needs.
        is_whole = len(distinct) == len(old) and problem.effort.cut is None
        groups = [(old, new)] if is_whole else [([a], [b]) for a, b in distinct]
        if any(any(hazards.added(*group)) or operator.ne(*hazards.tests(*group)) for group in groups):
            return
    yield Equal(_METHOD, frozenset({Obligation.DEFINED, Obligation.EXACT}), forms.algebra.epsilon)
