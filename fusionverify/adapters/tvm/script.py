"""Reading TVMScript. A TVMScript file is Python code, and reading it runs it."""

import ast
import re
import textwrap
from pathlib import Path
from typing import Any

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.tvm.running import parse_script
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.limits import MAX_DEPTH, check_count, too_deep
from fusionverify.ir.storage import read_text

# What older versions of TVM, and so most bug reports, call things.
_RENAMED = {
    r"\bT\.block\(": "T.block to T.sblock",
    r"\bT\.block_attr\(": "T.block_attr to T.sblock_attr",
    r"\bT\.alloc_buffer\((?s:.*)\bT\.s?block\(": "T.alloc_buffer to T.sblock_alloc_buffer",
    r"@T\.prim_func(?!\([^)]*s_tir)(?s:.*)\bT\.s?block\(": "@T.prim_func to @T.prim_func(s_tir=True)",
    r"^\s*from tvm\.script import tir\b": "`import tir as T` to `import tirx as T`",
    r"^[^#]*\b(tvm\.tir\b|from tvm import .*\btir\b)": "tvm.tir to tvm.tirx (tvm.s_tir for Schedule)",
    r"\.get_block\(": "get_block to get_sblock",
    r"\bout_sinfo=": "out_sinfo to out_ty",
}


def read_script(path: Path, entry: str | None) -> Any:
    """A printed function or module, or the object named `entry` in an ordinary Python file."""
    check_count((text := read_text(path)).count("\n"), path)
    text = textwrap.dedent(text)
    try:
        return load_object(f"{path}:{entry}") if entry else _only_program(path, text)
    except UsageError:
        if renames := [
            advice for pattern, advice in _RENAMED.items() if re.search(pattern, text, re.MULTILINE)
        ]:
            raise UsageError(f"{path}: is written for an older TVM; rename {'; '.join(renames)}") from None
        raise


def _check_syntax_limits(tree: ast.AST, path: Path) -> None:
    """TVM's parser is slow, and recursive."""
    count, level = 0, [tree]
    for _ in range(MAX_DEPTH):
        level = [part for node in level for part in ast.iter_child_nodes(node)]
        check_count(
            count := count + sum(isinstance(node, ast.stmt | ast.BinOp | ast.Subscript) for node in level),
            path,
        )
    if level:
        raise too_deep(path)


def _only_program(path: Path, text: str) -> Any:
    try:
        tree = ast.parse(text)
    except (RecursionError, MemoryError):  # The second is how Python's parser reports it.
        raise too_deep(path) from None
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path}: not TVMScript: {error}") from None
    _check_syntax_limits(tree, path)
    defined = [
        node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.decorator_list
    ]
    if not defined:
        raise UsageError(f"{path}: holds no @T.prim_func, @R.function or @I.ir_module")
    if len(defined) > 1:
        names = ", ".join(node.name for node in defined)
        raise UsageError(f"{path}: holds several programs ({names}); choose one as {path}:NAME")
    if any(isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body):
        return load_object(f"{path}:{defined[0].name}")
    try:
        return parse_script(text)
    except Exception as error:
        raise UsageError(f"{path}: TVM cannot parse it: {one_line(error)}") from None
