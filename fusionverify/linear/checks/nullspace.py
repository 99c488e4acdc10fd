"""Witnesses for what a map loses and misses: a null direction and an unreachable output."""

from collections.abc import Iterator

import numpy as np
from flint import fmpq

from fusionverify.ir.dtypes import Array
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.facts import Analysis, Check
from fusionverify.linear.rings import Doubles, Rationals, flint_matrix, normalised
from fusionverify.semantics.engines import objects

_LARGEST_EXACT = 128
_NOISE = 1e-11


def _has_numbers(graph: Structure) -> bool:
    return graph.has_weights and all(np.isfinite(values).all() for values in graph.graph.weights.values())


def _is_exact(graph: Structure) -> bool:
    return graph.widest <= _LARGEST_EXACT and not any(
        origin.epsilon for origin in graph.graph.origins().values()
    )


def _kernel_vector(matrix: Array) -> Array | None:
    """A rational v ≠ 0 with `matrix @ v = 0`."""
    basis, nullity = flint_matrix(matrix).numer_denom()[0].nullspace()
    return (
        objects([fmpq(basis[row, 0]) for row in range(matrix.shape[1])], (matrix.shape[1],))
        if nullity
        else None
    )


def _tolerance(graph: Structure) -> float:
    """How large `v @ W` may be for a unit null vector: float64's noise, and the rounding of fused layers."""
    origins, weights = graph.graph.origins(), graph.graph.weights
    gain, rounding, offset = {graph.input: 1.0}, {graph.input: 0.0}, {graph.input: 0.0}
    for node in graph.steps:
        sizes = [
            _size(weights[name]) if name in weights else np.inf
            for name in node.inputs
            if name and name not in gain
        ]
        factor = sizes.pop(0) if node.op in ("linear", "mul") and sizes else 1.0
        own = origins[node.output].epsilon if node.output in origins else 0.0
        old = [sum(table[name] for name in graph.sources[node.output]) for table in (gain, rounding, offset)]
        gain[node.output], offset[node.output] = old[0] * factor, old[2] * factor + sum(sizes)
        rounding[node.output] = old[1] * (factor + own) + old[0] * own
    return float(
        sum(2 * rounding[name] + _NOISE * (gain[name] + offset[name]) for name in graph.graph.outputs)
    )


def _size(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))
    return largest and largest * float(np.sqrt(np.square(values.astype(np.float64) / largest).sum()))


def _within(graph: Structure, name: str, residual: float, what: str) -> Check:
    tolerance = _tolerance(graph)
    if not (np.isfinite(residual) and 1e-290 < tolerance < np.inf):
        return Check(name, None, "the weights are beyond the range of float64")
    return Check(
        name, residual <= tolerance, f"{what} is {residual:.2g}, and rounding explains {tolerance:.2g}"
    )


def _orthogonal_to(rows: Array, rank: int) -> Array:
    """A unit vector that is orthogonal to the leading `rank` directions of these rows."""
    leading = np.linalg.svd(rows / (np.abs(rows).max() or 1), full_matrices=False)[2][:rank]
    vector = np.random.default_rng(0).standard_normal(rows.shape[1])
    for _ in range(2):
        vector -= leading.T @ (leading @ vector)
    return np.asarray(vector / np.linalg.norm(vector))


def _columns(graph: Structure, count: int) -> Array:
    """`count` random combinations of the matrix's columns, as rows, without holding the whole matrix."""
    mix = np.random.default_rng(1).standard_normal((graph.m, count))
    blocks = (np.eye(min(512, graph.n - k), graph.n, k) for k in range(0, graph.n, 512))
    return np.concatenate([graph.change(Doubles(), block) @ mix for block in blocks]).T


def check_null_direction(graph: Structure, source: Structure, analysis: Analysis) -> Iterator[Check]:
    name, rank = "null-space", source.width(source.cut)
    if not analysis.guaranteed("many_to_one") or not _has_numbers(graph) or rank >= graph.n:
        return
    prefix = graph.cut if graph.width(graph.cut) < graph.n else graph.graph.outputs
    if graph.bent.intersection(prefix):
        return
    if (
        graph.widest <= _LARGEST_EXACT
        and (vector := _kernel_vector(graph.change(Rationals(), np.eye(graph.n), None, prefix).T)) is not None
    ):
        x = Rationals().literal(np.random.default_rng(0).integers(-9, 10, graph.n), "int64")
        both = graph.at(Rationals(), np.stack([x, x + vector]), None, () if graph.affine else prefix)
        shown = ", ".join(f"{value:.4g}" for value in normalised(vector)[0][:8]) + ", …" * (graph.n > 8)
        yield Check(name, bool((both[0] == both[1]).all()), f"f(x + v) = f(x) exactly for v = [{shown}]")
    elif graph.affine:
        columns = _columns(graph, rank + 8)
        vector = _orthogonal_to(columns, rank) if np.isfinite(columns).all() else columns[0]
        x = np.random.default_rng(0).standard_normal(graph.n) / np.sqrt(graph.n)
        both = graph.at(Doubles(), np.stack([x, x + vector]))
        yield _within(
            graph, name, float(np.abs(both[0] - both[1]).max()) / 4, "by SVD, |f(x + v) − f(x)| for a unit v"
        )


def check_unreachable(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    """If `W @ u = 0`, every output has the same component along u, so `f(0) + u` is none of them."""
    name, rank = "unreachable-output", analysis.guaranteed("narrowest_cut")
    if analysis.guaranteed("surjective") is not False or not graph.affine or not _has_numbers(graph):
        return
    if _is_exact(graph):
        matrix = graph.change(Rationals(), np.eye(graph.n))
        vector = _kernel_vector(matrix)
        if vector is None:
            yield Check(
                name,
                False,
                "surjective is guaranteed to be False, and these weights reach every output",
                witness=graph.graph.weights,
            )
        else:
            yield Check(name, not matrix.dot(vector).any(), "f(0) + u is never reached: W @ u = 0 exactly")
    elif rank is not None and rank < graph.m:
        random = np.random.default_rng(2)
        rows, others = (
            graph.change(Doubles(), random.standard_normal((count, graph.n)) / graph.n**0.5)
            for count in (rank + 8, 4)
        )
        vector = _orthogonal_to(rows, rank) if np.isfinite(rows).all() else rows[0]
        yield _within(
            graph,
            name,
            float(np.abs(others @ vector).max()) / 4,
            "f(0) + u is never reached: by SVD, |x @ W @ u|",
        )


def check_observed(graph: Structure, analysis: Analysis) -> Iterator[Check]:
    rank, nullity, basis, sigma = (
        analysis[n].value if n in analysis else None
        for n in ("matrix_rank", "nullity", "null_space_basis", "singular_values")
    )
    if not graph.affine or not _has_numbers(graph):
        return
    if rank is not None and nullity is not None:
        yield Check(
            "rank-nullity",
            rank + nullity == graph.n,
            f"{rank} + {nullity} against the input's width {graph.n}",
        )
    if graph.widest <= _LARGEST_EXACT and (rank is not None or sigma is not None):
        yield _check_spectrum(graph, rank, sigma)
    if basis is not None and len(basis):
        vectors = np.array(basis, np.float64)
        if (
            vectors.shape[1:] != (graph.n,)
            or not np.isfinite(vectors).all()
            or np.linalg.matrix_rank(vectors) < len(vectors)
        ):
            yield Check(
                "null-space-basis",
                False,
                f"the basis is not a list of independent vectors of width {graph.n}",
            )
            return
        residual = np.abs(
            graph.change(Doubles(), vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        ).max()
        yield _within(graph, "null-space-basis", float(residual), "the largest |v @ W| over the basis")


def _check_spectrum(graph: Structure, rank: int | None, sigma: list[float] | None) -> Check:
    name, matrix = "observed-rank", graph.change(Rationals(), np.eye(graph.n))
    scaled, exponent = normalised(matrix)
    true_rank, values = (
        flint_matrix(matrix).rank(),
        np.ldexp(np.linalg.svd(scaled, compute_uv=False), exponent),
    )
    rounded = not _is_exact(graph)
    slack = _tolerance(graph) if rounded else _NOISE * values[0]
    if rank is not None and (rank > true_rank or (rank < true_rank and values[max(rank, 0)] > slack)):
        return Check(
            name,
            False,
            f"matrix_rank is said to be {rank}, and is exactly {true_rank}",
            witness=graph.graph.weights,
        )
    if sigma is not None and any(
        abs(a - b) > slack + 1e-4 * values[0] for a, b in zip(sigma, values, strict=False)
    ):
        return Check(
            name,
            False,
            f"the singular values are said to be {list(sigma)}, and are {values.tolist()}",
            witness=graph.graph.weights,
        )
    return Check(
        name,
        True,
        f"the stored weights have rank {true_rank} exactly"
        + f", and are within rounding of rank {rank}" * (rank not in (None, true_rank)),
    )
