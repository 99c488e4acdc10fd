"""The labelled pairs on which our reading of ONNX or TVM can depart from theirs."""

import pytest
from helpers import pairs, sides

import fusionverify as fv


@pytest.mark.parametrize("entry", pairs("spec"))
def test_a_pair_gets_the_verdict_of_its_label(entry):
    verdict = fv.check(*sides("spec", entry["name"]))
    assert verdict.passed if entry["truth"] == "equivalent" else verdict.failed
