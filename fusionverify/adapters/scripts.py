"""What a repro.py is made of, whatever the compiler. Text from users enters it only as Python literals."""

import ast
import math
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.printing import show_number

_LONGEST_LITERAL, _FEW = 400, 3
ARRAYS = "arrays.npz"


class Element(NamedTuple):
    """Where the results differ by more than the tolerance."""

    position: int
    at: tuple[int, ...]
    tolerance: float


class Failure(NamedTuple):
    """What a repro must show. `rewrite` is where the rewrite is defined, and `step` its second argument.

    `earlier` are the native programs that it must have been called on, and `tries` how often it may have to be.
    With `end_to_end`, the failure shows through the compiler's usual entry point, which the repro then calls.
    If the element lies in an input that is written to, `written` is the position of that.
    """

    before: Any
    rewrite: str
    verdict: str
    reason: str | None
    inputs: Mapping[str, Array]
    element: Element | None = None
    passes: Sequence[str] = ()
    step: Any = None
    earlier: Sequence[Any] = ()
    tries: int = 1
    end_to_end: bool = False
    written: int | None = None


class Script(NamedTuple):
    """An error in `setup` means that it cannot run, and one in `trial` is the bug. `arrays` lie in a file beside it.

    `fresh` undoes what an earlier script may have left in the same process.
    """

    imports: Sequence[str]
    setup: str
    trial: str
    arrays: Mapping[str, Array] = {}
    fresh: str = ""


def tolerance(before: float, after: float, bound: float) -> float:
    """Well below the difference that was seen, and above what a right result may round to."""
    gap = abs(after - before)
    if not math.isfinite(gap):
        return max(bound, abs(before) / 1000 if math.isfinite(before) else 0)
    rounded = float(f"{max(2 * bound, gap / 20):.1g}")
    return rounded if bound <= rounded < gap else bound


class Literals:
    """Writes arrays as expressions of `library`, which is `np` or `torch`, and keeps the large ones for a file."""

    def __init__(self, library: str) -> None:
        self._library, self.arrays = library, dict[str, Array]()

    @property
    def imports(self) -> list[str]:
        return ["from pathlib import Path", "import numpy as np"] * bool(self.arrays)

    def dtype(self, name: str) -> str:
        return f"torch.{name}" if self._library == "torch" else repr(name)

    def assignment(self, name: str, array: Array) -> str:
        filled = np.argwhere(widest(array) != 0)
        if not 0 < len(filled) <= _FEW < array.size // 2:
            return f"{name} = {self.expression(array)}"
        writes = (
            f"{name}[{', '.join(map(str, at))}] = {self._number(array[tuple(at)], array)}" for at in filled
        )
        return "\n".join([f"{name} = {self.expression(np.zeros_like(array))}", *writes])

    def _number(self, value: Any, array: Array) -> str:
        number = widest(np.asarray(value)).item()
        if not math.isfinite(number):
            return f'float("{number}")'
        text = show_number(number, array.dtype.name) if array.dtype.name in FLOATS else str(int(number))
        return (
            text if array.dtype.type(float(text)) == value or array.dtype.name not in FLOATS else repr(number)
        )

    def _nested(self, values: Array, array: Array) -> str:
        if not np.ndim(values):
            return self._number(values, array)
        return f"[{', '.join(self._nested(each, array) for each in values)}]"

    def expression(self, array: Array) -> str:
        library, dtype = self._library, f"dtype={self.dtype(array.dtype.name)}"
        make = "torch.tensor" if library == "torch" else "np.array"
        if array.size != 1 and len(np.unique(widest(array))) < 2:
            value = self._number(array.flat[0], array) if array.size else "0"
            start = f"zeros({array.shape}" if value == "0" else f"full({array.shape}, {value}"
            return f"{library}.{start}, {dtype})"
        if array.size <= _LONGEST_LITERAL:
            return f"{make}({self._nested(array, array)}, {dtype})"
        self.arrays[key := f"array_{len(self.arrays)}"] = array if array.dtype.kind != "V" else widest(array)
        return f"{make}(np.load(Path(__file__).with_name({ARRAYS!r}))[{key!r}], {dtype})"


def copied(module: str, *names: str) -> str:
    """The source of these functions of ours, and of those that they call, without their annotations."""
    tree = ast.parse(Path(str(import_module(module).__file__)).read_text(encoding="utf-8"))
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    needed = list(names)
    for each in needed:
        used = {node.id for node in ast.walk(functions[each]) if isinstance(node, ast.Name)}
        needed += sorted(used & functions.keys() - set(needed))
    for node in (node for each in needed for node in ast.walk(functions[each])):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return "\n\n\n".join(ast.unparse(functions[each]) for each in needed)


def users_rewrite(spec: str) -> tuple[list[str], str]:
    """The imports and the lines that bind `rewrite` to the user's `file.py:name` or `module:name`."""
    source, _, name = spec.rpartition(":")
    root, path = Path(source), Path(source)
    while source.endswith(".py") and (root.parent / "__init__.py").exists():
        root = root.parent
    if not source.endswith(".py"):
        folder, load = "os.getcwd()", f"importlib.import_module({source!r})"
    elif root == path:
        folder, load = repr(str(path.parent)), f"types.SimpleNamespace(**runpy.run_path({source!r}))"
    else:
        module = ".".join(path.with_suffix("").relative_to(root.parent).parts)
        folder, load = repr(str(root.parent)), f"importlib.import_module({module!r})"
    is_plain = all(part.isidentifier() for part in name.split("."))
    found = f"{load}.{name}" if is_plain else f"operator.attrgetter({name!r})({load})"
    imports = [
        f"import {each}" for each in ("importlib", "operator", "runpy", "types") if f"{each}." in found
    ]
    return imports, f"sys.path.insert(0, {folder})\nrewrite = {found}"


_GUARDS = {
    "died": "if os.fork():  # The bug kills the process.\n"
    "    status = os.waitstatus_to_exitcode(os.wait()[1])\n"
    "    sys.exit(status if status in (0, 2) else 1)\n",
}
_LIMITS = {
    "hang": ("faulthandler", "faulthandler.dump_traceback_later(60, exit=True)\n"),
    "memory": ("resource", "resource.setrlimit(resource.RLIMIT_DATA, (8 * 2**30,) * 2)\n"),
}


def framed(script: Script, title: str, reason: str | None) -> str:
    module, limit = _LIMITS.get(reason or "", ("", ""))
    summary = "".join(each if each.isprintable() and each not in '\\"' else " " for each in title)
    imports = sorted(
        {*script.imports, *[f"import {module}"] * bool(module)}, key=lambda line: (line[0] == "f", line)
    )
    return (
        f'"""{summary}\n\nExits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""\n'
        f"import os, sys\n{_GUARDS.get(reason or '', '')}"
        "sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))\n"
        + "\n".join(imports)
        + f"\n\n{script.setup.strip()}\n\n"
        f"sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.\n{limit}{script.trial.strip()}\n"
    )
