"""Witnesses for what a map loses and misses: a null direction and an unreachable output."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

import numpy as np
from flint import fmpq

from fusionverify.ir.dtypes import Array
from fusionverify.linear.checks.structure import Structure
from fusionverify.linear.facts import Analysis, Check
from fusionverify.linear.rings import Doubles, Rationals, flint_matrix, normalised, suits_rationals
from fusionverify.semantics.engines import objects

_NOISE = 1e-11
LONG, _QUICK_SVD = 8, 150


def _has_numbers(graph: Structure) -> bool:
    return graph.has_weights and all(np.isfinite(values).all() for values in graph.graph.weights.values())


def _is_small(graph: Structure) -> bool:
    return suits_rationals(graph.widest, sum(node.op == "linear" for node in graph.steps))


def _is_exact(graph: Structure) -> bool:
    return _is_small(graph) and not any(origin.epsilon for origin in graph.graph.origins().values())


def _kernel_vector(matrix: Array) -> Array | None:
    """A rational v ≠ 0 with `matrix @ v = 0`."""
    basis, nullity = flint_matrix(matrix).numer_denom()[0].nullspace()
    return (
        objects([fmpq(basis[row, 0]) for row in range(matrix.shape[1])], (matrix.shape[1],))
        if nullity
        else None
    )


def tolerance_of(graph: Structure) -> float:
    """How large `v @ W` may be for a unit null vector: float64's noise, and the rounding of fused layers."""
    if graph.tolerance is not None:
        return graph.tolerance
    origins, weights = graph.graph.origins(), graph.graph.weights
    is_long = len(graph.steps) > LONG
    gain, rounding, offset = {graph.input: 1.0}, {graph.input: 0.0}, {graph.input: 0.0}
    for node in graph.steps:
        sizes = [
            _size(weights[name], is_long) if name in weights else np.inf
            for name in node.inputs
            if name and name not in gain
        ]
        factor = sizes.pop(0) if node.op in ("linear", "mul") and sizes else 1.0
        own = origins[node.output].epsilon if node.output in origins else 0.0
        old = [sum(table[name] for name in graph.sources[node.output]) for table in (gain, rounding, offset)]
        gain[node.output], offset[node.output] = old[0] * factor, old[2] * factor + sum(sizes)
        rounding[node.output] = old[1] * (factor + own) + old[0] * own
    graph.tolerance = float(
        sum(2 * rounding[name] + _NOISE * (gain[name] + offset[name]) for name in graph.graph.outputs)
    )
    return graph.tolerance


def _size(values: Array, spectral: bool) -> float:
    """The Frobenius norm is quicker, but its excess over the spectral one compounds in a long chain."""
    if not (largest := float(np.abs(values).max(initial=0))):
        return 0.0
    scaled = np.divide(values, largest, dtype=np.float64)
    return largest * float(np.linalg.norm(scaled, 2 if spectral and values.ndim == 2 else None))


def _within(graph: Structure, name: str, residual: float, what: str) -> Check:
    tolerance = tolerance_of(graph)
    if not (np.isfinite(residual) and 1e-290 < tolerance < np.inf):
        return Check(name, None, "the weights are beyond the range of float64")
    return Check(
        name, residual <= tolerance, f"{what} is {residual:.2g}, and rounding explains {tolerance:.2g}"
    )


def _weakest_direction(matrix: Array, width: int) -> Array:
    """The unit vector that the matrix shrinks most, with zeros added up to `width`."""
    count = matrix.shape[1]
    if not np.isfinite(matrix).all():
        return np.full(width, np.nan)
    triangle = np.asarray(np.linalg.qr(matrix / (np.abs(matrix).max() or 1), mode="r"))
    triangle = np.pad(triangle, ((0, count - len(triangle)), (0, 0)))
    vector: Array = np.full(count, np.nan)
    if count > _QUICK_SVD:  # Inverse iteration finds this one vector in a fraction of the time.
        np.fill_diagonal(triangle, np.where(np.abs(triangle.diagonal()) < 1e-18, 1e-18, triangle.diagonal()))
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            start = np.random.default_rng(0).standard_normal(count)
            vector = np.linalg.solve(triangle, np.linalg.solve(triangle.T, start))
            vector /= np.linalg.norm(vector)
    if not 0.5 < np.linalg.norm(vector) < 2:
        vector = np.linalg.svd(triangle)[2][-1]
    return np.pad(vector, (0, width - count))


def check_null_direction(graph: Structure, source: Structure, analysis: Analysis) -> Iterator[Check]:
    name, rank = "null-space", source.width(source.cut)
    if not analysis.guaranteed("many_to_one") or not _has_numbers(graph) or rank >= graph.n:
        return
    prefix = graph.cut if graph.width(graph.cut) < graph.n else graph.graph.outputs
    if graph.bent.intersection(prefix):
        return
    # Any inputs that are one more than the rank have a combination that is lost.
    some = np.eye(rank + 1, graph.n)
    if (_is_small(graph) or (not graph.affine and graph.widest <= 128)) and (
        vector := _kernel_vector(graph.change(Rationals(), some, None, prefix).T)
    ) is not None:
        vector = np.concatenate([vector, [fmpq(0)] * (graph.n - len(vector))])
        x = Rationals().literal(np.random.default_rng(0).integers(-9, 10, graph.n), "int64")
        both = graph.at(Rationals(), np.stack([x, x + vector]), None, () if graph.affine else prefix)
        shown = ", ".join(f"{value:.4g}" for value in normalised(vector)[0][:8]) + ", …" * (graph.n > 8)
        yield Check(name, bool((both[0] == both[1]).all()), f"f(x + v) = f(x) exactly for v = [{shown}]")
    elif graph.affine:
        vector = _weakest_direction(graph.change(Doubles(), some).T, graph.n)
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
        vector = _weakest_direction(rows[:, : rank + 1], graph.m)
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
    if rank is not None or sigma is not None:
        yield (_check_spectrum if _is_small(graph) else _check_wide_spectrum)(graph, rank, sigma)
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


def _compressed(graph: Structure) -> Array:
    """A matrix with the singular values of the map's, and for a plain chain no more rows than its least width."""
    widths, weights = graph.chain_widths, graph.graph.weights
    if not widths or not (at := widths.index(min(widths))):
        return graph.change(Doubles(), np.eye(graph.n))
    matrices = [weights[node.inputs[1]] for node in graph.steps]
    into = reduce(
        lambda later, each: each.astype(np.float64) @ later, matrices[:at][::-1], np.eye(widths[at])
    )
    start = (
        np.asarray(np.linalg.qr(into, mode="r")) if np.isfinite(into).all() else into[: widths[at]] * np.nan
    )
    return reduce(lambda rows, each: rows @ each.astype(np.float64), matrices[at:], start)


def _check_wide_spectrum(graph: Structure, rank: int | None, sigma: list[float] | None) -> Check:
    name, matrix, slack = "observed-rank", _compressed(graph), tolerance_of(graph)
    if not (np.isfinite(matrix).all() and 1e-290 < slack < np.inf):
        return Check(name, None, "the weights are beyond the range of float64")
    values = np.linalg.svd(matrix, compute_uv=False)
    least, most = int((values > slack).sum()), min(len(values), graph.width(graph.cut))
    if rank is not None and not least <= rank <= most:
        detail = f"matrix_rank is said to be {rank}, and is between {least} and {most}"
        return Check(name, False, detail, witness=graph.graph.weights)
    for place, (said, found) in enumerate(zip(sigma or (), values, strict=False), 1):
        if not abs(said - found) <= slack + 1e-4 * values[0]:
            detail = f"singular value {place} is said to be {said:.6g}, and is {found:.6g}"
            return Check(name, False, detail, witness=graph.graph.weights)
    return Check(name, True, f"a second SVD agrees, and {least} singular values are clear of rounding")


def _check_spectrum(graph: Structure, rank: int | None, sigma: list[float] | None) -> Check:
    name, matrix = "observed-rank", graph.change(Rationals(), np.eye(graph.n))
    scaled, exponent = normalised(matrix)
    true_rank, values = (
        flint_matrix(matrix).rank(),
        np.ldexp(np.linalg.svd(scaled, compute_uv=False), exponent),
    )
    rounded = not _is_exact(graph)
    slack = tolerance_of(graph) if rounded else _NOISE * values[0]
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
