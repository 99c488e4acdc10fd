"""Whatever is done to a file that we wrote, reading it gives a result or a clear error, and never a traceback."""

import json
import shutil
import tomllib

import pytest
import tomlkit
from helpers import chain, reduction, seeded
from hypothesis import given
from hypothesis import strategies as st

import fusionverify as fv
from fusionverify.cli import main

CARELESS = """
import fusionverify as fv

def fuse(graph):
    return graph.with_weights({name: values + 1 for name, values in graph.weights.items()})
"""
ODD = [
    None,
    True,
    0,
    -1,
    3,
    2**70,
    1e308,
    "",
    "x",
    "nan",
    "float16",
    "bool",
    "../a",
    "\ud800",
    [],
    [0],
    [[]],
    {},
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(data, text, parse=json.loads, unparse=json.dumps):
    """Bytes that are cut or changed, or one value that is removed, replaced or taken from elsewhere."""
    random = data.draw(st.randoms(use_true_random=True))
    if random.random() < 0.15:
        content, at = text.encode(), random.randrange(len(text))
        return content[:at] + random.choice([b"", random.randbytes(1) + content[at + 1 :]])
    tree = parse(text)
    (holder, key), (other, other_key) = random.choices(list(places(tree)), k=2)
    holder[key] = json.loads(json.dumps(random.choice([random.choice(ODD), other[other_key]])))
    if random.random() < 0.15:
        del holder[key]
    try:
        return unparse(tree).encode(errors="replace")
    except tomlkit.exceptions.ConvertError:
        return b"finding = 1"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    (root / "careless.py").write_text(CARELESS)
    fv.save(reduction(relu=True), root / "loops.json")
    fv.save(fv.fuse_linear(chain()), root / "graph.json")
    assert main([*fuzz(root), "--out", str(root / "run")]) == 1
    assert main(["accept", str(root / "run"), "--baseline", str(root / "known.toml")]) == 0
    return root


def fuzz(root):
    return [
        "fuzz",
        f"{root}/careless.py:fuse",
        "--form",
        "graph",
        "--examples",
        "1",
        "--jobs",
        "1",
        "--seed",
        "1",
    ]


def is_handled(cli, *args):
    result = cli(*args)
    is_one_line = result.err.startswith("error: ") and result.err.count("\n") == 1
    return "internal-error" not in result.out and (result.code in (0, 1, 3) or is_one_line)


@seeded(60)
@given(st.data())
def test_a_damaged_graph(stored, cli, tmp_path, data):
    (tmp_path / "a.json").write_bytes(damaged(data, (stored / "graph.json").read_text()))
    assert is_handled(cli, "check", stored / "graph.json", "a.json") and is_handled(cli, "analyze", "a.json")


@seeded(60)
@given(st.data())
def test_a_damaged_loop_program(stored, cli, tmp_path, data):
    (tmp_path / "a.json").write_bytes(damaged(data, (stored / "loops.json").read_text()))
    assert is_handled(cli, "check", "a.json", stored / "loops.json")


@pytest.mark.parametrize("name", ["finding.json", "run.json"])
@seeded(30)
@given(st.data())
def test_a_damaged_run(stored, cli, tmp_path, name, data):
    shutil.copytree(stored / "run", tmp_path / "run", dirs_exist_ok=True)
    (path,) = (tmp_path / "run").rglob(name)
    path.write_bytes(damaged(data, path.read_text()))
    assert is_handled(cli, "report", "run", "--out", "merged") and is_handled(cli, "replay", "run")
    (tmp_path / "new.toml").unlink(missing_ok=True)
    assert is_handled(cli, "accept", "run", "--baseline", "new.toml")


@seeded(30)
@given(st.data())
def test_a_damaged_baseline(stored, cli, tmp_path, data):
    content = damaged(data, (stored / "known.toml").read_text(), tomllib.loads, tomlkit.dumps)
    (tmp_path / "known.toml").write_bytes(content)
    assert is_handled(cli, *fuzz(stored), "--baseline", "known.toml", "--out", "again")
    assert is_handled(cli, "accept", stored / "run", "--baseline", "known.toml")
