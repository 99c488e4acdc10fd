"""The search from examples: valid edits, their causes, cutting, reducing and varying."""

import subprocess
import sys

import hypothesis
import numpy as np
import onnx
import pytest
from helpers import PLAIN, seeded, sides
from onnx_helpers import model, normal, saved

import fusionverify as fv
from benchmarks.guards import PASSES
from benchmarks.guards.__main__ import search
from fusionverify.adapters.onnx.running import in_onnxruntime
from fusionverify.campaign.sweeps import trait_pairs
from fusionverify.findings.blame import accomplices
from fusionverify.strategies.nearby import around, example_of
from fusionverify.strategies.space import space_of

CONV = "(float[1, 3, 4, 4] x) => (float[1, 5, 2, 2] y)"
# It forgets that the constant may be another than 1.
DROP = """
def drop(model):
    for node in model.graph.node:
        if node.op_type == "Mul" and node.input[1] in {each.name for each in model.graph.initializer}:
            node.op_type = "Identity"
            del node.input[1]
"""


def conv():
    return model(CONV, "t = Conv(x, w)  y = Mul(t, k)", w=normal(5, 3, 3, 3), k=normal(5, 1, 1))


def times_one():
    return model("(float[2, 3] x) => (float[2, 3] y)", "t = Mul(x, k)  y = Relu(t)", k=np.float32(1))


def edited(example, **edits):
    one = example_of(example)
    return around(one.program, one.form).space.build(tuple(edits.items()))


@seeded(40)
@hypothesis.given(fv.strategies.near(conv()))
def test_every_case_is_valid(drawn):
    onnx.checker.check_model(drawn, full_check=True)
    assert in_onnxruntime(drawn) is not None


def test_what_depends_on_an_edit_is_repaired():
    graph = edited(conv(), **{"Conv:group": "2"})
    assert graph.inputs[0].shape[1] == 2 * graph.weights["w"].shape[1]
    assert graph.weights["k"].shape[0] == graph.weights["w"].shape[0] == 10


def test_an_operator_without_a_model_is_edited_by_the_compilers_schema():
    graph = edited(model(CONV.replace("5, 2, 2", "3, 4, 4"), "y = LRN<size = 3>(x)"), **{"LRN:bias": "2.0"})
    assert dict(graph.nodes[0].attrs) == {"size": 3, "bias": 2.0}


def test_an_operand_of_a_later_opset_is_added():
    example = onnx.load(sides("operators", "slim_pad_conv")[0])
    graph = edited(example, **{"Pad[3]:added": "[0, 1, 3, 2], in opset 18"})
    assert graph.opset == 18 and graph.weights[graph.nodes[0].inputs[3]].tolist() == [0, 1, 3, 2]


@pytest.mark.parametrize(("reach", "factors"), [("here alone", [4, 2, 4]), ("from here on", [4, 2, 2])])
def test_a_shared_constant_changes_for_some_of_its_users(reach, factors):
    body = "t = Mul(x, k)  u = Add(t, k)  y = Div(u, k)"
    example = model("(float[2] x) => (float[2] y)", body, k=np.float32(4))
    graph = edited(example, **{"add[1]:own-value": f"halved, {reach}"})
    assert [graph.weights[node.inputs[1]] for node in graph.nodes] == factors


def test_pairs_of_traits_within_a_category_are_swept_first():
    traits = space_of(fv.strategies.onnx_graphs()).traits
    category = {trait.name: trait.category for trait in traits}
    differ = [category[a] != category[b] for (a, _), (b, _) in trait_pairs(traits, [])[:1000]]
    assert differ == sorted(differ) and not differ[100]


def test_the_axes_of_an_operand_move_with_its_layout():
    example = sides("operators", "bnfold_nchw")[0]
    graph = edited(example, **{"conv2d:data_layout": "NHWC, and so out_layout"})
    assert graph.inputs[0].shape == (1, 3, 3, 2)


def test_an_example_stays_as_it_was_written():
    body = "k = Constant<value = float {2}>()  t = Mul(x, k)  y = Softmax<axis = -1>(t)"
    example = onnx.shape_inference.infer_shapes(model("(float[2, 3] x) => (float[2, 3] y)", body))
    written = fv.adapters.registry.compiler("onnx").emit(edited(example, **{"x:size-0": "1"}))
    assert [node.op_type for node in written.graph.node] == ["Constant", "Mul", "Softmax"]
    assert written.graph.node[2].attribute and written.graph.value_info


@pytest.mark.parametrize("name", ["onnx.relu_clip", "onnx.neutral_constant", "relax.parallel_matmuls"])
def test_a_removed_guard_is_found(name):
    assert search(name, frozenset(PASSES[name].guards[:1]), 120)[0].findings


def test_a_cause_reads_as_the_edit_and_ignores_the_seed(cli, tmp_path):
    (tmp_path / "mine.py").write_text(DROP)
    saved(times_one(), "one.onnx")
    runs = [
        cli(
            "fuzz",
            "mine.py:drop",
            "--from",
            "one.onnx",
            "--examples",
            70,
            "--seed",
            s,
            "--jobs",
            1,
            "--verbose",
        )
        for s in (1, 2)
    ]
    ids = [[line.strip() for line in run.out.splitlines() if line.startswith("  new:")] for run in runs]
    assert ids[0] == ids[1] and "new: mine.py:drop/mul[1]:value" in ids[0]
    assert "cause:  mul[1]: value = 2" in runs[0].out


def test_an_example_on_which_nothing_fires_ends_the_run_at_once(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def nothing(model):\n    return model\n")
    result = cli(
        "fuzz",
        "mine.py:nothing",
        "--from",
        saved(conv(), "a.onnx"),
        saved(times_one(), "b.onnx"),
        "--time",
        "1h",
    )
    assert result.code == 3 and "does not fire on the example a" in result.out and "example b" in result.out


def test_a_large_example_is_cut_down(cli, tmp_path):
    (tmp_path / "mine.py").write_text(DROP)
    layers = "  ".join(f"v{k + 1} = Tanh(v{k})" for k in range(40))
    saved(
        model(
            "(float[64, 256] x) => (float[64, 256] y)",
            f"v0 = Sin(x)  {layers}  t = Mul(v40, k)  y = Cos(t)",
            k=np.float32(1),
        ),
        "big.onnx",
    )
    assert (
        cli("fuzz", "mine.py:drop", "--from", "big.onnx", "--examples", 40, "--jobs", 1, "--out", "out").code
        == 1
    )
    for folder in (tmp_path / "out" / "findings").iterdir():
        graph = fv.load(folder / "before.onnx")
        assert len(graph.nodes) <= 4 and np.prod(graph.inputs[0].shape) < 100


def test_a_failure_in_a_large_model_is_reduced_and_blamed(cli, tmp_path):
    pair = onnx.load(sides("operators", "slim_conv_mul_width")[0])
    for k in range(30):
        pair.graph.node.append(onnx.helper.make_node("Tanh", [pair.graph.output[0].name], [f"v{k}"]))
        pair.graph.output[0].name = f"v{k}"
    result = cli("check", saved(pair, "big.onnx"), "--target", "onnx.onnxslim", "--out", "out")
    (folder,) = (tmp_path / "out" / "findings").iterdir()
    assert (
        result.code == 1 and "FusionConvMul" in result.out and len(fv.load(folder / "before.onnx").nodes) == 2
    )


def test_two_passes_that_fail_only_together_are_both_named():
    assert accomplices("abcd", ("d",), lambda off: "b" in off or "d" in off) == ("b",)


def test_a_generator_is_edited_too(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import fusionverify as fv\n"
        "def fuse(program):\n"
        "    assert program.params[0].shape[0] > 1\n"
        "    return fv.fuse_reduction_epilogue(program)\n"
    )
    run = cli("fuzz", "mine.py:fuse", "--form", "loops", "--trait", "i:extent", "--examples", 10, "--jobs", 1)
    assert "cause:  i: extent = 1" in run.out


def test_a_known_cause_hides_no_other_fault(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import fusionverify as fv\n"
        "space = fv.strategies.linear_chains(only=['float-type', 'depth'])\n"
        "def fuse(graph):\n"
        "    if graph.inputs[0].dtype != 'float32':\n"
        "        raise KeyError('deep') if len(graph.nodes) > 2 else ValueError('type')\n"
        "    return fv.fuse_linear(graph)\n"
    )
    run = cli(
        "fuzz",
        "mine.py:fuse",
        "--form",
        "graph",
        "--strategy",
        "mine.py:space",
        "--examples",
        40,
        "--jobs",
        1,
        "--json",
    )
    assert sorted(len(each["cause"]) for each in run.json["targets"][0]["findings"]) == [1, 2]


def test_a_strategy_may_give_the_compilers_own_objects(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        DROP + "import numpy, onnx\nfrom hypothesis import strategies as st\n"
        "def scaled(k):\n"
        "    made = onnx.load('one.onnx')\n"
        "    made.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(numpy.float32(k), 'k'))\n"
        "    return made\n"
        "models = st.integers(1, 9).map(scaled)\n"
    )
    saved(times_one(), "one.onnx")
    run = cli(
        "fuzz", "mine.py:drop", "--form", "onnx", "--strategy", "mine.py:models", "--examples", 9, "--jobs", 1
    )
    assert (
        run.code == 1
        and "k =  {2}" in next(tmp_path.glob("reports/latest/findings/*/finding.json")).read_text()
    )


def test_a_test_suite_is_a_set_of_examples(tmp_path):
    saved(times_one(), tmp_path / "one.onnx")
    (tmp_path / "test_rule.py").write_text(
        "import onnx\nfrom onnxscript import ir, rewriter\n"
        "def test_rule():\n"
        "    rule = rewriter.RewriteRule(lambda op, x, k: op.Mul(x, k), lambda op, x, k: op.Identity(x), name='drop')\n"
        "    assert rule.apply_to_model(ir.from_proto(onnx.load('one.onnx'))) == 1\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", PLAIN, "--fusionverify-watch", "--fusionverify-vary=60"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "watched 1 steps: 1 proved" in done.stdout
    assert "refuted: onnxscript.drop in test_rule.py::test_rule step 1/mul[1]:value" in done.stdout


def test_a_result_without_a_model_is_run_and_counts_as_tested(cli, tmp_path):
    (tmp_path / "mine.py").write_text(DROP)
    saved(
        model("(float[2] x) => (float[2] y)", "s = Sinh(x)  t = Mul(s, k)  y = Asinh(t)", k=np.float32(1)),
        "one.onnx",
    )
    run = cli("fuzz", "mine.py:drop", "--from", "one.onnx", "--examples", 1, "--json")
    assert run.json["targets"][0]["verdicts"] == {"tested": 1}
