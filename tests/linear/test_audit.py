import shlex
from pathlib import Path

import pytest
from helpers import chain, run_script

import fusionverify as fv

BUGS = """
import numpy as np
from msgspec.structs import replace
import fusionverify as fv

BOUND = "structural_matrix_rank_upper_bound"

def with_bound(rule):
    def analyzer(graph):
        facts = fv.analyze(graph)
        widths = [n for node in graph.nodes if node.op == "linear" for n in graph.weights[node.inputs[1]].shape]
        return {BOUND: (rule(facts, widths), "guaranteed")} if facts["affine"] and "matrix_rank" in facts else {}
    return analyzer

max_for_min = with_bound(lambda facts, widths: max(widths))
one_too_small = with_bound(lambda facts, widths: facts[BOUND].value - 1)
blind_to_residuals = with_bound(lambda facts, widths: min(facts[BOUND].value, *widths))
promotes = with_bound(lambda facts, widths: facts["matrix_rank"].value)

def false_step(graph):
    facts = fv.analyze(graph)
    return fv.Analysis(facts.facts, tuple(step._replace(bound=facts[BOUND].value) for step in facts.derivation))

def forgets(graph):
    fused = fv.fuse_linear(graph)
    return fused.with_nodes(replace(node, origin=None) for node in fused.nodes)

def adds_biases(graph):
    w, fused = graph.weights, fv.fuse_linear(graph)
    fits = {"b1", "b2"} <= w.keys() and "b_fused" in fused.weights and w["b1"].shape == w["b2"].shape
    return fused.with_weights({"b_fused": w["b1"] + w["b2"]}) if fits else fused

def swaps(graph):
    w = graph.weights
    return fv.fuse_linear(graph).with_weights({"W_fused": w["W2"] @ w["W1"]})

def crosses_relu(graph):
    return fv.fuse_linear(graph.with_nodes(replace(n, op="linear", inputs=(n.inputs[0], "I")) if n.op == "relu" else n
        for n in graph.nodes).with_weights({"I": np.eye(2, dtype=np.float32)}))
"""
CAUGHT = [
    (["--fusion", "bugs.py:forgets"], "", "preservation", [(2, 1), (1, 2)]),
    (["bugs.py:max_for_min"], "", "tightness", [(1, 2)]),
    (["bugs.py:one_too_small"], "", "guarantees", [(1, 1)]),
    (["bugs.py:blind_to_residuals", "--trait", "residual"], "residual", "guarantees", [(2, 1), (1, 2)]),
    (["bugs.py:promotes", "--trait", "rank-deficient"], "rank-deficient", "guarantees", [(1, 1)]),
    (["bugs.py:false_step"], "", "z3-derivation", [(1, 1)]),
]


@pytest.fixture(autouse=True)
def bugs(tmp_path):
    (tmp_path / "bugs.py").write_text(BUGS)


def by_cause(result):
    return {"+".join(found["cause"]): found for found in result.json["targets"][0]["findings"]}


@pytest.mark.parametrize(
    ("arguments", "cause", "check", "matrices"), CAUGHT, ids=[str(case[0]) for case in CAUGHT]
)
def test_a_false_or_lost_guarantee_is_shrunk(cli, arguments, cause, check, matrices):
    folder = Path(by_cause(cli("audit", *arguments, "--examples", 4, "--json"))[cause]["path"])
    assert [w.shape for w in fv.load(folder / "before.json").weights.values() if w.ndim == 2] == matrices
    suggested = shlex.split(cli("replay", folder).err.partition("run: fusionverify ")[2])
    assert cli(*suggested, "--json").json["reason"] == check


def test_the_repro_of_an_audit_fails(cli):
    found = by_cause(cli("audit", "--fusion", "bugs.py:forgets", "--examples", 1, "--json"))[""]
    assert run_script(Path(found["path"], "repro.py")).returncode == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("adds_biases", "square"), ("swaps", ""), ("crosses_relu", "activation")]
)
def test_fuzz_catches_a_wrong_composition(cli, name, cause):
    result = cli("fuzz", f"bugs.py:{name}", "--form", "graph", "--examples", 45, "--json")
    assert by_cause(result)[cause]["verdict"] in ("refuted", "invalid")


@pytest.mark.parametrize(("command", "count"), [(["audit"], 80), (["fuzz", "reference.fuse_linear"], 200)])
def test_our_own_analyzer_and_fusion_pass(cli, command, count):
    result = cli(*command, "--examples", count, "--json")
    assert (result.code, result.json["targets"][0]["undecided"]) == (0, {})


def test_the_bound_is_the_narrowest_cut_across_all_paths():
    bounds = [
        fv.analyze(chain(**traits))["structural_matrix_rank_upper_bound"]
        for traits in ({}, {"parallel": "low-rank"}, {"residual": "whole"})
    ]
    assert [bound.value for bound in bounds] == [2, 3, 4]
    assert bounds[0].source == "layer 1 narrows to 2"


def test_an_observation_never_becomes_a_guarantee():
    facts = fv.analyze(chain(square=True, rank_deficient="zero", zero_bias=True))
    assert (facts["matrix_rank"][:2], facts["many_to_one"][:2]) == ((0, "observed"), (None, "possible"))
    assert facts["algebraic_kind"].value == "affine"
