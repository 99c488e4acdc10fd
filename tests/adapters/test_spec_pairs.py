"""The labelled pairs on which our reading of ONNX or TVM can depart from theirs."""

import json

import pytest
from helpers import PAIRS, sides

import fusionverify as fv

ENTRIES = json.loads((PAIRS / "spec" / "index.json").read_text())


@pytest.mark.parametrize("entry", ENTRIES, ids=[entry["name"] for entry in ENTRIES])
def test_a_pair_gets_the_verdict_of_its_label(entry):
    verdict = fv.check(*sides("spec", entry["name"]), strict_stability=True)
    assert verdict.passed if entry["truth"] == "equivalent" else verdict.failed
