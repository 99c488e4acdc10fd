"""Reading TVMScript. A TVMScript file is Python code, and reading it runs it."""

import ast
import re
import runpy
import sys
import textwrap
from contextlib import redirect_stdout
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tvm.script.parser.core.entry import _default_globals

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.tvm.running import parse_script
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.limits import MAX_DEPTH, check_count, too_deep
from fusionverify.ir.scratch import scratch_folder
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
        return _program(path, text, entry)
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


def _program(path: Path, text: str, entry: str | None) -> Any:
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
    names = [node.name for node in defined]
    if not (entry or defined):
        raise UsageError(f"{path}: holds no @T.prim_func, @R.function or @I.ir_module")
    if entry and entry.isdecimal() and 1 <= int(entry) <= len(defined):
        chosen = [defined[int(entry) - 1]]
    else:
        chosen = [node for node in defined if entry in (None, node.name)]
    if len(chosen) > 1:
        how = f"{path}:NAME" if len(set(names)) == len(names) else f"{path}:1 to {path}:{len(names)}"
        raise UsageError(f"{path}: holds several programs ({', '.join(names)}); choose one as {how}")
    is_printed = bool(chosen) and not any(isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body)
    lines = text.split("\n")
    for node in defined:
        if chosen and node is not chosen[0] and (is_printed or node.name == chosen[0].name):
            span = range(node.decorator_list[0].lineno - 1, node.end_lineno or 0)
            lines[span.start : span.stop] = [""] * len(span)
    if not is_printed and "__file__" in text:  # It is an ordinary module, which wants to know where it is.
        return load_object(f"{path}:{chosen[0].name if chosen else entry}")
    if not is_printed:
        return _executed(path, "\n".join(lines), chosen[0].name if chosen else str(entry))
    try:
        return parse_script("\n".join(lines))
    except Exception as error:
        raise UsageError(f"{path}: TVM cannot parse it: {one_line(error)}") from None


def _executed(path: Path, text: str, name: str) -> Any:
    """TVM's decorators read their source from a file, and a printed program has its imports only as comments."""
    with scratch_folder() as folder:
        (copy := Path(folder, path.name)).write_text(text, encoding="utf-8")
        sys.path.append(str(path.resolve().parent))
        try:
            with redirect_stdout(sys.stderr):
                names = runpy.run_path(str(copy), _default_globals())
        except (Exception, SystemExit) as error:
            raise UsageError(f"{path}: cannot be imported: {one_line(error)}") from None
        finally:
            sys.path.remove(str(path.resolve().parent))
    try:
        return attrgetter(name)(SimpleNamespace(**names))
    except AttributeError:
        raise UsageError(f"{path}: has nothing named {name!r}") from None
