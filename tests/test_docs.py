"""The manual's examples run, its links lead somewhere, and its reference is the public surface."""

import re

import pytest
import typer
from helpers import ROOT, examples, run_examples

import fusionverify as fv
from fusionverify.cli import app
from fusionverify.ir import limits
from fusionverify.ir.reasons import Reason

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if examples(p) and p.stem not in ("README", "pytorch", "triton")],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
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


def test_every_documented_reason_and_check_is_in_the_enumeration():
    reasons = re.search(
        r"^## Reasons\n(.*?)^#", (ROOT / "docs/verdicts.md").read_text(), re.MULTILINE | re.DOTALL
    )[1]
    checks = re.search(
        r"^\| check \|.*?\n\n", (ROOT / "docs/analyzer.md").read_text(), re.MULTILINE | re.DOTALL
    )[0]
    cells = [
        row.split("|")[k] for text, k in ((reasons, 2), (checks, 1)) for row in text.strip().splitlines()
    ]
    listed = set(re.findall(r"`([\w-]+)`", " ".join(cells)))
    assert len(listed) > 30 and listed <= set(map(str, Reason))


def test_the_options_are_those_of_the_reference():
    commands, search, _ = re.findall(r"(?:^\|.*\n)+", section("Commands"), re.MULTILINE)
    rows = {re.match(r"\| `(\w+)", row)[1]: row for row in commands.splitlines()[2:]}
    listed = {
        name: set(re.findall(r"--\w[\w-]*", row + search * ("search options" in row)))
        for name, row in rows.items()
    }
    actual = typer.main.get_command(app).commands.items()
    assert listed == {
        name: {max(p.opts + p.secondary_opts, key=len) for p in command.params if p.opts[0].startswith("-")}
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
