"""`analyze` and `fuse` on ONNX models, and files that cannot be read."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_helpers import model, normal, saved

import fusionverify as fv


def mixed():
    """A chain that pays, an operator without a model, and a chain that does not pay."""
    made = model(
        "(float[n, 8] x) => (float[n, 8] y)",
        """a = Gemm<transB = 1>(x, A, p)  b = MatMul(a, B)  c = Add(b, q)  d = Softsign(c)
        e = MatMul(d, C)  y = MatMul(e, D)""",
        A=normal(16, 8), p=normal(16), B=normal(16, 8, seed=1), q=normal(8), C=normal(8, 2), D=normal(2, 8),
    )  # fmt: skip
    onnx.helper.set_model_props(made, {"author": "Zoë"})
    return made


def test_analyze_lists_the_chains_among_other_operators(cli):
    result = cli("analyze", saved(mixed(), "m.onnx"), "--json")
    found = [(c["widths"], c["bottleneck"], c["pays"], c["flops_saved"]) for c in result.json["chains"]]
    assert (result.code, found) == (0, [([8, 16, 8], 8, True, 400), ([8, 2, 8], 2, False, 0)])
    assert result.json["facts"]["y/many_to_one"]["value"] is True
    assert result.json["checks"] and all(check["passed"] for check in result.json["checks"])
    assert "64 → 128 flops (+100%): does not pay" in cli("analyze", "m.onnx", "--out", "html").out


def test_a_model_gets_one_table(cli):
    lines = cli("analyze", saved(mixed(), "m.onnx")).out.splitlines()
    assert lines[0].startswith("2 chains; 1 of them has rank 2 at most; ") and len(lines) <= 6
    assert "as a whole" not in "".join(lines) and "as a whole" in cli("analyze", "m.onnx", "--verbose").out


def test_a_model_that_is_one_chain_has_facts_as_a_whole(cli):
    fv.save(fv.linear_chain([normal(4, 2), normal(2, 4)], [normal(2), normal(4)]), "m.onnx")
    assert cli("fuse", "m.onnx", "-o", "out.onnx").code == 0
    facts = cli("analyze", "out.onnx", "--json").json["facts"]
    assert facts["structural_matrix_rank_upper_bound"] == {**facts["narrowest_cut"], "value": 2}
    assert [tuple(each.dims) for each in onnx.load("out.onnx").graph.initializer] == [(4, 4), (4,)]


@pytest.mark.parametrize(("options", "products"), [((), 3), (("--when", "always"), 2)])
def test_fuse_changes_only_the_chains(cli, options, products):
    result = cli("fuse", saved(mixed(), "m.onnx"), "-o", "out.onnx", "--json", *options)
    assert (result.code, result.json["verdict"]) == (0, "tested")
    fused = onnx.load("out.onnx")
    onnx.checker.check_model(fused, full_check=True)
    assert sum(node.op_type in ("MatMul", "Gemm") for node in fused.graph.node) == products
    assert "node_d" in [node.name for node in fused.graph.node] and fused.metadata_props[0].value == "Zoë"
    old, new = (
        onnxruntime.InferenceSession(p).run(None, {"x": normal(5, 8)}) for p in ("m.onnx", "out.onnx")
    )
    np.testing.assert_allclose(old, new, atol=1e-3)
    assert cli("analyze", "out.onnx", "--json").json["chains"][-1]["bottleneck"] == 2


def test_with_nothing_to_fuse_the_model_is_copied(cli):
    made = model("(float[2, 4] x) => (float[2, 4] y)", "a = MatMul(x, A)  y = Softsign(a)", A=normal(4, 4))
    result = cli("fuse", saved(made, "m.onnx"), "-o", "out.onnx")
    assert result.code == 0 and "declined" in result.out and onnx.load("out.onnx") == made


def external(folder):
    folder.mkdir()
    onnx.save(mixed(), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


def test_external_data_is_read_from_beside_the_model(cli, tmp_path):
    assert cli("check", external(tmp_path / "a b"), saved(mixed(), "whole.onnx")).code == 0


def outside(path):
    made = onnx.load(path, load_external_data=False)
    made.graph.initializer[0].external_data[0].value = "../m.data"
    (path.parent.parent / "m.data").write_bytes(path.with_suffix(".data").read_bytes())
    path.write_bytes(made.SerializeToString())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:150]), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "not an ONNX model"),
        (lambda path: path.write_bytes(b""), "not an ONNX model"),
        (lambda path: path.with_suffix(".data").unlink(), "is missing: no file 'm.data'"),
        (lambda path: path.with_suffix(".data").write_bytes(b"short"), "damaged"),
        (outside, "outside the model's folder"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(cli, tmp_path, damage, message):
    damage(path := external(tmp_path / "model"))
    for command in (("check", path, path), ("analyze", path), ("fuse", path, "-o", "out.onnx")):
        result = cli(*command)
        assert result.code == 2 and message in result.err and "m.onnx" in result.err
    assert not (tmp_path / "out.onnx").exists()
