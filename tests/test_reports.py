"""The bugs and the baseline in reports/."""

import re
import statistics
from urllib.parse import unquote

from helpers import ROOT, run_script, without_fusionverify

from fusionverify.findings.baseline import Baseline
from fusionverify.findings.folders import finding_folders, read_finding

REPORTS = ROOT / "reports"
FOLDERS = finding_folders(REPORTS / "findings")


def test_the_baseline_lists_the_stored_findings():
    known = Baseline(REPORTS / "baseline.toml").known
    assert all(known[finding.id].matches(finding) for finding in map(read_finding, FOLDERS))


def test_the_index_has_one_row_for_each_folder():
    linked = re.findall(r"\]\(findings/([^/]+)/report.md\)", (REPORTS / "README.md").read_text())
    assert sorted(map(unquote, linked)) == sorted(folder.name for folder in FOLDERS)


def test_the_repros_are_short():
    lines = sorted(len((folder / "repro.py").read_text().splitlines()) for folder in FOLDERS)
    assert statistics.median(lines) < 35 and lines[len(lines) * 9 // 10] <= 80


def test_the_bug_of_the_readme_reproduces(tmp_path):
    repro = REPORTS / "findings" / "onnx.onnxruntime--norm-exponent" / "repro.py"
    done = run_script(repro, env=without_fusionverify(tmp_path))
    assert done.returncode == 1 and "AssertionError" in done.stderr
