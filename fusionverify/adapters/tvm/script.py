"""Reading TVMScript. A TVMScript file is Python code, and reading it runs it."""

import ast
import textwrap
from pathlib import Path
from typing import Any

import tvm

from fusionverify.adapters.loading import load_object
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.storage import read_text


def read_script(path: Path, entry: str | None) -> Any:
    """A printed function or module, or the object named `entry` in an ordinary Python file."""
    if entry:
        return load_object(f"{path}:{entry}")
    text = textwrap.dedent(read_text(path))
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path}: not TVMScript: {error}") from None
    defined = [
        node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.decorator_list
    ]
    if not defined:
        raise UsageError(f"{path}: holds no @T.prim_func, @R.function or @I.ir_module")
    if len(defined) > 1:
        names = ", ".join(node.name for node in defined)
        raise UsageError(f"{path}: holds several programs ({names}); choose one as {path}:NAME")
    if len(tree.body) > 1:
        return load_object(f"{path}:{defined[0].name}")
    try:
        # A wrong result often is not well formed, and that is for the judge to say.
        return tvm.script.from_source(text, check_well_formed=False)
    except Exception as error:
        raise UsageError(f"{path}: TVM cannot parse it: {one_line(error)}") from None
