"""The manual's examples run, its links lead somewhere, and its reference is the public surface."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from helpers import ROOT

import fusionverify as fv
from fusionverify.cli import app
from fusionverify.ir import limits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def examples(page):
    """Blocks of Python, and of shell that call the command line. Those that call make are run by CI."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(kind, code) for kind, code in blocks if kind == "python" or code.startswith("fusionverify")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    """A block of Python that starts with a file's name is saved for the commands that follow."""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for kind, code in examples(page):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
            continue
        (tmp_path / "example.py").write_text(code)
        python = ["pytest", "example.py"] if "def test_" in code else ["python", "example.py"]
        command = ["bash", "-ec", code] if kind == "sh" else python
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def section(title):
    return re.search(rf"^#+ {title}\n(.*?)(?=^#|\Z)", REFERENCE, re.MULTILINE | re.DOTALL)[1]


@pytest.mark.parametrize(("title", "module"), [("Python", fv), ("Strategies", fv.strategies)])
def test_the_public_names_are_those_of_the_reference(title, module):
    assert sorted(re.findall(r"^\| `(\w+)", section(title), re.MULTILINE)) == sorted(module.__all__)
    assert all(hasattr(module, name) for name in module.__all__)


def test_the_options_are_those_of_the_reference():
    commands, search, _ = re.findall(r"(?:^\|.*\n)+", section("Commands"), re.MULTILINE)
    rows = {re.match(r"\| `(\w+)", row)[1]: row for row in commands.splitlines()[2:]}
    listed = {
        name: set(re.findall(r"--\w[\w-]*", row + search * ("search options" in row)))
        for name, row in rows.items()
    }
    actual = typer.main.get_command(app).commands.items()
    assert listed == {
        name: {max(p.opts, key=len) for p in command.params if p.opts[0].startswith("-")}
        for name, command in actual
    }


def test_the_limits_are_those_of_the_reference():
    stated = (
        f"{limits.MAX_BINARY_BYTES >> 30} GiB",
        f"{limits.MAX_TEXT_BYTES >> 20} MiB",
        f"{limits.MAX_DEPTH} levels",
        f"{limits.MAX_NODES:,} nodes",
    )
    assert all(each in section("Limits") for each in stated)
