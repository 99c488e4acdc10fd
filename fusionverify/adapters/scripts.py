"""What a repro.py is made of, whatever the compiler. Text from users enters it only as Python literals."""

import ast
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, FOREIGN, Array, widest
from fusionverify.ir.printing import show_number

_LONGEST_LITERAL, _FEW, _WIDTH = 400, 3, 110
ARRAYS = "arrays.npz"
_KEYS = {"fusion": "fusion", "before": "before_source", "after": "after_source"}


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
    `after` is the result that was seen, for a compiler with a checker. With `fusion`, the rewrite is an analyzer.
    Where there is no rewrite, `sources` say where the two sides are defined.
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
    after: Any = None
    fusion: str | None = None
    form: str = ""
    sources: Sequence[str] = ()


class Script(NamedTuple):
    """An error in `setup` means that it cannot run, and one in `trial` is the bug. `arrays` lie in a file beside it.

    `fresh` undoes what an earlier script may have left in the same process. `files` lie beside it too.
    With `is_readable`, it holds the program as text for people. `plainer` are versions of it that may no longer
    fail, the best first: they are run, and the first that fails in the same way is the one that is stored.
    It `needs` the program of that name, if there is one.
    """

    imports: Sequence[str]
    setup: str
    trial: str
    arrays: Mapping[str, Array] = {}
    fresh: str = ""
    files: Mapping[str, bytes] = {}
    is_readable: bool = True
    plainer: Sequence["Script"] = ()
    needs: str = ""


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
        self._has_foreign = False

    @property
    def imports(self) -> list[str]:
        for_files = ["from pathlib import Path", "import numpy as np"] * bool(self.arrays)
        return for_files + ["import ml_dtypes"] * self._has_foreign

    def dtype(self, name: str) -> str:
        self._has_foreign |= name in FOREIGN and self._library == "np"
        return f"torch.{name}" if self._library == "torch" else repr(name)

    def assignment(self, name: str, array: Array) -> str:
        filled = np.argwhere((widest(array) != 0) | np.signbit(array.astype(float)))
        if not 0 < len(filled) <= _FEW < array.size // 2:
            return f"{name} = {self.expression(array)}"
        writes = (
            f"{name}[{', '.join(map(str, at))}] = {self._number(array[tuple(at)], array)}" for at in filled
        )
        return "\n".join([f"{name} = {self.expression(np.zeros_like(array))}", *writes])

    def collection(
        self, name: str, values: Mapping[str, Any] | Sequence[Any], labels: Sequence[str] = ()
    ) -> str:
        """A dictionary or a list of arrays and numbers. `labels` name the items of a list in comments."""
        is_named = isinstance(values, Mapping)
        items, writes = [], list[str]()
        for key, value in values.items() if isinstance(values, Mapping) else enumerate(values):
            if isinstance(value, np.ndarray):
                first, *rest = self.assignment(place := f"{name}[{key!r}]", value).split("\n")
                text, writes = first.removeprefix(f"{place} = "), writes + rest
            else:
                text = self._number(value, np.asarray(value))
            items.append(f"{key!r}: " * is_named + text)
        start, end = "{}" if is_named else "[]"
        margin = " " * (len(name) + 4)
        text = wrapped(f"{name} = {start}{', '.join(items)}{end}", margin, r"(?<='\),) |(?<=\],) (?=\[)")
        remark = f"  # {', '.join(labels)}" if labels and all(each.isidentifier() for each in labels) else ""
        return "\n".join([text + remark, *writes])

    def _number(self, value: Any, array: Array) -> str:
        number = widest(np.asarray(value)).item()
        if not math.isfinite(number):
            return f'float("{number}")'
        if number == 0 and math.copysign(1, number) < 0:
            return "-0.0"
        text = show_number(number, array.dtype.name) if array.dtype.name in FLOATS else str(int(number))
        return (
            text if array.dtype.type(float(text)) == value or array.dtype.name not in FLOATS else repr(number)
        )

    def nested(self, values: Array) -> str:
        if not np.ndim(values):
            return self._number(values, values)
        return f"[{', '.join(self.nested(each) for each in values)}]"

    def expression(self, array: Array) -> str:
        library, dtype = self._library, f"dtype={self.dtype(array.dtype.name)}"
        make = "torch.tensor" if library == "torch" else "np.array"
        if array.size != 1 and array.tobytes() == array.ravel()[:1].tobytes() * array.size:
            value = self._number(array.flat[0], array) if array.size else "0"
            plain = {"0": "zeros", "1": "ones"}.get(value)
            start = f"{plain}({array.shape}" if plain else f"full({array.shape}, {value}"
            return f"{library}.{start}, {dtype})"
        if array.size <= _LONGEST_LITERAL:
            return f"{make}({self.nested(array)}, {dtype})"
        self.arrays[key := f"array_{len(self.arrays)}"] = (
            widest(array) if array.dtype.name in FOREIGN else array
        )
        return f"{make}(np.load(Path(__file__).with_name({ARRAYS!r}))[{key!r}], {dtype})"


def wrapped(line: str, margin: str, breaks: str) -> str:
    """A long line as several. `breaks` matches the spaces at which it may be broken."""
    first, *parts = re.split(breaks, line)
    lines = [first]
    for part in parts:
        lines[-1:] = [f"{lines[-1]} {part}"] if len(lines[-1] + part) < _WIDTH else [lines[-1], margin + part]
    return "\n".join(lines)


def quoted(text: str) -> str:
    """A literal of several lines that the text cannot close. Its value has a line break more at each end."""
    escaped = "".join(x if x == "\n" or (x.isprintable() and x != "\\") else ascii(x)[1:-1] for x in text)
    return '"""\n' + escaped.replace('"""', '\\"\\"\\"') + '\n"""'


def beside(name: str) -> str:
    """An expression for the path of one of a script's files."""
    return f"os.path.join(os.path.dirname(__file__), {name!r})"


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


def users_rewrite(spec: str, variable: str = "rewrite") -> tuple[list[str], str]:
    """The imports and the lines that bind `variable` to the user's `file.py:name` or `module:name`."""
    source, _, name = spec.rpartition(":")
    if re.fullmatch(r"fusionverify(\.\w+)*:\w+", spec) and not source.endswith(".py"):
        return [f"import {source}"], f"{variable} = {source}.{name}"
    if source.endswith(".py"):
        prelude, load = _users_file(Path(source), _KEYS.get(variable, "rewrite"))
    else:
        prelude, load = "sys.path.insert(0, os.getcwd())", f"importlib.import_module({source!r})"
    is_plain = all(part.isidentifier() for part in name.split("."))
    found = f"{load}.{name}" if is_plain else f"operator.attrgetter({name!r})({load})"
    lines = f"{prelude}\n{variable} = {found}"
    modules = ("contextlib", "importlib", "json", "operator", "runpy", "types")
    return [f"import {each}" for each in modules if f"{each}." in lines], lines


def _users_file(path: Path, key: str) -> tuple[str, str]:
    """The lines that find it, and the expression that loads it.

    A repro gets published, so the absolute path stays in the finding's record, under `key`. Where that is
    missing or out of date, the file is looked for from the working folder.
    """
    root = path
    while (root.parent / "__init__.py").exists() and root.parent != root:
        root = root.parent
    within = path.relative_to(root.parent)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else within
    prelude = (
        f"source = {str(shown)!r}\n"
        "with contextlib.suppress(OSError):  # The finding's record says where the file was.\n"
        f"    record = json.load(open({beside('finding.json')}))\n"
        f"    source = os.path.realpath(record[{key!r}].rpartition(':')[0], strict=True)\n"
        f"sys.path.insert(0, os.path.abspath(os.path.join(source, {'../' * len(within.parts)!r})))"
    )
    if root == path:
        return prelude, "types.SimpleNamespace(**runpy.run_path(source))"
    return prelude, f"importlib.import_module({'.'.join(within.with_suffix('').parts)!r})"


def users_call(arguments: str, *refusals: str) -> str:
    """The lines that bind `after`. `refusals` name the errors with which a rewrite declines."""
    return (
        f"try:\n    after = rewrite({arguments})\nexcept BaseException as error:  # To decline is no bug.\n"
        f'    assert type(error).__name__ in {refusals!r}, f"the rewrite raises {{error!r}}"\n    sys.exit(0)'
    )


def earlier_calls(programs: Sequence[str], function: str = "rewrite") -> str:
    return (
        f"for earlier in [{', '.join(programs)}]:\n"
        f"    try:\n        {function}(earlier)  # The bug needs these calls first.\n    except Exception:\n        pass"
    )


def repeated(lines: Sequence[str], tries: int) -> str:
    text = "\n".join(filter(None, lines))
    return f"for _ in range({tries}):\n{textwrap.indent(text, '    ')}" if tries > 1 else text


def equality(what: str) -> str:
    return f'assert actual == expected, f"{what}: expected {{expected}}, actual {{actual}}"'


def comparison(failure: Failure, names: Sequence[str] = ()) -> str:
    """The lines that compare the lists of arrays `expected` and `actual`, whose items have these names."""
    if failure.element is None and failure.reason in ("out-of-bounds", "unwritten"):
        return "for old, new in zip(expected, actual):\n    np.testing.assert_allclose(new, old, rtol=1e-3, atol=1e-5)"
    if failure.element is None:
        return (
            "for old, new in zip(expected, actual, strict=True):\n"
            "    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)\n"
            '    assert new == old, f"type and shape: expected {old}, actual {new}"'
        )
    position, index, limit = failure.element
    name = names[position] if position < len(names) and names[position].isidentifier() else "result"
    at = ", ".join(map(str, index)) or "()"
    element = name + f"[{at}]" * bool(index)
    test = f"new == old or abs(new - old) <= {limit!r}" if limit else "new == old"
    return (
        f"old, new = expected[{position}][{at}].item(), actual[{position}][{at}].item()\n"
        f"assert {'str(new) == str(old)' if failure.reason == 'ieee' else test}, "
        f'f"{element}: expected {{old}}, actual {{new}}"'
    )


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
    modules = [line.removeprefix("import ") for line in imports if line.startswith("import ")]
    joined = wrapped(f"import {', '.join(modules)}", "import ", "(?<=,) ").replace(",\n", "\n")
    imports = [*[joined] * bool(modules), *imports[len(modules) :]]
    may_start_onnxruntime = any("onnx" in line for line in imports)
    quiet = 'os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")\n' * may_start_onnxruntime
    return (
        f'"""{summary}\nExits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""\n'
        f"import os, sys\n{quiet}{_GUARDS.get(reason or '', '')}"
        "sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))\n"
        + "\n".join(imports)
        + f"\n\n{script.setup.strip()}\n\n"
        f"sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.\n{limit}{script.trial.strip()}\n"
    )
