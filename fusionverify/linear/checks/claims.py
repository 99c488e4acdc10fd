"""Holding guarantees against chosen weights: are they true, are they tight, and do they survive a rewrite?"""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.facts import RANK_BOUND, Analysis, Check
from fusionverify.linear.rings import Doubles, Residues

LARGEST_RANK = 1025
_PLAIN = ("identity", "zero", "negated identity")
_RANDOM = ("small", 1, 2)

# What each fact means for an affine map from width n to width m whose matrix has rank r.
_MEANING: dict[str, Callable[[int, int, int], Any]] = {
    **dict.fromkeys(("many_to_one", "irreversible"), lambda r, n, m: r < n),
    "input_recoverable": lambda r, n, m: r == n,
    "surjective": lambda r, n, m: r == m,
    "bijective": lambda r, n, m: r == n == m,
    "matrix_rank": lambda r, n, m: r,
    "nullity": lambda r, n, m: n - r,
}
_POTENTIAL = {f"potentially_{name}": name for name in ("input_recoverable", "surjective", "bijective")}


def _corners(graph: Structure, choice: str | int) -> list[Array] | None:
    """A wide chain reaches its rank with a random triangle in each matrix's corner, and zeros elsewhere."""
    if graph.widest <= 64 or not isinstance(choice, int) or not (widths := graph.chain_widths):
        return None
    random, sizes = np.random.default_rng(choice), [min(width, min(widths) + 2) for width in widths]
    shapes = itertools.pairwise(sizes)
    return [np.triu(random.integers(1, Residues.PRIME, shape)).astype(np.float64) for shape in shapes]


def _weights(graph: Structure, choice: str | int) -> dict[str, Array]:
    if corners := _corners(graph, choice):
        padded = {name: np.zeros(graph.types[name].shape) for name in graph.leaves}
        for node, corner in zip(graph.steps, corners, strict=True):
            padded[node.inputs[1]][: len(corner), : corner.shape[1]] = corner
        return padded
    random = np.random.default_rng(choice if isinstance(choice, int) else 0)

    def values(shape: tuple[int, ...]) -> Array:
        if choice in _RANDOM:
            return random.integers(1, 10 if choice == "small" else Residues.PRIME, shape).astype(np.float64)
        sign = {"identity": 1.0, "zero": 0.0, "negated identity": -1.0}[str(choice)]
        return np.eye(*shape) * sign + 0.0 if len(shape) == 2 else np.zeros(shape)

    return {name: values(graph.types[name].shape) for name in graph.leaves}


def _rank(graph: Structure, choice: str | int) -> int:
    """The rank modulo a prime, which is never above the true rank of those integer weights."""
    if choice not in graph.ranks and (corners := _corners(graph, choice)):
        graph.ranks[choice] = Residues().rank(reduce(Residues().times, corners))
    if choice not in graph.ranks:
        rows = min(graph.n, graph.width(graph.cut), LARGEST_RANK)
        random, prime = np.random.default_rng(7), Residues.PRIME
        probes = (
            np.eye(graph.n)
            if graph.n <= 64
            else random.integers(0, prime, (rows + 2, graph.n)).astype(np.float64)
        )
        image = (
            graph.change(Residues(), probes, {k: v % prime for k, v in _weights(graph, choice).items()})
            % prime
        )
        graph.ranks[choice] = Residues().rank(image)
    return graph.ranks[choice]


def _generic_rank(graph: Structure) -> int:
    """By the Schwartz–Zippel lemma, random weights all but surely reach the greatest rank."""
    best = 0
    for choice in _RANDOM if graph.widest <= 64 else (1, 2, 3):
        if best < graph.width(graph.cut):
            best = max(best, _rank(graph, choice))
    return best


def _is_too_wide(graph: Structure) -> bool:
    return min(graph.width(graph.cut), graph.m) >= LARGEST_RANK


def _contradiction(analysis: Analysis, rank: int, n: int, m: int, exact: bool) -> str | None:
    """`rank` is a lower bound, or with `exact` the rank itself."""
    for name in (RANK_BOUND, "narrowest_cut"):
        if (bound := analysis.guaranteed(name)) is not None and rank > bound:
            return f"{name} is guaranteed to be {bound}"
    claims = {name: analysis.guaranteed(name) for name in _MEANING}
    claims |= {fact: False for name, fact in _POTENTIAL.items() if analysis.guaranteed(name) is False}
    claims |= {"irreversible": True} if analysis.guaranteed("irreversible_guaranteed") else {}
    for name, claimed in claims.items():
        ranks = [rank] if exact else range(rank, min(n, m) + 1)
        if claimed is not None and all(_MEANING[name](r, n, m) != claimed for r in ranks):
            return f"{name} is guaranteed to be {claimed}"
    return None


def check_guarantees(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    name, n, m = "guarantees", graph.n, graph.m
    if not graph.affine:
        yield from _check_across_activations(graph, analysis)
        return
    if _is_too_wide(graph):
        yield Check(name, None, f"ranks of {LARGEST_RANK} and above are not computed")
        return
    choices = (*_PLAIN, "small", 1) if graph.widest <= 64 else (1,)
    for choice in choices:
        rank = _rank(graph, choice)
        vanishes = (
            choice in _PLAIN
            and rank == 0
            and not graph.change(Doubles(), np.eye(n), _weights(graph, choice)).any()
        )
        if found := _contradiction(analysis, rank, n, m, exact=vanishes):
            yield Check(
                name, False, f"{found}, but these weights give rank {rank}", witness=_weights(graph, choice)
            )
            return
    yield Check(
        name,
        True,
        f"by rank modulo a prime, no guarantee fails on {'plain and ' * (len(choices) > 1)}random weights",
    )


def _check_across_activations(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    size = graph.width(graph.cut)
    needs = []
    if (
        analysis.guaranteed("many_to_one")
        or analysis.guaranteed("irreversible")
        or analysis.guaranteed("input_recoverable") is False
    ):
        needs.append(
            (graph.n, "a continuous map into fewer dimensions is not injective (invariance of domain)")
        )
    if analysis.guaranteed("surjective") is False:
        needs.append((graph.m, "a locally Lipschitz map cannot raise the dimension"))
    if needs and all(size < width for width, _ in needs):
        yield Check(
            "guarantees",
            True,
            f"every path passes {', '.join(graph.cut)}, of width {size}",
            tuple(t for _, t in needs),
        )
    elif needs:
        yield Check("guarantees", None, "no narrow cut supports the claim, and no counterexample is known")


def check_tightness(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    bound, n, m = analysis.guaranteed(RANK_BOUND), graph.n, graph.m
    if not graph.affine or not graph.has_free_weights:
        return
    if _is_too_wide(graph):
        yield Check("tightness", None, f"ranks of {LARGEST_RANK} and above are not computed")
        return
    rank, cut = _generic_rank(graph), graph.width(graph.cut)
    lost = [f"{RANK_BOUND} is {bound}"] if bound is not None and bound > rank else []
    if "many_to_one" in analysis and rank < n and not analysis.guaranteed("many_to_one"):
        lost.append("many_to_one is not guaranteed")
    claimed = (name for name in _POTENTIAL if name in analysis and analysis[name].value)
    lost += [f"{name} is claimed" for name in claimed if not _MEANING[_POTENTIAL[name]](rank, n, m)]
    if not lost:
        yield Check(
            "tightness",
            True,
            f"random integer weights reach rank {rank}, and are an example for each possible fact",
        )
    elif rank == cut:
        detail = f"{lost[0]}, but every path passes {', '.join(graph.cut)}, so no weights exceed rank {rank}"
        yield Check("tightness", False, detail, witness=_weights(graph, "identity"))
    else:
        yield Check("tightness", None, f"{lost[0]}, and random weights reach only rank {rank}")


def check_form(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    sums = (node for node in graph.steps if node.op in ("add", "sub"))
    biased = any(node.op == "linear" and any(node.inputs[2:]) for node in graph.steps)
    biased |= any(name not in graph.sources for node in sums for name in node.inputs)
    kind = "nonlinear" if not graph.affine else "affine" if biased else "linear"
    effect = ("preservation", "expansion", "reduction")[int(np.sign(graph.m - graph.n))]
    origins = graph.graph.origins()
    layers = [node.output for node in graph.steps if node.op == "linear"]
    expected = {
        "linear": kind == "linear",
        "nonlinear": kind == "nonlinear",
        "algebraic_kind": kind,
        "bias_enabled": biased,
        "feature_dimension_effect": effect,
        "dimension_effect": effect,
        "parameter_count": sum(graph.types[name].size for name in graph.leaves),
        "source_linear_count": sum(
            origins[name].source_linear_count if name in origins else 1 for name in layers
        ),
    }
    # Whether a linear map is also called affine is a convention, as is the shape of several outputs.
    expected |= {} if kind == "linear" else {"affine": graph.affine}
    expected |= {"shape_preserving": graph.n == graph.m} if len(graph.graph.outputs) == 1 else {}
    claimed = {name: value for name in expected if (value := analysis.guaranteed(name)) is not None}
    if wrong := next((name for name in claimed if claimed[name] != expected[name]), None):
        yield Check(
            "form", False, f"{wrong} is said to be {claimed[wrong]}, and the graph shows {expected[wrong]}"
        )
    elif claimed:
        yield Check("form", True, f"{len(claimed)} facts about form match the graph")


def check_preservation(before: Analysis, after: Analysis) -> Check:
    """What was guaranteed before a rewrite must still be known after it."""
    kept = [name for name in before if before.guaranteed(name) is not None and name != "parameter_count"]
    for name in sorted(kept, key=lambda name: name != RANK_BOUND):
        old, new = before.guaranteed(name), after.guaranteed(name)
        stronger = new is not None and (
            new < old if name in (RANK_BOUND, "narrowest_cut") else name == "irreversible_guaranteed" and new
        )
        if not (stronger or np.array_equal(old, new)):
            now = "is no longer guaranteed" if new is None else f"is {new}"
            return Check(
                "preservation",
                False,
                f"{name} was guaranteed to be {old} before the rewrite, and {now} after it",
            )
    return Check("preservation", True, f"{len(kept)} guarantees survive the rewrite")
