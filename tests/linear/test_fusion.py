import itertools

import numpy as np
import pytest
from helpers import chain, decided, judged, seeded
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.ir import storage
from fusionverify.ir.programs import Program


def shapes(graph):
    return [graph.weights[node.inputs[1]].shape for node in graph.nodes if node.op == "linear"]


def ones(*widths):
    return fv.linear_chain([np.ones(shape, np.float32) for shape in itertools.pairwise(widths)])


@pytest.mark.parametrize(
    "trait",
    [
        {"activation": "relu"},
        {"dropout": True},
        {"intermediate_returned": True},
        {"intermediate_reused": True},
    ],
    ids=str,
)
def test_nothing_is_fused_across_an_activation_or_a_needed_value(trait):
    assert fv.fuse_linear(chain(**trait)) == chain(**trait)


def test_the_origin_adds_up_through_further_fusions():
    (node,) = fv.fuse_linear(chain(depth=3, already_fused="first")).nodes
    assert (node.origin.structural_rank_upper_bound, node.origin.source_linear_count) == (1, 4)


@pytest.mark.parametrize(("scale", "message"), [("huge", "overflow"), ("tiny", "flush to zero")])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_product_that_cannot_be_stored_is_declined(scale, message, dtype):
    with pytest.raises(fv.Declined, match=message):
        fv.fuse_linear(chain(badly_scaled=scale, float_type=dtype))


def test_the_cost_model_picks_the_grouping():
    graph = ones(64, 64, 2, 64, 64)
    assert shapes(fv.fuse_linear(graph)) == [(64, 64)]
    assert shapes(fv.fuse_linear(graph, when="pays", batch=8)) == [(64, 2), (2, 64)]
    assert fv.cost(ones(4, 2, 4), batch=10) == (16, 320, 4 * (16 + 120), 2)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_a_constant_folded_to_infinity_or_zero_is_refuted(scale):
    before = fv.linear_chain([np.full((1, 1), scale, np.float32)] * 2)
    after = ones(1, 1).with_weights({"W1": np.full((1, 1), np.inf if scale > 1 else 0, np.float32)})
    verdict = judged(before, after)
    assert (verdict.verdict, verdict.reason) == ("refuted", "precision")


def test_rounding_is_excused_only_where_folding_had_to_round():
    for realistic, expected in ((True, ("proved", "constant-rounding")), (False, ("refuted", None))):
        before = chain(realistic=True) if realistic else chain()
        fused = fv.fuse_linear(before)
        bias = fused.weights["b_fused"]
        verdict = judged(before, fused.with_weights({"b_fused": np.nextafter(bias, np.float32(9))}))
        assert (verdict.verdict, verdict.modulo) == expected


@seeded(200)
@given(fv.strategies.linear_chains(without=["badly-scaled"]))
def test_fused_chains_are_equal_and_round_trip(graph):
    fused = fv.fuse_linear(graph)
    assert decided(graph, fused).verdict in ("proved", "tested")
    assert storage.loads(compiler("loops").write(fused).decode(), Program, "test") == fused
