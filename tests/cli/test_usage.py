import subprocess
import sys
from importlib.metadata import version

import pytest
from helpers import PAIRS, reduction, sides

from fusionverify.adapters.registry import compiler

BIAS = PAIRS / "epilogue" / "bias"
MISTAKES = [
    (["fuzz", "tvm.nothing"], "unknown target 'tvm.nothing'"),
    (["fuzz", "missing.py:f", "--form", "tir"], "missing.py: no such file"),
    (["fuzz", "json:nothing", "--form", "tir"], "has nothing named 'nothing'"),
    (["fuzz", "json:dumps"], "--form"),
    (["fuzz", "json:dumps", "--form", "mlir"], "unknown form 'mlir'"),
    (["fuzz", "reference.*", "--time", "soon"], "--time"),
    (["fuzz", "reference.*", "--examples", "0"], "--examples"),
    (["fuzz", "reference.*", "--trait", "rellu"], "did you mean relu"),
    (["fuzz", "reference.*", "--out", "notes.txt/out"], "cannot write"),
    (["fuzz", "--frobnicate"], "--frobnicate"),
    (["check", "missing"], "missing: no such folder"),
    (["check", "."], "expected one before.* file"),
    (["check", "notes.txt", "notes.txt"], "not a program file"),
    (["check", "broken.py", "broken.py"], "broken.py: not TVMScript"),
    (["check", "broken.json", "broken.json"], "broken.json: not valid JSON at line 1"),
    (["check", "future.json", "future.json"], "has format 99"),
    (["check", *sides("epilogue", "smaller_output")[::-1]], "is itself malformed"),
    (["analyze", "--dims", "2,2", "--inputs", "gap.json"], "holds null, NaN or infinity"),
    (["replay", "."], "no finding.json"),
]


@pytest.mark.parametrize(("arguments", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_gets_one_line_and_exit_2(cli, tmp_path, arguments, message):
    for name, text in {
        "notes.txt": "",
        "broken.py": "def (",
        "broken.json": "{",
        "gap.json": "[[1, null]]",
        "future.json": '{"format": 99}',
    }.items():
        (tmp_path / name).write_text(text)
    result = cli(*arguments)
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert message in result.err


def test_check_prints_one_line_for_each_pair_and_the_worst_status(cli):
    result = cli("check", BIAS, PAIRS / "epilogue" / "abs", "--json")
    assert [(line["name"], line["verdict"]) for line in result.lines] == [
        ("bias", "proved"),
        ("abs", "refuted"),
    ]
    assert result.code == 1
    assert cli("check", BIAS, "missing", PAIRS / "epilogue" / "abs").code == 2


def test_check_calls_a_target_on_any_form(cli, tmp_path):
    (tmp_path / "relu.json").write_bytes(compiler("loops").write(reduction(relu=True)))
    for path in ("relu.json", sides("epilogue", "bias_relu")[0]):
        assert cli("check", path, "--target", "tvm.fuse_reduction_epilogue").code == 1
        assert cli("check", path, "--target", "reference.fuse_reduction_epilogue").code == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(cli, tmp_path, encoding):
    (tmp_path / "before.py").write_text((BIAS / "before.py").read_text(), encoding, newline="\r\n")
    assert cli("check", "before.py", BIAS / "after.py").code == 0


def test_targets_lists_names_and_traits(cli):
    assert "tvm.fuse_reduction_epilogue" in cli("targets").out
    assert "second-consumer" in cli("targets", "--traits").out


def test_importing_loads_no_compiler_and_no_solver():
    code = "import sys, fusionverify as fv, fusionverify.cli; fv.check, fv.strategies; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"tvm", "z3", "onnx"} & set(loaded)


def test_the_version_and_the_short_help(cli):
    assert cli("--version")[:2] == (0, f"fusionverify {version('fusionverify')}\n")
    assert cli("-h").out == cli("--help").out and "--baseline" in cli("fuzz", "-h").out
