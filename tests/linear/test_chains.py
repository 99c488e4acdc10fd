"""Chains behind other operators, and the heads of attention."""

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

import fusionverify as fv
from fusionverify.ir.graph import Node
from fusionverify.linear.checks import check_chains
from fusionverify.linear.facts import RANK_BOUND, Analysis, Fact
from fusionverify.strategies.hidden import hidden_chains
from fusionverify.strategies.space import space_of

SPACE = space_of(hidden_chains())
GROUPED = SPACE.build((("heads", 4), ("grouped-heads", True), ("joined-projections", True)))


def onnx_model(text, **shapes):
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    arrays = ((name, random.standard_normal(shape).astype("f")) for name, shape in shapes.items())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays)
    return model


@pytest.mark.parametrize("suffix", [".json", ".onnx", ".py"])
def test_each_grouped_head_has_its_two_chains(cli, suffix):
    fv.save(GROUPED, path := f"model{suffix}")
    done = cli("analyze", path, "--json")
    rows = [(c["kind"], c["widths"], c["bottleneck"], c["rank"]) for c in done.json["chains"] if c["rank"]]
    assert done.code == 0
    assert rows == [(kind, [11, 2, 11], 2, 2) for kind in ("query-key", "value-output") for _ in range(4)]


def test_a_chain_is_followed_through_a_scaled_gemm_and_ends_at_a_second_use():
    text = """<ir_version: 9, opset_import: ["": 18]>
        main (float[n, 3, 6] x) => (float[m, 5] y{more}) <int64[2] flat = {{-1, 2}}> {{
            h = MatMul(x, A)  r = Reshape(h, flat)  y = Gemm<alpha = 0.5, transB = 1>(r, B)
        }}"""
    (chain,) = fv.analyze(model := onnx_model(text.format(more=""), A=(6, 2), B=(5, 2))).chains
    a, b = (onnx.numpy_helper.to_array(each) for each in model.graph.initializer[-2:])
    assert np.allclose(chain.matrices[0] @ chain.matrices[1], a @ b.T)
    assert chain.widths == [6, 2, 5]
    with pytest.raises(fv.UsageError):
        fv.analyze(onnx_model(text.format(more=", float[m, 2] r"), A=(6, 2), B=(5, 2)))


@pytest.mark.parametrize("op", ["relu", "reshape"])
def test_no_chain_crosses_an_activation_or_a_reshape_that_mixes_rows(op):
    graph = SPACE.build((("no-attention", "reshape"),))
    first, flat, back, last = graph.nodes
    if op == "relu":
        nodes = (first, flat, Node("relu", (flat.output,), "r"), replace(back, inputs=("r",)), last)
    else:
        turned = Node("transpose", ("wide",), back.output, (("axes", (0, 2, 1)),))
        nodes = (first, flat, replace(back.with_attrs(shape=(2, 2, 3)), output="wide"), turned, last)
    with pytest.raises(fv.UsageError, match="cannot analyze"):
        fv.analyze(graph.with_nodes(nodes))


def test_the_checks_catch_a_false_bound_and_heads_that_are_paired_wrongly():
    right = fv.analyze(GROUPED)
    assert all(check.passed for check in check_chains(GROUPED, right))
    name = f"{right.chains[0].output}/{RANK_BOUND}"
    narrow = Analysis({**right, name: Fact(1, "guaranteed")}, chains=right.chains)
    crossed = Analysis(right.facts, chains=(*right.chains[:4], *right.chains[:3:-1]))
    failed = [{c.name for c in check_chains(GROUPED, each) if not c.passed} for each in (narrow, crossed)]
    assert failed == [{"guarantees", "observed-rank"}, {"reading"}]


def test_the_audit_draws_such_programs(cli):
    done = cli("audit", "--examples", "25", "--jobs", "1", "--json")
    assert done.code == 0
    assert done.json["targets"][1]["verdicts"] == {"tested": 25}
