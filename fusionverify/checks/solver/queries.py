"""Questions about terms, as plain data that can cross to the solver's process."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusionverify.checks.effort import Effort
from fusionverify.checks.solver.process import ask
from fusionverify.ir.dtypes import Number
from fusionverify.ir.facts import Step
from fusionverify.ir.loops import Expr
from fusionverify.semantics.domain import Element
from fusionverify.semantics.terms import Term, Terms

Group = tuple[str, ...]
Rows = Sequence[Sequence[Term]]
_WORK = {False: 150_000, True: 2_000_000}


class Answer(NamedTuple):
    """Neither a proof nor a model means unknown. A model is only a hint until it is replayed."""

    proved: bool = False
    model: dict[Element, Number] | None = None


def _extract(terms: Terms, roots: Iterable[Term]) -> tuple[Terms, dict[Term, Term]]:
    copy = Terms()
    return copy, terms.replay(terms.cone(roots), copy, copy.input)


def compare(terms: Terms, before: Term, after: Term, effort: Effort) -> Answer:
    """Is `after` defined and equal to `before` wherever that is defined?"""
    copy, names = _extract(terms, (before, after))
    answer = ask(
        "equalities", "compare", copy, names[before], names[after], _WORK[effort.thorough], effort=effort
    )
    return answer or Answer()


def first_unproved_step(
    steps: Sequence[Step],
    groups: Sequence[Group],
    below: Sequence[tuple[Group, Group]],
    fused: Sequence[str],
    effort: Effort,
) -> str | None:
    """`below` holds (a, b) where the values a are a function of the values b."""
    answer: str | None = ask(
        "ranks", "first_unproved_step", steps, groups, below, fused, _WORK[True], effort=effort
    )
    return answer


def factors_through(terms: Terms, outputs: Rows, inner: Rows, onward: Rows, effort: Effort) -> bool:
    """Each table gives an affine map at the unit vectors and then at zero. Is the first the product of the others?"""
    return bool(ask("ranks", "factors_through", terms, outputs, inner, onward, _WORK[True], effort=effort))


def minors_vanish(terms: Terms, outputs: Rows, order: int, only_first: bool, effort: Effort) -> bool:
    return bool(ask("ranks", "minors_vanish", terms, outputs, order, only_first, _WORK[True], effort=effort))


def implies(terms: Terms, given: Term | None, claim: Term, effort: Effort) -> bool:
    """Whether a boolean term holds wherever another does, with products of unknowns abstracted."""
    copy, names = _extract(terms, [claim] if given is None else [claim, given])
    premise = None if given is None else names[given]
    return bool(ask("equalities", "implies", copy, premise, names[claim], _WORK[False], effort=effort))


def satisfy(conditions: Sequence[Expr], effort: Effort) -> dict[str, int] | bool | None:
    """Values of the variables for which all these index conditions hold, False if there are none, or None."""
    answer: dict[str, int] | bool | None = ask(
        "indices", "satisfy", conditions, 10 * _WORK[True], effort=effort
    )
    return answer
