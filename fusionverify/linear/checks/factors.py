"""Holding what is said of a chain of matrices against their product, and against the graph that it was found in."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce

import numpy as np
from flint import nmod_mat

from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import outline
from fusionverify.linear.checks.claims import LARGEST_RANK
from fusionverify.linear.facts import RANK_BOUND, Chain, Check, Fact
from fusionverify.linear.rings import Residues
from fusionverify.semantics.graphs import run_machine

_EPSILON, _SPARE = np.finfo(float).eps, 3


@cache
def _generic_rank(widths: tuple[int, ...]) -> int:
    """Of random weights modulo a prime, as seen through a few more rows and columns than the least width."""
    random, prime, side = np.random.default_rng(0), Residues.PRIME, min(widths) + _SPARE
    sizes = [min(width, side) for width in widths]
    shapes = itertools.pairwise(sizes)
    matrices = [nmod_mat(random.integers(0, prime, shape).tolist(), prime) for shape in shapes]
    return int(reduce(lambda a, b: a * b, matrices).rank())


def _pushed(rows: Array, matrices: Sequence[Array]) -> tuple[Array, float]:
    """The result, and what float64 may have added to any singular value of it."""
    size = float(np.linalg.norm(rows))
    for matrix in matrices:
        wide = matrix.astype(np.float64)
        rows, size = rows @ wide, size * float(np.linalg.norm(wide))
    return rows, 4 * _EPSILON * size * sum(map(len, matrices))


def check_chain(chain: Chain, facts: Mapping[str, Fact]) -> Iterator[Check]:
    widths, bound, random = chain.widths, facts[RANK_BOUND].value, np.random.default_rng(0)
    if min(widths) >= LARGEST_RANK:
        yield Check("guarantees", None, f"ranks of {LARGEST_RANK} and above are not computed")
        return
    generic = _generic_rank(tuple(widths))
    yield Check(
        "guarantees",
        generic == bound,
        f"modulo a prime, random weights have rank {generic}, and the bound is {bound}",
    )
    if "matrix_rank" not in facts:
        return
    probes = np.linalg.qr(random.standard_normal((widths[0], min(widths[0], min(widths) + _SPARE))))[0].T
    image, noise = _pushed(probes, chain.matrices)
    left, sigma, _ = np.linalg.svd(image, full_matrices=len(image) > image.shape[1])
    seen, claimed = int((sigma > noise).sum()), facts["matrix_rank"].value
    is_right = seen <= claimed <= bound and sigma[0] <= facts["singular_values"].value[0] + noise
    yield Check(
        "observed-rank",
        bool(is_right),
        f"{len(probes)} random inputs give rank {seen}, and {claimed} is observed",
    )
    if bound < widths[0]:
        lost, noise = _pushed(left[:, -1:].T @ probes, chain.matrices)
        size = float(np.linalg.norm(lost))
        yield Check(
            "null-space",
            bool(size <= 4 * len(probes) * noise),
            f"a unit input is mapped to {size:.1g}, which is rounding",
        )


def check_reading(graph: Graph, chains: Sequence[Chain]) -> Check:
    """For a drawn program, which is one chain or one attention without biases: its chains must compute what it does."""
    (port,), random = outline(graph).inputs, np.random.default_rng(0)
    x = random.integers(-2, 3, port.shape) / 4
    products = {
        kind: [
            reduce(np.matmul, (m.astype(np.float64) for m in c.matrices)) for c in chains if c.kind == kind
        ]
        for kind in ("layers", "query-key", "value-output")
    }
    expected = sum(x @ product for product in products["layers"])
    for form, product in zip(products["query-key"], products["value-output"], strict=False):
        scores = x @ form @ x.swapaxes(-1, -2)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        expected = expected + weights / weights.sum(-1, keepdims=True) @ x @ product
    (actual,) = run_machine(graph, [x.astype(port.dtype)])
    gap = float(np.abs(actual - expected).max() / (np.abs(actual).max() or 1))
    detail = f"the {len(chains)} chains and the program differ by {gap:.1g} of its largest value"
    return Check("reading", gap < 1e-3, detail, witness={port.name: x.astype(port.dtype)})
