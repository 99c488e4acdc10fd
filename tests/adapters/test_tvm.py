from pathlib import Path

import numpy as np
import pytest
import tvm
from helpers import chain, decided, run_script, seeded, sides, without_fusionverify
from hypothesis import given

import fusionverify as fv
from fusionverify.adapters.registry import compiler

RELAX = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), "float32"), i: R.Tensor((2,), "int64")):
        y = BODY
        return y
"""
OPERATORS = [
    'R.einsum((x, x), "ij,kj->ik")',
    'R.einsum((x,), "ii->i")',
    'R.take(x, i, axis=1, mode="wrap")',
    "R.split(x, [1], axis=1)",
    "R.nn.softmax(x, axis=0)",
    "R.mean(x, axis=[1], keepdims=True)",
    "R.nn.gelu_tanh(x)",
    "R.nn.leakyrelu(x, 0.25)",
    "R.clip(x, -1.0, 2.0)",
    'R.astype(x, "float16")',
    "R.reshape(x, (9,))",
]


def relax(body):
    return tvm.script.from_source(RELAX.replace("BODY", body))


@pytest.mark.parametrize("body", OPERATORS)
def test_an_operator_means_what_tvm_lowers_it_to(body):
    verdict = fv.check(relax(body), tvm.relax.transform.LegalizeOps()(relax(body)))
    assert (verdict.verdict in ("proved", "tested"), verdict.backend_fault) == (True, None), verdict


def test_an_operator_without_a_row_is_legalised_and_the_verdict_says_so():
    verdict = fv.check(relax("R.flip(x, axis=0)"), relax("R.flip(x, axis=1)"))
    assert verdict.verdict == "refuted"
    assert "flip has no model of its own" in verdict.notes[0]


@seeded(150)
@given(fv.strategies.matrix_products() | fv.strategies.linear_chains(without=["past-a-tile"]))
def test_drawn_graphs_survive_the_trip_through_relax(graph):
    assert (
        decided(graph, compiler("tir").lift(compiler("tir").emit(graph)), patient=False).verdict == "proved"
    )


def test_the_rank_metadata_survives_in_a_module_and_its_file(tmp_path):
    module = compiler("tir").emit(chain(realistic=True))
    fused = fv.fuse_linear(module)
    assert fv.check(module, fused).modulo == "constant-rounding"
    fv.save(fused, tmp_path / "fused.py")
    for model in (fused, tmp_path / "fused.py"):
        assert fv.analyze(model)["structural_matrix_rank_upper_bound"].value == 2
    assert fv.analyze(sides("relax", "fuse_mlp")[0])["nonlinear"].value


def test_a_relax_finding_reproduces_on_tvm_alone(cli, tmp_path):
    result = cli(
        "fuzz",
        "tvm.ExpandMatmulOfSum",
        "--trait",
        "broadcast-addend",
        "--trait",
        "out-dtype",
        "--examples",
        8,
        "--json",
    )
    found = result.json["targets"][0]["findings"]
    assert [(each["id"].partition("/")[2], each["verdict"]) for each in found] == [
        ("broadcast-addend", "refuted"),
        ("broadcast-addend+fails-exception", "crashed"),
        ("out-dtype", "invalid"),
    ]
    for each in found:
        assert run_script(Path(each["path"], "repro.py"), env=without_fusionverify(tmp_path)).returncode == 1


def test_a_pass_is_a_target_as_it_is(cli, tmp_path):
    (tmp_path / "my.py").write_text("import tvm.relax\nexpand = tvm.relax.transform.ExpandMatmulOfSum()")
    assert (
        cli(
            "check", sides("relax", "expand_vector_addend")[0], "--target", "my.py:expand", "--form", "relax"
        ).code
        == 1
    )


def test_watching_covers_relax_passes():
    module = compiler("tir").read(sides("relax", "expand_vector_addend")[0], None)
    with fv.watch(out=None) as watch:
        tvm.relax.transform.LegalizeOps()(tvm.relax.transform.ExpandMatmulOfSum()(module))
    assert watch.verdicts == {"refuted": 1, "proved": 1}
    assert watch.findings[0].target == "tvm.ExpandMatmulOfSum"


def test_the_older_spelling_gets_a_message_that_says_what_to_rename(cli, tmp_path):
    text = (
        sides("epilogue", "bias")[0]
        .read_text()
        .replace("(s_tir=True)", "")
        .replace("sblock_alloc", "alloc")
        .replace("sblock", "block")
    )
    (tmp_path / "old.py").write_text(text)
    error = cli("check", "old.py", "old.py").err
    assert all(part in error for part in ("T.block to T.sblock", "T.sblock_alloc_buffer", "s_tir=True"))


def test_an_ordinary_file_with_several_functions(cli, tmp_path):
    before, after = (
        path.read_text().replace("def main", f"def {path.stem}") for path in sides("epilogue", "abs")
    )
    (tmp_path / "both.py").write_text(f"from tvm.script import tirx as T\n{before}\n{after}")
    assert cli("check", "both.py:before", "both.py:after").code == 1
    assert "choose one as both.py:NAME" in cli("check", "both.py", "both.py").err


def test_bfloat16_runs_natively():
    graph = chain(float_type="bfloat16")
    (output,) = compiler("tir").build(compiler("tir").emit(graph))(
        [np.zeros((2, 4), graph.weights["W1"].dtype)]
    )
    assert output[0].tolist() == fv.fuse_linear(graph).weights["b_fused"].tolist()


def test_a_kernel_may_get_an_open_size_beside_its_tensors():
    text, tool = RELAX.replace("(3, 3)", '(3, "n")'), compiler("relax")
    before, other = (
        tvm.script.from_source(text.replace("BODY", f"R.split(R.concat((x, {second}), axis=1), [1], axis=1)"))
        for second in ("x", "R.negative(x)")
    )
    right, wrong = map(tvm.relax.transform.LegalizeOps(), (before, other))
    afters = (right, tool.emit(tool.lift(right)), wrong)
    assert [fv.check(before, after).verdict for after in afters] == ["tested", "tested", "refuted"]


def test_a_result_that_tvm_cannot_print_is_still_a_finding(cli):
    Path("my.py").write_text(
        "import tvm\n\n\ndef retyped(mod):\n"
        "    return tvm.ir.load_json(tvm.ir.save_json(mod).replace('\"int32\"', '\"float32\"'))\n"
    )
    Path("shift.py").write_text(
        '@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((T.int64(2),), "int32")):\n'
        "    A[T.int64(0)] = T.shift_left(A[T.int64(1)], 2)\n"
    )
    assert cli("check", "shift.py", "--target", "my.py:retyped", "--form", "tir", "--out", "out").code == 1
    (after,) = Path("out/findings").glob("*/after.py")
    if "cannot print" in after.read_text():  # The printer of TVM 0.26 takes it.
        assert isinstance(compiler("tir").read(after, "module"), tvm.IRModule)
