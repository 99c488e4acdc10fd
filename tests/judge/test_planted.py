import sys
from dataclasses import replace

import pytest
from helpers import ROOT, chain, decided, reduction

sys.path.insert(0, str(ROOT))

from benchmarks.allclose import alarms
from benchmarks.cases import default_space, in_order, rewritten
from benchmarks.planted import BUGS
from benchmarks.scores import score_bug
from fusionverify.strategies.space import from_traits

# These need two traits at once, which takes up to thousands of cases. The benchmark searches among all traits.
NARROWED = {
    "epilogue.without-bias-is-not-the-output": ["in-place", "reduction-outermost"],
    "epilogue.without-plain-loops": ["tiled", "predicated"],
    "linear.without-flush-check": ["zero-bias", "badly-scaled"],
}


def test_there_are_forty_bugs_across_both_fusions():
    assert len(BUGS) >= 40
    assert {target.form for target in BUGS.values()} == {"loops", "graph"}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    space = default_space(BUGS[name])
    target = replace(BUGS[name], strategy=from_traits(space.builder, space.known, only=NARROWED.get(name)))
    cases = map(space.build, in_order(target, 0, 300))
    pairs = ((before, rewritten(target, before)) for before in cases)
    assert any(decided(before, after, patient=False).failed for before, after in pairs if after is not None)


def test_the_benchmark_counts_the_cases_up_to_the_first_finding():
    target = BUGS["linear.across-an-activation"]
    score = score_bug(target, 0)
    assert [finding.cause for finding in score.findings.values()] == [("activation",)]
    assert list(in_order(target, 0, score.cases))[-1] == (("activation", "relu"),)


@pytest.mark.parametrize(
    ("name", "before", "caught"),
    [
        ("epilogue.bias-dropped", reduction(), True),
        ("epilogue.one-step-too-many", reduction(), True),
        ("epilogue.error-of-1e-7-per-step", reduction(), False),
        ("linear.second-bias-dropped", chain(), True),
        ("linear.bias-off-by-1e-7", chain(zero_bias=True), False),
    ],
)
def test_allclose_catches_only_gross_errors(name, before, caught):
    assert alarms(before, rewritten(BUGS[name], before), 0) == [caught] * 3
