import pytest
from helpers import pairs, sides

import fusionverify as fv


@pytest.mark.parametrize("entry", [*pairs("epilogue"), *pairs("relax")])
def test_tvm_pairs(entry):
    verdict = fv.check(*sides(entry["family"], entry["name"]))
    assert verdict.verdict in (("proved",) if entry["truth"] == "equivalent" else ("refuted", "invalid"))
    assert verdict.verdict != "refuted" or (verdict.replayed and verdict.witness)


@pytest.mark.parametrize("entry", pairs("onnx"))
def test_onnx_pairs(entry):
    before, after = sides("onnx", entry["name"])
    verdict = fv.check(before, after)
    assert verdict.verdict in (("proved",) if entry["truth"] == "equivalent" else ("refuted", "invalid"))
    assert verdict.verdict != "refuted" or (verdict.replayed and verdict.witness)


def test_a_witness_is_small_and_explained():
    verdict = fv.check(*sides("epilogue", "two_biases"))
    assert {name: values.sum() for name, values in verdict.witness.items() if values.any()} == {"X": 1}
    assert (verdict.difference.before, verdict.difference.after, verdict.difference.bound) == (1, 5, 0)
    assert verdict.difference.formulas == ("C[0, 0] + X[0, 0] + Σ…", "C[0, 0] + 5·X[0, 0] + Σ…")


def test_a_verdict_is_true_only_if_it_passes():
    assert fv.check(*sides("epilogue", "bias")) and not fv.check(*sides("epilogue", "subtract_bias"))
    assert not any(map(fv.Verdict, ("declined", "invalid", "crashed", "unknown"))) and fv.Verdict("tested")


def test_assert_equivalent_explains_itself():
    assert fv.assert_equivalent(*sides("epilogue", "bias")).verdict == "proved"
    with pytest.raises(AssertionError, match=r"D\[0, 0\] is -1 before and -5 after"):
        fv.assert_equivalent(*sides("epilogue", "subtract_bias"))
