"""From findings to bugs, with the guard that each lacks."""

from functools import partial

from helpers import ROOT, sides, varying

import fusionverify as fv
from benchmarks.guards.grouping import findings
from fusionverify.findings.bugs import grouped
from fusionverify.findings.finding import Finding

TVM = ("fuzz", "tvm.fuse_reduction_epilogue", "--jobs", "1", "--seed", "1")


def test_the_title_names_the_guard_and_where_the_rewrite_is_right(cli):
    done = cli("fuzz", "onnx.onnxruntime", *varying("norm-exponent"), "--examples", "4", "--json")
    assert [bug["title"] for bug in done.json["bugs"]] == [
        "LayerNormFusionL1 fires although the exponent of Pow is not 2: proved for 2, wrong for 1 and 4"
    ]


def test_one_mechanism_is_one_bug_and_the_harmless_come_last(cli):
    chosen = varying("relu", "broadcast-result", "second-addend", "constant-addend", "product-reducer")
    done = cli(*TVM, *chosen, "--examples", "14", "--out", "run")
    bugs = cli("report", "run", "--out", "index", "--bugs", "--json").json["bugs"]
    causes = [(bug["harm"], sorted(each.split("/")[1] for each in bug["findings"])) for bug in bugs]
    assert causes == [
        ("wrong values", ["constant-addend", "second-addend"]),
        ("wrong values", ["product-reducer"]),
        ("documented", ["broadcast-result"]),
        ("documented", ["relu"]),
    ]
    assert done.out.startswith(f"wrong values: {bugs[0]['title']}\n") and "about 4 bugs" in done.out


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
    bugs = grouped(finding for _, finding in findings("onnx.merge_casts"))
    assert sorted(bug.guard for bug in bugs) == ["another use of a result", "dtype"]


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
