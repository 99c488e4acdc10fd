import pytest
import tvm
from helpers import PAIRS, PLAIN, reduction, run_script

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.cli import main

EXISTING = f"""
import tvm

def schedule(name):
    return tvm.s_tir.Schedule(tvm.script.from_source(open({str(PAIRS / "epilogue")!r} + f"/{{name}}/before.py").read()))

def test_right():
    s = schedule("bias")
    s.split(s.get_loops("reduce")[2], [2, 2])
    s.parallel(s.get_loops("epilogue")[0])
    s.transform_layout("epilogue", ("write", 0), lambda i, j: (j, i))
    assert len(s.trace.insts) == 8
    with pytest.raises(tvm.s_tir.ScheduleError):
        s.compute_inline("reduce")

def test_wrong():
    s = schedule("bias_relu")
    s.reorder(*s.get_loops("reduce")[1::-1])
    s.fuse_reduction_epilogue("reduce", "epilogue")

def test_undecided():
    s = schedule("smaller_output")
    s.fuse_reduction_epilogue("reduce", "epilogue")
    s.split(s.get_loops("reduce")[2], [2, 2])
"""
LATE = """
import sys

def test_nothing_is_imported_for_the_test():
    assert "onnxscript" not in sys.modules and "tvm" not in sys.modules

def test_late():
    from onnxscript import ir, rewriter
    import onnx

    text = '<ir_version: 10, opset_import: ["": 18]> main (float[2] x) => (float[2] y) { y = Relu(x) }'
    rule = rewriter.pattern.RewriteRule(lambda op, x: op.Relu(x), lambda op, x: op.Abs(x))
    assert rewriter.RewriteRuleSet([rule]).apply_to_model(ir.from_proto(onnx.parser.parse_model(text))) == 1
"""


def test_watching_names_the_guilty_step_and_changes_no_outcome(suite, pytester):
    run = suite(EXISTING)
    result = run("--fusionverify-watch", "test_it.py", "--fusionverify-report=out")
    result.assert_outcomes(passed=3)
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "watched 8 steps: 3 proved, *",
            "1 undecided: before is itself malformed*",
            "refuted: tvm.fuse_reduction_epilogue/test_it.py::test_wrong step 2*",
            "FAILED fusionverify: the watch saw 2 wrong steps that no baseline lists",
        ]
    )
    assert "tvm.transform_layout: 1 skipped" in result.stdout.str()
    folder = next(pytester.path.glob("out/findings/*test_wrong*"))
    assert run_script(folder / "repro.py").returncode == 1
    run("--fusionverify-watch=strict", "-k", "not undecided").assert_outcomes(passed=1, failed=1)
    assert main(["accept", "out", "--baseline", "known.toml"]) == 0
    assert run("--fusionverify-watch=strict", "--fusionverify-baseline=known.toml", "-k", "wrong").ret == 0


def test_a_compiler_that_is_imported_inside_the_test_is_watched(pytester):
    pytester.makepyfile(LATE)
    result = pytester.runpytest_subprocess(PLAIN, "--fusionverify-watch=strict")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["watched 1 steps: 1 refuted"])


def test_a_watched_run_that_saw_no_step_fails(pytester):
    pytester.makepyfile("def test_nothing():\n    assert sum([1, 1]) == 2")
    result = pytester.runpytest_subprocess(PLAIN, "--fusionverify-watch")
    result.assert_outcomes(passed=1)
    assert result.ret == 1 and "the watch saw no step" in result.stdout.str()


def test_watching_outside_pytest(cli):
    original = tvm.s_tir.Schedule.split
    with pytest.raises(AssertionError, match="fuse_reduction_epilogue"), fv.watch(strict=True) as watch:
        tvm.s_tir.Schedule(compiler("tir").emit(reduction(relu=True))).fuse_reduction_epilogue(
            "reduce", "epilogue"
        )
    assert (watch.verdicts, tvm.s_tir.Schedule.split) == ({"refuted": 1}, original)
    assert cli("replay", "reports/watch").code == 1
