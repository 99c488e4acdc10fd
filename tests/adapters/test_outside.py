"""A compiler that another package registers, as docs/extending.md shows it."""

import json
import os
import re
import subprocess

import pytest
from helpers import COMMAND, ROOT

PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.fixture
def installed(tmp_path):
    (tmp_path / "toy.py").write_text(re.search(r"```python\n(# toy\.py\n.*?)```", PAGE, re.DOTALL)[1])
    (info := tmp_path / "toy-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fusionverify.adapters]\ntoy = toy:ADAPTER\n")

    def run(*args):
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            [*COMMAND, *args, "--json"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


def test_check_fuzz_and_replay(installed, tmp_path):
    for name, text in {"a": "abs negative relu", "b": "abs negative relu abs", "c": "relu"}.items():
        (tmp_path / f"{name}.toy").write_text(text)
    assert installed("check", "a.toy", "b.toy")[1]["verdict"] == "proved"
    code, wrong = installed("check", "a.toy", "c.toy")
    assert (code, wrong["verdict"], wrong["replayed"]) == (1, "refuted", True)

    code, _ = installed("fuzz", "toy.drop_repeats", "--examples", "60", "--seed", "1", "--out", "out")
    (folder,) = (tmp_path / "out" / "findings").iterdir()
    assert code == 1 and (folder / "before.toy").read_text().split() == ["negative", "negative"]
    assert installed("replay", folder)[0] == 1
    toy = tmp_path / "toy.py"
    toy.write_text(
        toy.read_text().replace("if step != previous", "if step != previous or step == 'negative'")
    )
    assert installed("replay", folder)[0] == 0
