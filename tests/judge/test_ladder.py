"""One maker of proofs, and rungs that agree with each other at every size."""

import ast
from contextlib import closing

import pytest
from helpers import INDEX, ROOT, sides

from benchmarks.soundness import rungs
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.sources import load
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Equal, Obligation, proved

FAMILIES = sorted({entry["family"] for entry in INDEX} - {"torch", "threads", "size", "open-sizes"})
# The benchmark of soundness takes the larger ones too.
MOST_WORK = 300


def makes_a_proof(node):
    """Any call that is handed the word, other than to compare it."""
    if not isinstance(node, ast.Call):
        return False
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    return any(isinstance(each, ast.Constant) and each.value == "proved" for each in given)


def test_one_function_alone_makes_a_proof():
    makers = [
        f"{path.stem}.{function.name}"
        for top in ("fusionverify", "strategies")
        for path in (ROOT / top).rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef) and any(map(makes_a_proof, ast.walk(function)))
    ]
    assert makers == ["verdict.proved"]


def test_a_proof_needs_every_obligation():
    equal = Equal("by inspection", frozenset())
    assert proved(equal, set(Obligation)).verdict == "proved"
    assert [proved(equal, set(Obligation) - {each}) for each in Obligation] == [None] * 7


def small_pairs(family):
    for entry in (each for each in INDEX if each["family"] == family):
        subjects = [load(path) for path in sides(family, entry["name"])]
        if (pair := rungs.concrete(*subjects)) and Pair(*pair, {}).work <= MOST_WORK:
            yield entry["name"], subjects[0].form, pair


@pytest.mark.parametrize("family", FAMILIES)
def test_no_rung_contradicts_another(family):
    found = {name: rungs.answers(*pair, seconds=2) for name, _, pair in small_pairs(family)}
    assert {name: each for name, each in found.items() if rungs.contradict(each)} == {}
    assert any(len(each) > 1 for each in found.values())


@pytest.mark.parametrize("family", ["judge", pytest.param("fresh", marks=pytest.mark.slow), "proofs"])
def test_a_tiled_pair_keeps_its_verdict(family):
    """Only ONNX, since building the others takes seconds. A huge mask can leave the large pair undecided."""
    with closing(NativeRunner()) as native:
        verdicts = {
            name: [rungs.judged(form, *each, native) for each in (pair, rungs.tiled(*pair))]
            for name, form, pair in small_pairs(family)
            if form == "onnx"
        }
    changed = [large.verdict for small, large in verdicts.values() if not rungs.keeps(small, large)]
    assert verdicts and changed in ([], ["unknown"])
