"""Questions about terms, as plain data that can cross to the solver's process."""

from collections.abc import Iterable
from typing import NamedTuple

from fusionverify.checks.effort import Effort
from fusionverify.checks.solver.process import ask
from fusionverify.ir.dtypes import Number
from fusionverify.semantics.loops import Element
from fusionverify.semantics.terms import Term, Terms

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
