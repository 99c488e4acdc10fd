"""The facts that hold for the weights at hand: rank, singular values and null space."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Node
from fusionverify.ir.tensors import Tensor
from fusionverify.linear.analyzer.cut import Cut
from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.facts import Fact
from fusionverify.linear.rings import Doubles, Rationals, Residues, flint_matrix, normalised, suits_rationals
from fusionverify.semantics.graphs import evaluate

_NARROW = 128
# Beyond that width only this many null vectors are given: the whole basis can be as large as the product.
_SOME_VECTORS = 8
_OVERSAMPLING = 8


def observe(flow: Flow, cut: Cut) -> dict[str, Fact]:
    """Empty if the weights are not finite, or too badly scaled for a wide graph."""
    if not all(np.isfinite(values).all() for values in flow.graph.weights.values()):
        return {}
    widest = max(flow.widths.values())
    exact = suits_rationals(widest, len(flow.layers))
    with np.errstate(all="ignore"):
        if exact:
            matrix = _push(flow, Rationals(), {flow.source: np.eye(flow.inputs)}, flow.graph.outputs)
            scaled, exponent = normalised(matrix)
            left, sigma, _ = np.linalg.svd(scaled)
            rank, method = flint_matrix(matrix).rank(), "exact, over the rationals"
        elif (factored := _factored(flow, cut)) is not None:
            (left, sigma), exponent = factored, 0
            rank, method = len(sigma), "from the SVD of the factors in float64"
        else:
            return {}
        noise = max(flow.inputs, flow.outputs) * np.finfo(float).eps * sigma.max(initial=0.0)
        rounding = _rounding(flow)
        if rounding or not exact:
            rank = min(rank, cut.size, int((sigma > max(noise, np.ldexp(rounding, -exponent))).sum()))
        if not (rounding or exact) and widest <= _NARROW:
            engine = Residues()
            least = engine.rank(_push(flow, engine, {flow.source: np.eye(flow.inputs)}, flow.graph.outputs))
            rank = max(rank, min(least, cut.size))
            method = "exact: modulo a prime it reaches the bound" if least >= cut.size else method
        if rounding:
            method = (
                f"the singular values above {rounding:.2g}, which is the rounding of the fused weights (Weyl)"
            )
        values = np.zeros(min(flow.inputs, flow.outputs))
        values[: len(sigma)] = np.ldexp(
            np.where((sigma > noise) | (np.arange(len(sigma)) < rank), sigma, 0), exponent
        )
    count = flow.inputs - rank if widest <= _NARROW else min(flow.inputs - rank, _SOME_VECTORS)
    basis = left[:, rank:].T if exact else _complement(left[:, :rank], count)
    extent = "orthonormal rows v with v @ W ≈ 0" + (
        f": {len(basis)} of {flow.inputs - rank}" if len(basis) < flow.inputs - rank else ""
    )
    return {
        "matrix_rank": Fact(rank, "observed", method),
        "nullity": Fact(flow.inputs - rank, "observed", f"the input's width {flow.inputs} less the rank"),
        "singular_values": Fact(values.tolist(), "observed", "of the whole map's matrix"),
        "rounding_bound": Fact(rounding, "observed", "how far fusing has moved any singular value"),
        "null_space_basis": Fact(basis.tolist(), "observed", extent),
    }


def _push(flow: Flow, engine: Doubles, rows: Mapping[str, Array], wanted: Sequence[str]) -> Array:
    """What these rows become, side by side, with the biases left out."""
    count = len(next(iter(rows.values())))
    given = {
        name: Tensor(x.shape, flow.types[name].dtype, engine.literal(x, "float64"))
        for name, x in rows.items()
    }
    zero = engine.const(0, "float64")
    source = Tensor(
        (count, flow.inputs), flow.types[flow.source].dtype, np.broadcast_to(zero, (count, flow.inputs))
    )
    nodes = [_without_bias(flow, node) for node in flow.graph.nodes]
    graph = replace(flow.graph, outputs=tuple(wanted)).with_nodes(nodes)
    found = evaluate(graph, engine, {flow.source: source, **given}, wanted)
    return np.concatenate([found[name].data for name in wanted], 1)


def _without_bias(flow: Flow, node: Node) -> Node:
    if node.output not in flow.widths:
        return node
    if node.op in ("add", "sub") and flow.parameters(node):
        negated = node.op == "sub" and node.inputs[1] in flow.widths
        return Node("negative" if negated else "add", tuple(flow.operands(node)), node.output)
    if node.op in ("concat", "slice"):
        return replace(node, attrs=tuple({**dict(node.attrs), "axis": -1}.items()))
    return replace(node, inputs=node.inputs[:2]) if node.op == "linear" else node


def _factored(flow: Flow, cut: Cut) -> tuple[Array, Array] | None:
    """The singular values, after orthonormal columns of which as many as the rank span the matrix's."""
    weights, values = flow.graph.weights, list(flow.widths)
    is_plain = not flow.origins and flow.graph.outputs == (values[-1],)
    if not is_plain or not all(
        node.op == "linear" and node.inputs[0] == source and node.inputs[1] in weights
        for node, source in zip(flow.nodes, values, strict=False)
    ):
        return _through_the_cut(flow, cut)
    # Multiplying outwards from the cut keeps every product as thin as the cut.
    matrices, at = [weights[node.inputs[1]] for node in flow.nodes], values.index(cut.values[0])
    into = _product([each.T for each in matrices[:at][::-1]], cut.size).T
    onward = _product(matrices[at:], cut.size)
    if not (np.isfinite(into).all() and np.isfinite(onward).all()):
        return None
    basis, triangle = np.linalg.qr(into) if at else (into, None)
    core = onward if triangle is None else triangle @ onward
    if core.shape[1] > len(core):
        core = np.asarray(np.linalg.qr(core.T, mode="r")).T
    if not np.isfinite(core).all():
        return None
    sigma = np.linalg.svd(core, compute_uv=False)
    if sigma[-1] > 2 * max(flow.inputs, flow.outputs) * np.finfo(float).eps * sigma[0]:
        return basis, sigma
    left, sigma, _ = np.linalg.svd(core)
    return basis @ left, sigma


def _product(matrices: Sequence[Array], width: int) -> Array:
    return reduce(np.matmul, (each.astype(np.float64) for each in matrices)) if matrices else np.eye(width)


def _through_the_cut(flow: Flow, cut: Cut) -> tuple[Array, Array] | None:
    """The left singular vectors and the singular values of P·S, where P leads to the cut and S leads on."""
    edges = np.cumsum([0, *(flow.widths[name] for name in cut.values)])
    blocks = range(0, flow.inputs, 512)
    into = np.concatenate(
        [
            _push(
                flow, Doubles(), {flow.source: np.eye(min(512, flow.inputs - k), flow.inputs, k)}, cut.values
            )
            for k in blocks
        ]
    )
    if not np.isfinite(into).all():
        return None
    # A fused layer is wider than its rank, so a random sketch finds its range (Halko, Martinsson and Tropp).
    sketched = into.shape[1] > cut.size + _OVERSAMPLING
    sample = (
        into @ np.random.default_rng(0).standard_normal((into.shape[1], cut.size + _OVERSAMPLING))
        if sketched
        else into
    )
    basis = np.linalg.qr(sample)[0]
    seeds = basis.T @ into
    onward = _push(
        flow,
        Doubles(),
        {n: seeds[:, a:b] for n, a, b in zip(cut.values, edges, edges[1:], strict=False)},
        flow.graph.outputs,
    )
    if not np.isfinite(onward).all():
        return None
    left, sigma, _ = np.linalg.svd(onward, full_matrices=False)
    return basis @ left, sigma


def _complement(columns: Array, count: int) -> Array:
    vectors = np.random.default_rng(0).standard_normal((len(columns), count))
    for _ in range(2):
        vectors = np.linalg.qr(vectors - columns @ (columns.T @ vectors))[0]
    return vectors.T


def _rounding(flow: Flow) -> float:
    """How far the map's matrix is from the one in which every fused layer has its low rank exactly."""
    if not any(origin.epsilon for origin in flow.origins.values()):
        return 0.0
    parameters = {name for node in flow.nodes for name in flow.parameters(node)}
    weights = evaluate(
        replace(flow.graph, outputs=tuple(parameters)).with_nodes(flow.graph.nodes), Doubles(), {}, parameters
    )
    sizes = {flow.source: (1.0, 0.0)}
    for node in flow.nodes:
        norm, error = map(sum, zip(*(sizes[name] for name in flow.operands(node)), strict=True))
        own = flow.origins[node.output].epsilon if node.output in flow.origins else 0.0
        factor = _norm(weights[flow.parameters(node)[0]].data) if node.op in ("linear", "mul") else 1.0
        sizes[node.output] = (norm * factor, (error and error * (factor + own)) + (own and norm * own))
    return math.fsum(sizes[name][1] for name in flow.graph.outputs)


def _norm(values: Array) -> float:
    scale = float(np.abs(values).max(initial=0.0))
    return scale and scale * float(np.linalg.norm(values / scale))
