"""The findings and the baseline in reports/."""

import msgspec
import pytest
from helpers import ROOT

from fusionverify.adapters.tvm import defects, rewrites
from fusionverify.findings.baseline import Baseline
from fusionverify.findings.folders import finding_folders, read_finding

FINDINGS = ROOT / "reports" / "findings"


def test_the_baseline_lists_the_stored_findings():
    stored = [read_finding(folder) for folder in finding_folders(FINDINGS)]
    known = Baseline(ROOT / "reports" / "baseline.toml").known
    assert known.keys() == {finding.id for finding in stored}
    assert all(known[finding.id].matches(finding) for finding in stored)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("tvm.ExpandMatmulOfSum--unlike-branches", "the outputs change"),
        ("tvm.cache_write--imperfect-split+after-reverse-compute-at", "outside the shape"),
    ],
)
def test_a_repro_shows_a_defect_that_declarations_and_plain_runs_hide(name, shown):
    finding = read_finding(FINDINGS / name)
    facts = {"verdict": finding.verdict, "reason": finding.reason, "element": None, "witness": []}
    before = defects.parse((FINDINGS / name / "before.py").read_text())
    steps = [msgspec.to_builtins(step) for step in getattr(finding.program, "steps", ())]
    rewrite = getattr(rewrites, finding.rewrite.rpartition(":")[2])
    assert shown in defects.examine(facts, before, lambda module: rewrite(module, *steps))
    assert defects.examine(facts, before, lambda module: module) is None
