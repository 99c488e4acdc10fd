"""What import-linter cannot hold."""

import ast
import re
import tomllib
from collections import Counter

from helpers import ROOT

SOURCES = {
    path: ast.parse(path.read_text())
    for top in ("fusionverify", "strategies")
    for path in (ROOT / top).rglob("*.py")
}


def test_no_two_classes_share_a_name():
    classes = (node for tree in SOURCES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [
        name for name, count in Counter(node.name.lstrip("_") for node in classes).items() if count > 1
    ] == []


def test_only_adapters_and_generators_branch_on_a_compiler():
    """PyTorch's way to name the weights in a file is no compiler."""
    named = re.compile(r"onnx|tvm|relax|torch\.|aten\b|\btir\b|opset", re.IGNORECASE)
    conditions = [
        f"{path.name}: {ast.unparse(node)}"
        for path, tree in SOURCES.items()
        if not {"adapters", "strategies"} & set(path.relative_to(ROOT).parts)
        for parent in ast.walk(tree)
        if (
            node := parent
            if isinstance(parent, ast.Compare | ast.MatchValue)
            else getattr(parent, "test", None)
        )
        and named.search(ast.unparse(node))
    ]
    assert conditions == []


def test_the_wheel_has_every_package():
    folders = (path.parent.relative_to(ROOT).parts for path in SOURCES)
    names = {".".join(parts if parts[0] == "fusionverify" else ("fusionverify", *parts)) for parts in folders}
    assert (
        set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]) == names
    )
