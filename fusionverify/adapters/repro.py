"""Writing repro.py. Text from users enters it only as Python literals."""

import ast
import pprint
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

LARGEST_EMBEDDED = 2**20
_HEADER = '''"""Reproduces one finding of fusionverify.

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run.
"""'''


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _is_ours(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fusionverify.adapters")


def _split(source: str) -> tuple[list[str], str]:
    """A module's imports, other than of the parts, and what follows them."""
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    rest = source.splitlines()[imports[-1].end_lineno :]
    return [ast.unparse(node) for node in imports if not _is_ours(node)], "\n".join(rest).strip()


def _literal(content: bytes, is_text: bool) -> str:
    if len(content) > LARGEST_EMBEDDED:
        text = 'text(encoding="utf-8")' if is_text else "bytes()"
        return f'next(Path(__file__).parent.glob("before.*")).read_{text}'
    try:
        lines: Sequence[object] = content.decode().splitlines(keepends=True)
    except UnicodeDecodeError:
        lines = [content[at : at + 32] for at in range(0, len(content), 32)]
    return "(\n" + "".join(f"    {line!r}\n" for line in lines) + ")"


def _rewrite(spec: str) -> tuple[str, str]:
    """The definitions that the rewrite needs, and an expression for it. Built-in rewrites are copied in."""
    source, _, name = spec.rpartition(":")
    if not source.startswith(f"{__package__}."):
        return "", f"load_target({source!r}, {name!r})"
    text = _source(source.removeprefix(f"{__package__}.").replace(".", "/") + ".py")
    functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    needed = [name]
    for each in needed:
        used = {node.id for node in ast.walk(functions[each]) if isinstance(node, ast.Name)}
        needed += sorted(used & functions.keys() - set(needed))
    return "\n\n\n".join(ast.get_source_segment(text, functions[each]) or "" for each in needed), name


def repro_script(
    sources: Sequence[str], is_text: bool, before: bytes, rewrite: str, facts: Mapping[str, Any]
) -> str:
    parts = [_split(_source(name)) for name in ("standalone.py", *sources)]
    definitions, expression = _rewrite(rewrite)
    imports = sorted(
        {line for lines, _ in parts for line in lines}
        | {"from math import inf, nan", "from pathlib import Path"}
    )
    sections = [
        f"{_HEADER}\n\n" + "\n".join(imports) + f"\n\nBEFORE = {_literal(before, is_text)}",
        definitions,
        f"FINDING = {pprint.pformat(dict(facts), width=110, compact=True, sort_dicts=False)}",
        *(body for _, body in parts),
        'if __name__ == "__main__":\n'
        f"    sys.exit(reproduce(FINDING, lambda: (BEFORE, {expression}), parse, examine))\n",
    ]
    return "\n\n\n".join(filter(None, sections))
