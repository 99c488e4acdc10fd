"""A command replaces no file of the user's, and leaves nothing behind."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, ROOT, eventually, is_gone

RUN = ROOT / "tests/released/format-1/run"
STALLING = """
import subprocess, time  # A script for tvm is read through a temporary folder.
tools = [subprocess.Popen(["sleep", "600"], start_new_session=away) for away in (False, True)]
print(*(tool.pid for tool in tools), file=open("tools", "w"), flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("name", "flags"),
    [("README.md", ["--bugs"]), ("findings/tvm.fuse_reduction_epilogue--relu/notes.txt", [])],
)
def test_report_keeps_the_users_files(cli, name, flags):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("# Bugs that I mean to fix\n")
    result = cli("report", RUN, "--out", ".", *flags)
    assert (result.code, "would be lost" in result.err) == (2, True)
    assert Path(name).read_text() == "# Bugs that I mean to fix\n"


def test_report_replaces_its_own_index(cli):
    assert [cli("report", RUN, "--out", ".", "--bugs").code for _ in range(2)] == [0, 0]


def test_a_killed_check_leaves_no_process_and_no_folder(tmp_path):
    (tmp_path / "stalling.py").write_text(STALLING)
    (temporary := tmp_path / "temporary").mkdir()
    command, tools = [*COMMAND, "check", "stalling.py:a", "stalling.py:b"], tmp_path / "tools"
    run = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)})
    eventually(lambda: tools.exists() and tools.read_text())
    children = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    assert any(temporary.iterdir())
    run.kill()
    run.wait()
    eventually(lambda: all(map(is_gone, children)) and not any(temporary.iterdir()))


def test_a_killed_write_leaves_no_unfinished_file(tmp_path):
    code = (
        "import os, pathlib; from fusionverify.ir.files import write_file; "
        "os.fsync = lambda _: os.kill(os.getpid(), 9); write_file(pathlib.Path('model.json'), 'new')"
    )
    (tmp_path / "model.json").write_text("old")
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    eventually(lambda: os.listdir(tmp_path) == ["model.json"])
    assert (tmp_path / "model.json").read_text() == "old"


def test_onnxruntime_starts_with_its_telemetry_off(tmp_path):
    (tmp_path / "passes.py").write_text(
        "import os\n\n\ndef fuse(model):\n    raise ValueError(os.environ.get('ORT_DISABLE_TELEMETRY'))\n"
    )
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    command = [*COMMAND, "fuzz", "passes.py:fuse", "--form", "onnx", "--examples", "1", "--out", "out"]
    assert (
        "ValueError: 1"
        in subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    )
    (repro,) = tmp_path.glob("out/findings/*/repro.py")
    shown = subprocess.run([sys.executable, repro], env=env, capture_output=True, text=True)
    assert "ValueError('1')" in shown.stderr
