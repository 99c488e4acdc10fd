"""Proving two terms equal, or finding where they differ. This runs in the solver's process.

Products of unknowns are first left uninterpreted. That only adds models, so a proof there holds for real products.
"""

from collections.abc import Iterable
from typing import Any

import z3

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Unsupported
from fusionverify.judge.solver.domain import SolverTerms, SolverValue, number, truth
from fusionverify.judge.solver.queries import Answer
from fusionverify.semantics.terms import Term, Terms


def solve(constraints: Iterable[Any], work: int) -> tuple[Any, Any]:
    """Z3's result, and its model if there is one."""
    solver = z3.Solver()
    solver.set(rlimit=work)
    solver.add(*constraints)
    result = solver.check()
    return result, solver.model() if result == z3.sat else None


def encode(terms: Terms, domain: SolverTerms) -> dict[Term, SolverValue]:
    return terms.replay(range(len(terms.nodes)), domain, domain.input)


def compare(terms: Terms, before: Term, after: Term, work: int) -> Answer:
    for abstract in (True, False):
        domain = SolverTerms(abstract)
        try:
            values = encode(terms, domain)
        except Unsupported:
            break
        old, new = values[before], values[after]
        if old.term is None or new.term is None:
            break
        differ = [*domain.facts, old.defined, z3.Or(z3.Not(new.defined), old.term != new.term)]
        result, model = solve(differ, work)
        if result == z3.unsat:
            return Answer(proved=True)
        if model is not None and not abstract:
            model = solve([*differ, *_visible(domain, old, new)], work)[1] or model
            return Answer(model={element: number(model, value) for element, value in domain.inputs.items()})
    return Answer()


def _visible(domain: SolverTerms, old: SolverValue, new: SolverValue) -> list[Any]:
    """Ask for whole numbers and a gap that rounding does not hide."""
    wishes = [z3.IsInt(value.term * 4) for value in domain.inputs.values() if value.dtype in FLOATS]
    if old.dtype in FLOATS:
        wishes.append(z3.Or(z3.Not(new.defined), old.term - new.term >= 0.25, new.term - old.term >= 0.25))
    return wishes


def implies(terms: Terms, given: Term | None, claim: Term, work: int) -> bool:
    domain = SolverTerms(abstract=True)
    try:
        values = encode(terms, domain)
    except Unsupported:
        return False
    premises = [] if given is None else [truth(values[given])]
    return bool(solve([*domain.facts, *premises, z3.Not(truth(values[claim]))], work)[0] == z3.unsat)
