import json
import subprocess
import sys

from helpers import ROOT, run_script

FAILING = """
@fv.verify_rewrite(RELU, form="tir", examples=4)
def test_wrong(mod):
    with open("calls", "a") as log:
        print("relu" if "T.max" in mod.script() else "other", file=log)
    return by_tvm(mod)

@fv.verify_rewrite(RELU, form="tir", examples=4)
def test_right(mod):
    return fv.fuse_reduction_epilogue(mod)
"""


def test_a_failure_explains_itself_once_and_is_tried_first_next_time(suite, pytester, monkeypatch):
    monkeypatch.setenv("CI", "true")
    run = suite(FAILING)
    result = run("-x", "--fusionverify-report=out")
    result.assert_outcomes(failed=1)
    out = result.stdout.str()
    for part in (
        "cause:  relu",
        "input:  A",
        "the program before:",
        "the program after:",
        "Replay with: pytest test_it.py::test_wrong",
    ):
        assert out.count(part) == 1
    assert "output before" in out and "output after" in out and "fired on 100%" in out
    assert "fusionverify/api" not in out
    (found,) = json.loads((pytester.path / "out" / "run.json").read_text())["targets"][0]["findings"]
    assert run_script(f"{found['path']}/repro.py").returncode == 1
    assert (pytester.path / ".pytest_cache" / ".gitignore").exists()
    (pytester.path / "calls").unlink()
    run("--lf").assert_outcomes(failed=1)
    assert (pytester.path / "calls").read_text().split()[0] == "relu"


def test_pytest_features_and_misbehaving_passes_under_xdist(suite):
    result = suite("""
@pytest.fixture
def blocks():
    return "reduce", "epilogue"

class TestInAClass:
    @pytest.mark.parametrize("form", ["a", "b"])
    @fv.verify_rewrite(RELU, form="loops", examples=4)
    def test_with_arguments(self, program, blocks, form):
        return fv.fuse_reduction_epilogue(program, *blocks)

@pytest.mark.xfail(strict=True)
@fv.verify_rewrite(RELU, examples=4)
def test_known(mod):
    return by_tvm(mod)

@fv.verify_rewrite(RELU, form="loops", examples=4)
def test_idle(mod):
    return mod

@fv.verify_rewrite(RELU, examples=4)
def test_segfault(mod):
    ctypes.string_at(0)

@fv.verify_rewrite(RELU, form="loops", examples=4)
def test_hang(mod):
    time.sleep(600 * ("max(" in str(mod)))

@fv.verify_rewrite(RELU, form="loops", examples=4)
def test_skip(mod):
    pytest.skip("not today")

@fv.verify_analyzer(strategies.linear_chains(), examples=5)
def test_analyzer(graph):
    return fv.analyze(graph)

@fv.verify_analyzer(strategies.linear_chains(), examples=5)
def test_bold_analyzer(graph):
    return {"bijective": (True, "guaranteed")}

def test_deselected():
    assert False
""")("-n2", "-k", "not deselected", "--fusionverify-timeout=0.5")
    result.assert_outcomes(passed=3, xfailed=1, failed=4, skipped=1)
    for part in (
        "never fired",
        "SIGSEGV",
        "did not return within 2",
        "bijective is guaranteed",
        "test_analyzer: 5 cases",
    ):
        assert part in result.stdout.str()


def test_settings_come_from_pyproject_and_flags_win(suite, pytester):
    run = suite("""
@fv.verify_rewrite(strategies.linear_chains(only=["layers"]), form="graph")
def test_in_process(graph, request):
    assert os.getpid() == PID
    return fv.fuse_linear(graph)

PID = os.getpid()
""")
    pytester.makepyprojecttoml(
        '[tool.fusionverify]\nprofile = "ci"\nseed = 7\nreport = "out"\nin-process = true'
    )
    run("--fusionverify-profile=quick").assert_outcomes(passed=1)
    report = json.loads((pytester.path / "out" / "run.json").read_text())
    assert (report["seed"], report["targets"][0]["cases"]) == (7, 200)
    pytester.makepyprojecttoml('[tool.fusionverify]\nprofil = "ci"')
    run().stdout.fnmatch_lines(["*pyproject.toml*unknown field `profil`*"])


def test_users_add_traits_strategies_and_operators(suite):
    result = suite("""
import numpy as np
from hypothesis import given, settings
from msgspec.structs import replace

fv.register_operator("two_layers", lambda ops, x, a, b: ops.linear(ops.linear(x, a), b))

def build(traits):
    return fv.linear_chain([np.eye(2) * (3 if "tripled" in traits else 1), np.ones((2, 2))])

negated = strategies.Trait("negated", apply=lambda graph, _: graph.with_weights({"W2": -graph.weights["W2"]}))

@fv.verify_rewrite(strategies.from_traits(build, [strategies.Trait("tripled"), negated]), form="graph", examples=6)
def test_own(graph):
    graph = graph.with_weights({"W2": abs(graph.weights["W2"])})
    return graph.with_nodes([replace(graph.nodes[-1], op="two_layers", inputs=("x", "W1", "W2"))])

@settings(max_examples=3, deadline=None, derandomize=True)
@given(strategies.linear_chains(only=["depth"]))
def test_plain_given(graph):
    fv.assert_equivalent(graph, fv.fuse_linear(graph))
""")()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["about 1 bug, in 6 cases", "  cause:  negated"])


def test_the_example(pytester):
    for path in (ROOT / "examples" / "bias_pass").glob("*.py"):
        (pytester.path / path.name).write_text(path.read_text())
    pytester.runpytest_subprocess().assert_outcomes(passed=1, xfailed=1)


def test_the_unused_plugin_loads_nothing_heavy():
    code = "import sys, fusionverify.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"tvm", "z3", "onnx", "numpy", "msgspec", "hypothesis", "rich"} & set(loaded)
