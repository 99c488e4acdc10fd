"""Every finding gets into every report, and no report gives away the user's folders."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, chain, reduction, run_script, seeded
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sample_reports import finding

import fusionverify as fv
from fusionverify.api.reporting import write_reports
from fusionverify.findings.finding import Evidence, StoredTensor
from fusionverify.findings.folders import NOT_DRAWN, read_finding
from fusionverify.findings.paths import without_paths
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.text import show_finding, show_verdict
from fusionverify.report import html, html_tensors
from fusionverify.strategies.examples import for_relax
from fusionverify.strategies.nearby import around

REPORTS = ("report.html", "junit.xml", "summary.md")
CRASHING = "def fuse(graph):\n    import numpy\n\n    numpy.load(__file__ + '.missing')\n"


def reported(findings, out):
    recorder = Recorder(out)
    for each in findings:
        recorder.target(each.target)
        recorder.keep(Evidence(each, None, None, None))
    write_reports(recorder.run(), out)
    return [(out / name).read_text() for name in REPORTS]


def test_a_chain_of_symbolic_width(cli):
    assert cli("report", ROOT / "tests/awkward/symbolic-width", "--out", "out").code == 0
    for name in REPORTS:
        text = Path("out", name).read_text()
        assert "matmul-chain.x:size-1" in text and NOT_DRAWN not in text


def test_every_kind_of_edit_is_drawn_in_every_report(tmp_path):
    examples = for_relax()
    homes = [around(chain(), "graph"), around(reduction(), "tir"), around(examples["matmul-chain"], "relax")]
    kinds = {edit.name.rpartition(":")[2]: (home, edit) for home in homes[::-1] for edit in home.edits}
    homes += [around(each, "relax") for each in list(examples.values())[::12]]

    def check(programs):
        found = [finding("one", f"case-{k}", program=p, before=str(p)) for k, p in enumerate(programs) if p]
        for text in reported(found, tmp_path):
            assert NOT_DRAWN not in text and all(each.id in text for each in found)
        return len(found)

    ends = [(home, edit.name, edit.variants[at]) for home, edit in kinds.values() for at in (0, -1)]
    sizes = [edit for edit in homes[2].edits if "size" in edit.name]
    ends += [(homes[2], edit.name, variant) for edit in sizes for variant in edit.variants]
    assert check(home.space.build(((name, variant),)) for home, name, variant in ends) > 40

    @seeded(15)
    @given(st.sampled_from(homes).flatmap(lambda home: home.space.recipes().map(home.space.build)))
    def several_edits(program):
        check([program])

    several_edits()


def test_a_finding_that_cannot_be_drawn_costs_only_its_own_details(tmp_path, monkeypatch):
    def grids(found):
        return 1 / 0 if found.cause == ("odd",) else []

    monkeypatch.setattr(html_tensors, "result_grids", grids)
    monkeypatch.setattr(html, "_templates", html._templates.__wrapped__)
    page, _, _ = reported([finding("one", "odd"), finding("one", "plain")], tmp_path)
    assert "one/odd" in page and "ZeroDivisionError" in page and page.count('class="diff"') == 1


def test_a_finding_whose_report_cannot_be_made_is_still_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("fusionverify.findings.folders.repro_of", lambda _: 1 / 0)
    reported([finding("one", "odd")], tmp_path)
    assert "ZeroDivisionError" in read_finding(tmp_path / "findings/one--odd").notes[-1]


def test_a_damaged_finding_does_not_cost_the_others(cli):
    reported([finding("one", "damaged"), finding("one", "plain")], Path("run"))
    Path("run/findings/one--damaged/finding.json").write_text("{")
    result = cli("report", "run", "--out", "out")
    assert result.code == 2 and "one--damaged/finding.json: not valid JSON" in result.err
    assert ElementTree.parse("out/junit.xml").getroot().attrib["failures"] == "2"


@pytest.mark.parametrize("folder", ["project/my passes", "elsewhere", "elsewhere/package"])
def test_no_report_holds_an_absolute_path(cli, tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project").mkdir(exist_ok=True)
    (source := tmp_path / folder / "passes.py").write_text(CRASHING)
    if folder.endswith("package"):
        source.with_name("__init__.py").touch()
    monkeypatch.chdir(tmp_path / "project")
    out = tmp_path / "out"
    assert cli("fuzz", f"{source}:fuse", "--form", "graph", "--examples", 1, "--out", out).code == 1
    (found,) = out.glob("findings/*")
    for path in (*map(out.joinpath, REPORTS), found / "report.md", found / "repro.py"):
        assert str(tmp_path) not in path.read_text() and sys.prefix not in path.read_text(), path.name
    assert run_script(found / "repro.py", cwd=tmp_path).returncode == 1
    if folder.startswith("project"):
        (found / "finding.json").unlink()
        assert run_script(found / "repro.py").returncode == 1


def test_names_that_look_like_paths_stay():
    text = "/encoder/layer.0/MatMul, a/b/c, x / y, https://example.org/issues/1.py"
    assert without_paths(text) == text
    assert without_paths('File "/home/some one/lib/site-packages/tvm/ir.py"') == 'File "tvm/ir.py"'


def test_a_line_break_in_a_name_forges_no_line(cli):
    name = "x\nother: proved"
    text = json.dumps(name)[1:-1]
    for side, activation in (("a", "none"), ("b", "relu")):
        fv.save(fv.linear_chain([[[1.0]], [[1.0]]], activations=activation), path := Path(f"{side}.json"))
        path.write_text(path.read_text().replace('"x"', f'"{text}"').replace('"y"', f'"y{text}"'))
    Path("a.json").rename(f"{name}.json")
    np.save("x.npy", np.ones((1, 1)))
    outputs = [
        cli("check", f"{name}.json", "b.json").out,
        cli("analyze", f"{name}.json", "--inputs", "x.npy").out,
        show_finding(replace(finding(name, name), witness=(StoredTensor(name, "int32", (), [1]),))),
        show_verdict(fv.Verdict("unknown", notes=(name,))),
    ]
    for output in outputs:
        assert text in output and not any(line.lstrip().startswith("other") for line in output.splitlines())
