"""No command harms a file of the user's, and files work as people save them."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from helpers import PAIRS, ROOT
from onnx_helpers import model, normal, saved

from fusionverify.report.folder import claimed

SCRIPTS = ROOT / "tests" / "awkward" / "tvmscript"
BIAS = PAIRS / "epilogue" / "bias"
WRITERS = [
    ("check", BIAS),
    ("analyze", "--dims", "4,2,4"),
    ("fuzz", "reference.fuse_linear", "--examples", 1),
]


def test_fuse_keeps_the_file_of_a_named_function(cli):
    Path("two.py").write_text(text := (SCRIPTS / "two_printed_functions.py").read_text())
    assert cli("fuse", "two.py:before", "-o", "two.py").code == 2
    assert Path("two.py").read_text() == text


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0])
def test_a_summary_of_the_users_own_is_kept(cli, command):
    Path("summary.md").write_text("my notes")
    result = cli(*command, "--out", ".")
    assert (result.code, "summary.md" in result.err, Path("summary.md").read_text()) == (2, True, "my notes")


def test_no_command_writes_into_a_live_run(cli):
    hold = f"from {claimed.__module__} import *\nwith claimed(Path('out')): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        errors = [cli(*command, "--out", "out").err for command in WRITERS]
        holder.communicate(b"\n")
    assert all("another run is using" in each for each in errors)


def test_accept_writes_through_a_link(cli):
    Path("real.toml").write_text("# mine\n")
    Path("link.toml").symlink_to("real.toml")
    cli("accept", ROOT / "tests" / "released" / "format-1" / "run", "--baseline", "link.toml")
    assert Path("link.toml").is_symlink() and "relu" in Path("real.toml").read_text()


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), KeyError("ours")])
def test_an_error_of_the_system_or_of_ours_is_no_finding(cli, monkeypatch, error):
    def fail(*args, **keywords):
        raise error

    monkeypatch.setattr("fusionverify.trial.isolated.read", fail)
    result = cli("check", BIAS)
    assert (result.code, result.err.count("\n"), str(error) in result.err) == (2, 1, True)


@pytest.mark.parametrize(
    "name", ["import_tvm_only.py", "indented_imports.py", "two_printed_functions.py:before"]
)
def test_pasted_tvmscript(cli, name):
    assert cli("check", f"{SCRIPTS / name}", BIAS / "after.py").code == 0


def test_two_printed_functions_of_one_name(cli):
    Path("both.py").write_text((BIAS / "before.py").read_text() + "\n" + (BIAS / "after.py").read_text())
    assert "both.py:1 to" in cli("check", "both.py", "both.py").err
    assert cli("check", "both.py:1", "both.py:2").code == 0


def test_external_data_as_the_hugging_face_cache_links_it(cli):
    made = model("(float[1, 4] x) => (float[1, 4] y)", "y = MatMul(x, W)", W=normal(4, 4))
    saved(made, "whole.onnx")
    for folder in ("blobs", "snapshot", "elsewhere"):
        Path(folder).mkdir()
    onnx.save(made, "blobs/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, blob in (("m.onnx", "1"), ("m.data", "2")):
        Path("blobs", name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    assert cli("check", "snapshot/m.onnx", "whole.onnx").code == 0
    Path("blobs/2").rename("elsewhere/2")
    Path("blobs/2").symlink_to("../elsewhere/2")
    assert "symbolic link" in cli("check", "snapshot/m.onnx", "whole.onnx").err


def test_an_output_that_is_no_tensor_is_named(cli):
    saved(model("(float[2, 4] x) => (seq(float[1, 4]) y)", "y = SplitToSequence(x)"), "m.onnx")
    result = cli("check", "m.onnx", "m.onnx")
    assert (result.code, "not a tensor" in result.out, "--shape" in result.out) == (3, True, False)
