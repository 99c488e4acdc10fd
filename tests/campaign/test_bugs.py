"""From findings to bugs, with the guard that each lacks."""

from functools import partial

import pytest
from helpers import ROOT, sides, varying
from msgspec.structs import replace

import fusionverify as fv
from benchmarks.guards.grouping import Removals
from fusionverify.adapters.registry import dialect
from fusionverify.findings.baseline import entries_for
from fusionverify.findings.bugs import grouped
from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.guard import Guard
from fusionverify.findings.guards.inference import facts_of
from fusionverify.findings.guards.migration import is_meant
from fusionverify.findings.titles import heading
from fusionverify.ir.graph import Graph, Input, Node

TVM = ("fuzz", "tvm.fuse_reduction_epilogue", "--jobs", "1", "--seed", "1")


def test_the_title_names_the_guard_and_where_the_rewrite_is_right(cli):
    done = cli("fuzz", "onnx.onnxruntime", *varying("norm-exponent"), "--examples", "4", "--json")
    assert [(bug["title"], bug["evidence"]) for bug in done.json["bugs"]] == [
        (
            "LayerNormFusionL1 gives wrong values when `exponent` of Pow is not 2",
            "proved for 2, wrong for 0, 1 and 4",
        )
    ]


def test_a_guard_that_does_not_separate_stays_out_of_the_title():
    guard = Guard("attribute", "AveragePool", "pads", ("[0, 0]",), ("[1, 1]",))
    found = Finding(id="t/a", target="t", verdict="refuted", form="onnx", passes=("fold",), removes=("Pad",))
    assert heading(replace(found, guards=(guard,)))[0] == "fold removes Pad, and gives wrong values"
    assert "`pads` of AveragePool" in heading(replace(found, guards=(replace(guard, separates=True),)))[0]
    assert len(heading(replace(found, passes=("fold" * 40,)))[0]) == 100


@pytest.mark.parametrize(
    ("form", "op", "attrs", "words"),
    [
        ("onnx", "transpose", {"axes": (1, 0)}, ("Transpose", "perm")),
        ("onnx", "reduce_add", {"axes": (1,)}, ("ReduceSum", "axes")),
        ("relax", "transpose", {"axes": (1, 0)}, ("R.permute_dims", "axes")),
        ("relax", "reduce_add", {"axes": (1,)}, ("R.sum", "axis")),
    ],
)
def test_facts_are_in_the_compilers_own_names(form, op, attrs, words):
    graph = Graph((Input("x", (2, 3), "float32"),), (), (Node(op, ("x",), "y").with_attrs(**attrs),), ("y",))
    assert words in {fact[:2] for fact in facts_of(graph, dialect(form))}


def test_one_mechanism_is_one_bug_and_the_harmless_come_last(cli):
    chosen = varying("relu", "broadcast-result", "second-addend", "constant-addend", "product-reducer")
    done = cli(*TVM, *chosen, "--examples", "14", "--out", "run")
    bugs = cli("report", "run", "--out", "index", "--bugs", "--json").json["bugs"]
    causes = [(bug["harm"], sorted(each.split("/")[1] for each in bug["findings"])) for bug in bugs]
    assert causes == [
        ("wrong values", ["constant-addend", "relu", "second-addend"]),
        ("wrong values", ["product-reducer"]),
        ("documented", ["broadcast-result"]),
    ]
    assert done.out.startswith(f"wrong values: {bugs[0]['title']}\n") and "about 3 bugs" in done.out


def test_a_new_finding_of_a_known_bug_fails_unless_the_whole_bug_is_accepted(cli):
    cli(*TVM, *varying("second-addend"), "--examples", "2", "--out", "first")
    cli("accept", "first", "--baseline", "known.toml")
    night = partial(
        cli, *TVM, *varying("second-addend", "constant-addend"), "--examples", "6", "--baseline", "known.toml"
    )
    assert (done := night()).code == 1 and "probably of this known bug" in done.out
    cli("accept", "first", "--baseline", "known.toml", "--bugs")
    assert night().code == 0
    assert night(*varying("product-reducer"), "--examples", "9").code == 1


def test_each_removed_guard_is_one_bug():
    bugs = grouped(Removals("onnx.merge_casts").findings(["lossless", "single_consumer"]))
    assert sorted(bug.checks[0].property for bug in bugs) == ["attribute", "other-use"]


def test_a_guard_that_compares_two_nodes_is_one_bug():
    (bug,) = grouped(Removals("onnx.cancel_requantize").findings(["same_scale"]))
    assert bug.guard == "`x_scale` of DequantizeLinear and `y_scale` of QuantizeLinear differ"


def test_wrong_values_rank_by_whom_they_reach():
    def wrong(name, guard, **fields):
        guards = (replace(guard, separates=True),)
        return Finding(id=f"{name}/a", target=name, verdict="refuted", form="onnx", guards=guards, **fields)

    usual, odd = (
        Guard("attribute", "Gemm", "alpha", ("1",), ("2",)),
        Guard("default", "Mul", "B", ("no",), ("yes",)),
    )
    bugs = grouped([wrong("a", odd), wrong("b", usual, is_opt_in=True), wrong("c", usual)])
    assert [(bug.target, bug.reach) for bug in bugs] == [("c", ""), ("b", "opt-in"), ("a", "contrived")]


def test_an_accepted_crash_does_not_excuse_wrong_values():
    guard = Guard("rank", "MatMul", "B", ("2",), ("1",))
    found = Finding(
        id="t/a", target="t", verdict="crashed", detail="raised KeyError", form="onnx", guards=(guard,)
    )
    (entry,) = entries_for(*grouped([found]), [found], "", "")
    assert entry.excuses(replace(found, detail="raised TypeError"))
    assert not entry.excuses(replace(found, verdict="refuted"))
    assert not entry.excuses(replace(found, detail="", guards=(replace(guard, wrong=("2",)),)))


@pytest.mark.parametrize(
    ("words", "guard"),
    [
        ("alpha", Guard("attribute", "add", "alpha")),
        ("axes", Guard("attribute", "Transpose", "perm")),
        ("the operator", Guard("operator", "Relu")),
        ("the value of the exponent", Guard("value", "Pow", "exponent")),
        ("the shape of the second operand of Matmul", Guard("rank", "R.matmul", "x2")),
        ("the list of operands of Max", Guard("order", "Max")),
        ("the scale is an input", Guard("source", "QuantizeLinear", "y_scale")),
        ("another use of a result", Guard("returned", "Add")),
        ("the epilogue is more than the result plus one tensor", Guard("computes", "epilogue")),
    ],
)
def test_a_guard_in_words_still_names_the_same(words, guard):
    assert is_meant(words, guard)
    assert not is_meant(words, Guard("attribute", "Conv", "strides"))


def test_a_finding_whose_repro_shows_nothing_is_no_finding(cli, monkeypatch):
    arguments = (
        "fuzz",
        "onnx.onnxslim",
        *varying("shape-reshape"),
        "--examples",
        "2",
        "--jobs",
        "1",
        "--json",
    )
    assert cli(*arguments).json["bugs"]
    monkeypatch.setattr("fusionverify.findings.repros.run_here", lambda script: False)
    (target,) = cli(*arguments).json["targets"]
    assert not target["findings"] and "its repro does not show it" in "".join(target["undecided"])


def test_a_primitive_gets_its_steps_from_an_example(cli):
    example = sides("epilogue", "bias")[0]
    done = cli(
        "fuzz", "tvm.reverse_compute_at", "--from", example, "--examples", "6", "--jobs", "1", "--json"
    )
    assert done.json["targets"][0]["verdicts"].keys() <= {"proved", "declined"} and done.code == 0
    refused = cli("check", example, "--target", "tvm.reverse_compute_at")
    assert refused.code == 2 and "cannot be called" in refused.err


def test_crashes_go_by_their_pass_and_error():
    def crash(name, passes, detail):
        return Finding(
            id=f"t/{name}", target="t", verdict="crashed", detail=detail, passes=passes, form="onnx"
        )

    found = [
        crash("a", ("Fuse",), "the rewrite raised IndexError: index 3 is out of 'w'"),
        crash("b", ("Fuse",), "the rewrite raised IndexError: index 12 is out of 'bias'"),
        crash("c", ("Fuse",), "the rewrite raised TypeError: no tensor"),
        crash("d", ("Fold",), "the rewrite raised TypeError: no tensor"),
    ]
    assert [bug.findings for bug in grouped(found)] == [("t/a", "t/b"), ("t/c",), ("t/d",)]


def test_findings_of_the_first_release_are_listed_as_bugs(cli):
    done = cli("report", ROOT / "tests/released/format-1/run", "--out", "merged", "--json")
    assert sorted(len(bug["findings"]) for bug in done.json["bugs"]) == [1, 1]


def test_formulas_name_what_the_two_sides_share():
    before, after = fv.check(*sides("onnx", "script_disjoint_clips")).difference.formulas
    assert ", where s = " in before and "…" not in after
