import json
from pathlib import Path

import onnx
import pytest
from helpers import decided, run_script, seeded, without_fusionverify
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.findings.finding import Finding
from fusionverify.ir import storage


@seeded(150)
@given(fv.strategies.onnx_graphs())
def test_every_drawn_graph_is_legal_onnx_and_lifts_to_itself(graph):
    model = compiler("onnx").emit(graph)
    onnx.checker.check_model(model, full_check=True)
    assert not decided(graph, compiler("onnx").lift(model), patient=False).failed


@pytest.mark.parametrize(
    ("tool", "trait", "guilty"),
    [
        ("onnxruntime", "norm-swapped", "LayerNormFusionL1"),
        ("onnxslim", "twin-slots", "subexpression_elimination"),
        ("onnxscript", "disjoint-clips", "FuseSuccessiveClip"),
    ],
)
def test_a_finding_names_its_pass_and_reproduces(cli, tmp_path, tool, trait, guilty):
    result = cli("fuzz", f"onnx.{tool}", "--trait", trait, "--examples", 3, "--jobs", 1, "--json")
    (found,) = result.json["targets"][0]["findings"]
    folder = Path(found["path"])
    assert guilty in storage.read(folder / "finding.json", Finding).passes
    assert run_script(folder / "repro.py", env=without_fusionverify(tmp_path)).returncode == 1


def test_a_users_own_function_is_a_target(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def careless(model):\n"
        "    for node in model.graph.node:\n"
        "        node.op_type = {'Relu': 'Softplus'}.get(node.op_type, node.op_type)\n"
    )
    options = ("--strategy", "fusionverify.strategies:onnx_graphs", "--trait", "activation", "--examples", 3)
    result = cli("fuzz", "mine.py:careless", "--form", "onnx", *options, "--json")
    assert {found["verdict"] for found in result.json["targets"][0]["findings"]} == {"refuted"}


def test_without_the_extra_the_targets_say_how_to_get_it():
    hidden = "import sys; sys.modules['onnx'] = None; from fusionverify.cli import main; sys.exit(main())"
    listed, fuzzed = (run_script("-c", hidden, *args) for args in (("targets", "--json"), ("fuzz", "onnx.*")))
    summaries = [each["summary"] for each in json.loads(listed.stdout) if each["name"].startswith("onnx.")]
    assert len(summaries) == 7 and all("unavailable: needs onnx" in each for each in summaries)
    assert fuzzed.returncode == 2 and "[onnx]" in fuzzed.stderr
