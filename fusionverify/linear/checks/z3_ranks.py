"""Proofs about ranks. This runs in the solver's process."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

import z3

from fusionverify.judge.solver.domain import SolverTerms
from fusionverify.judge.solver.equalities import solve
from fusionverify.linear.facts import Bound, Deduction
from fusionverify.semantics.terms import Term, Terms

Group = tuple[str, ...]
Rows = Sequence[Sequence[Term]]


def first_unproved_step(
    steps: Sequence[Deduction],
    groups: Sequence[Group],
    below: Sequence[tuple[Group, Group]],
    fused: Sequence[str],
    work: int,
) -> str | None:
    """An empty text if every step follows for all dimensions, else the first that does not. None if unknown.

    `below` holds (a, b) where the values a are a function of the values b.
    """
    rank = {group: z3.Int(f"rank{list(group)}") for group in groups}
    sizes: dict[str, Any] = {}

    def size(name: str) -> Any:
        return sizes.setdefault(name, z3.Int(name))

    def term(bound: Bound) -> Any:
        if isinstance(bound, int | str):
            return z3.IntVal(bound) if isinstance(bound, int) else size(f"width({bound})")
        if bound[0] == "fused":
            return size(f"fused({bound[1]})")
        parts = [term(part) for part in bound[1:]]
        if bound[0] == "sum":
            return z3.Sum(parts)
        return reduce(lambda a, b: z3.If(a < b if bound[0] == "min" else a > b, a, b), parts)

    lemmas = [rank[a] <= rank[b] for a, b in below] + [value >= 0 for value in rank.values()]
    for group in groups:
        lemmas.append(
            rank[group] <= (term(group[0]) if len(group) == 1 else z3.Sum([rank[(name,)] for name in group]))
        )
        lemmas += [rank[group] <= term(("fused", name)) for name in fused if group == (name,)]
    for number, step in enumerate(steps, 1):
        claim = rank[tuple(sorted(set(step.values)))] <= term(step.bound)
        result, model = solve([*lemmas, *(value >= 1 for value in sizes.values()), z3.Not(claim)], work)
        if model is not None:
            where = ", ".join(f"{name} = {model.eval(value, True)}" for name, value in sizes.items())
            return f"step {number}, {claim}, does not follow from the lemmas where {where}"
        if result != z3.unsat:
            return None
    return ""


def _changes(terms: Terms, *tables: Rows) -> list[list[list[Any]]]:
    """For each table, its rows less its last row, which is the value at zero."""
    domain = SolverTerms(abstract=False)
    values = terms.replay(
        terms.cone(term for rows in tables for row in rows for term in row), domain, domain.input
    )
    return [
        [
            [_expanded(values[a].term - values[b].term) for a, b in zip(row, rows[-1], strict=True)]
            for row in rows[:-1]
        ]
        for rows in tables
    ]


def _expanded(polynomial: Any) -> Any:
    return z3.simplify(polynomial, som=True, som_blowup=10**6, sort_sums=True)


def _all_zero(polynomials: Sequence[Any], work: int) -> bool:
    return bool(solve([z3.Or([_expanded(each) != 0 for each in polynomials])], work)[0] == z3.unsat)


def factors_through(terms: Terms, outputs: Rows, inner: Rows, onward: Rows, work: int) -> bool:
    """Each table gives an affine map at the unit vectors and then at zero. Is the first the product of the others?"""
    whole, left, right = _changes(terms, outputs, inner, onward)
    gaps = [
        entry - z3.Sum([a * row[j] for a, row in zip(left[i], right, strict=True)])
        for i, entries in enumerate(whole)
        for j, entry in enumerate(entries)
    ]
    return _all_zero(gaps, work)


def _determinant(rows: Sequence[Sequence[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    minors = (_determinant([[*row[:k], *row[k + 1 :]] for row in rows[1:]]) for k in range(len(rows)))
    return _expanded(z3.Sum([(-1) ** k * rows[0][k] * minor for k, minor in enumerate(minors)]))


def minors_vanish(terms: Terms, outputs: Rows, order: int, only_first: bool, work: int) -> bool:
    (matrix,) = _changes(terms, outputs)
    choices = itertools.product(
        itertools.combinations(matrix, order), itertools.combinations(range(len(matrix[0])), order)
    )
    chosen = itertools.islice(choices, 1 if only_first else None)
    return _all_zero(
        [_determinant([[row[j] for j in columns] for row in rows]) for rows, columns in chosen], work
    )
