import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import hypothesis
import psutil
import pytest

from fusionverify import strategies
from fusionverify.ir.build import load, with_regions
from fusionverify.ir.loops import Block, Buffer, Const, For, Loops, Store, Var
from fusionverify.ir.walk import map_statements
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import Inquiry, decide_part, judge
from fusionverify.judge.pair import Pair
from fusionverify.judge.problem import Problem
from fusionverify.strategies.space import space_of

ROOT = Path(__file__).parent.parent
PAIRS = ROOT / "tests" / "pairs"
CASES = ROOT / "tests" / "cases"
INDEX = json.loads((PAIRS / "index.json").read_text())
REDUCTIONS = space_of(strategies.reduction_epilogues())
CHAINS = space_of(strategies.linear_chains())
COMMAND = [sys.executable, "-m", "fusionverify"]
# Where no bytecode is kept, rewriting the assertions of Hypothesis doubles the time that pytest takes to start.
PLAIN = "--assert=plain"


def seeded(examples):
    return hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def pairs(family):
    return [pytest.param(entry, id=entry["name"]) for entry in INDEX if entry["family"] == family]


def sides(family, name):
    folder = PAIRS / family / name
    return next(folder.glob("before.*")), next(folder.glob("after.*"))


def cases(family):
    index = json.loads((CASES / "index.json").read_text())
    return [pytest.param(entry, id=entry["name"]) for entry in index if entry["family"] == family]


def case_sides(entry):
    names = runpy.run_path(str(CASES / entry["family"] / f"{entry['name']}.py"))
    return names["before"], names["after"]


def right_verdicts(entry):
    return entry.get("accept") or (
        ("proved", "tested") if entry["truth"] == "equivalent" else ("refuted", "invalid")
    )


def recipe(traits):
    return tuple((name.replace("_", "-"), variant) for name, variant in traits.items())


def reduction(**traits):
    return REDUCTIONS.build(recipe(traits))


def chain(**traits):
    return CHAINS.build(recipe(traits))


def judged(before, after, **effort):
    """The verdict without a backend."""
    return judge(before, after, None, Effort(**effort))


def decided(before, after, **effort):
    """As `judged`, but a pair that passes gets no notes and no wider scope, which take most of the time."""
    inquiry = Inquiry(before, after, None, Effort(**effort))
    inquiry.decide()
    verdict = inquiry.confirm()
    return inquiry.explain() if verdict.failed else verdict


def problem_of(before, after):
    return Problem(Pair(before, after, {}), None, Effort(), decide_part)


def varying(*names):
    return [word for name in names for word in ("--trait", name)]


def elementwise(formula, dtype="float32", size=2):
    """`Out[i] = formula(X[i], Y[i])`."""
    i, x, y = Var("i"), Buffer("X", (size,), dtype), Buffer("Y", (size,), dtype)
    value = formula(load(x, i), load(y, i))
    return Loops(
        (x, y, Buffer("Out", (size,), value.dtype)), (), (For(i, Const(size), (Store("Out", (i,), value),)),)
    )


def edit_block(program, name, change, regions=True):
    def visit(stmt):
        if not isinstance(stmt, Block) or stmt.name != name:
            return (stmt,)
        return (with_regions(change(stmt)) if regions else change(stmt),)

    return Loops(program.params, program.allocs, map_statements(program.body, visit))


def run_script(path, *args, **options):
    return subprocess.run([sys.executable, path, *args], capture_output=True, text=True, **options)


def without_fusionverify(folder):
    """An environment in which importing fusionverify fails."""
    (folder / "blocked").mkdir(exist_ok=True)
    (folder / "blocked" / "fusionverify.py").write_text("raise ImportError('repro.py must stand alone')")
    return {**os.environ, "PYTHONPATH": str(folder / "blocked")}


def examples(page):
    """Blocks of Python, and of shell that call the command line. Those that call make are run by CI."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(kind, code) for kind, code in blocks if kind == "python" or code.startswith("fusionverify")]


def run_examples(page, tmp_path):
    """A block of Python that starts with a file's name is saved for the commands that follow."""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for kind, code in examples(page):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
            continue
        (tmp_path / "example.py").write_text(code)
        python = ["pytest", PLAIN, "example.py"] if "def test_" in code else ["python", "example.py"]
        command = ["bash", "-ec", code] if kind == "sh" else python
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition):
    """The limit only keeps a failing test from hanging."""
    limit = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.05)
