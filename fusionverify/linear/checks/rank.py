"""Z3's checks that a rank bound holds for all weights."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusionverify.judge import solver
from fusionverify.judge.effort import Effort
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.facts import RANK_BOUND, Analysis, Bound, Check
from fusionverify.semantics.engines import Elementwise, objects
from fusionverify.semantics.terms import Terms

_RANK_LEMMAS = ("rank ≤ width", "rank(g ∘ f) ≤ rank(f)", "rank([f, g]) ≤ rank(f) + rank(g)")
_FUSED_LEMMA = "a fused layer whose digest matches has the rank that it records"
_MOST_MONOMIALS, _MOST_PATHS = 12_000, 1000
_MOST_MINOR_TERMS = 40_000
# Past this many monomials, one entry of a plain chain stands for all.
_FEW_MONOMIALS = 200
_REMEMBERED: dict[str, list[Check]] = {}


def check_with_z3(stored: Structure, source: Structure, analysis: Analysis, effort: Effort) -> list[Check]:
    """The per-chain proofs cost more, so a fuzzer's plain cases get them only if there is no derivation."""
    bound = analysis.guaranteed(RANK_BOUND)
    if bound is None or not stored.affine:
        return []
    per_chain = effort.patient or not analysis.derivation
    shapes = [(name, tensor.shape[-2:]) for name, tensor in source.types.items()]
    key = repr((source.graph.nodes, source.graph.outputs, shapes, bound, analysis.derivation, effort.patient))
    if key not in _REMEMBERED:
        if len(_REMEMBERED) > 2000:
            _REMEMBERED.clear()
        checks = [_derivation(stored, analysis, bound, effort)] if analysis.derivation else []
        _REMEMBERED[key] = checks + (list(_for_this_chain(source, bound, effort)) if per_chain else [])
    return _REMEMBERED[key]


def _value(bound: Bound, graph: Structure, fused: dict[str, int]) -> int:
    if isinstance(bound, int | str):
        return bound if isinstance(bound, int) else graph.width([bound])
    if bound[0] == "fused":
        return fused[bound[1]]
    fold: Any = {"min": min, "max": max, "sum": sum}[bound[0]]
    return int(fold([_value(part, graph, fused) for part in bound[1:]]))


def _derivation(graph: Structure, analysis: Analysis, claimed: int, effort: Effort) -> Check:
    name, steps = "z3-derivation", analysis.derivation
    fused = {value: origin.structural_rank_upper_bound for value, origin in graph.graph.origins().items()}
    named = {value for step in steps for value in step.values}
    try:
        reached = [_value(step.bound, graph, fused) for step in steps][-1]
        graph.determines((), named)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        return Check(name, False, f"the derivation speaks of {error}, which this graph does not have")
    if set(steps[-1].values) != set(graph.graph.outputs) or reached > claimed:
        return Check(
            name,
            False,
            f"the derivation ends with rank({', '.join(steps[-1].values)}) ≤ {reached}, not with the claimed {claimed}",
        )
    singles = graph.sources if len(graph.sources) <= 24 else {*named, graph.input}
    groups = sorted({*(tuple(sorted(set(step.values))) for step in steps), *((value,) for value in singles)})
    below = [(a, b) for a in groups for b in groups if a != b and graph.determines(b, a)]
    lemmas = _RANK_LEMMAS + (_FUSED_LEMMA,) * bool(fused)
    failure = _ask("first_unproved_step", effort, steps, groups, below, list(fused))
    if failure is None:
        return Check(name, None, "Z3 gave no answer")
    if failure:
        return Check(name, False, failure, lemmas)
    return Check(
        name, True, f"Z3 proved all {len(steps)} steps to rank ≤ {reached} for all dimensions", lemmas
    )


def _paths(graph: Structure) -> int:
    """About how many monomials one entry of the matrix has."""
    count = {graph.input: 1}
    for node in graph.steps:
        incoming = [count[name] for name in graph.sources[node.output]]
        through = graph.width(node.inputs[:1]) if node.op == "linear" and node.inputs[0] != graph.input else 1
        count[node.output] = max(incoming) if node.op == "concat" else sum(incoming) * through
    return max(count[name] for name in graph.graph.outputs)


def _for_this_chain(graph: Structure, bound: int, effort: Effort) -> Iterator[Check]:
    n, m, paths, size = graph.n, graph.m, _paths(graph), graph.width(graph.cut)
    if bound >= min(n, m):
        yield Check(
            "z3-certificate",
            True,
            f"a {n}×{m} matrix needs no certificate for rank ≤ {bound}",
            _RANK_LEMMAS[:1],
        )
        return
    if n * m * paths > _MOST_MONOMIALS // (1 if effort.patient else 8) or (
        graph.chain_widths and paths > _MOST_PATHS
    ):
        yield Check("z3-certificate", None, "the symbolic matrix is too large")
        return
    terms = Terms()
    engine = Elementwise(terms)

    def symbols(position: int, shape: tuple[int, ...], dtype: str) -> Any:
        return objects([terms.input((position, index), dtype) for index in np.ndindex(shape)], shape)

    weights = {name: symbols(k, *graph.types[name][:2]) for k, name in enumerate(graph.leaves)}
    one_entry = graph.chain_widths is not None and n * m * paths > _FEW_MONOMIALS
    probes = np.eye(n + 1, n)[[0, n] if one_entry and max(n, m) > 6 else slice(None)]
    rows = engine.literal(probes, graph.types[graph.input].dtype)
    outputs = graph.at(engine, rows, weights).tolist()
    if size <= bound:
        inner = graph.at(engine, rows, weights, graph.cut).tolist()
        onward = graph.from_cut(engine, np.eye(size + 1, size), weights).tolist()
        tables = [outputs, inner, onward]
        if one_entry:
            tables = [[outputs[0][:1], outputs[-1][:1]], [inner[0], inner[-1]], [row[:1] for row in onward]]
        holds = _ask("factors_through", effort, terms, *tables)
        detail = (
            f"for all weights, the matrix is a {n}×{size} times a {size}×{m} one"
            if holds
            else "Z3 did not prove the factorisation"
        )
        renaming = ("in a plain chain, all entries are one up to renaming",) * one_entry
        yield Check("z3-certificate", holds or None, detail, ("rank(A·B) ≤ the inner dimension", *renaming))
    yield from _minors(graph, terms, outputs, bound, effort)


def _minors(
    graph: Structure, terms: Terms, outputs: list[list[int]], bound: int, effort: Effort
) -> Iterator[Check]:
    order = bound + 1
    is_plain_chain = (
        graph.has_free_weights
        and len(graph.graph.outputs) == 1
        and all(node.op == "linear" for node in graph.steps)
    )
    count = 1 if is_plain_chain else math.comb(graph.n, order) * math.comb(graph.m, order)
    budget = _MOST_MINOR_TERMS // (1 if effort.patient else 40)
    if (
        bound < 0
        or max(graph.n, graph.m) > 6
        or count * math.factorial(order) * _paths(graph) ** order > budget
    ):
        return
    lemmas = (
        "rank ≤ r if all minors of order r + 1 vanish",
        *(["in a plain chain, all minors are one up to renaming"] * is_plain_chain),
    )
    holds = _ask("minors_vanish", effort, terms, outputs, order, is_plain_chain)
    yield Check(
        "z3-minors",
        holds or None,
        f"for all weights, every {order}×{order} minor is zero"
        if holds
        else "Z3 did not prove that the minors vanish",
        lemmas,
    )


def _ask(function: str, effort: Effort, *args: object) -> Any:
    return solver.ask(f"{__package__}.z3_ranks", function, *args, solver.WORK[True], effort=effort)
