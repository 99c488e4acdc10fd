"""The part of every repro.py that does not depend on the compiler. It imports only NumPy."""

import contextlib
import importlib
import os
import runpy
import subprocess
import sys
import traceback
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

FIXED, PRESENT, CANNOT_TELL = 0, 1, 2
_CHILD = "FUSIONVERIFY_REPRO_CHILD"
# The child's own answers differ from any code with which a dying rewrite is likely to exit.
_OFFSET = 70


class Blamed(Exception):
    """An error of the rewrite or of its result, as opposed to one of this script."""


def blame(what: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        raise Blamed(f"{what} raises {type(error).__name__}") from error


def load_target(source: str, name: str) -> Any:
    """`source` is a module's name or a file's path."""
    if source.endswith(".py"):
        path = Path(source)
        while (path.parent / "__init__.py").exists():
            path = path.parent
        sys.path.insert(0, str(path.parent))
        if path == Path(source):
            return attrgetter(name)(SimpleNamespace(**runpy.run_path(source)))
        source = ".".join(Path(source).with_suffix("").relative_to(path.parent).parts)
    sys.path.append(str(Path.cwd()))
    return attrgetter(name)(importlib.import_module(source))


def witness(finding: dict[str, Any]) -> list[Any]:
    arrays = []
    for name, dtype, shape, values in finding["witness"]:
        if values is None:
            with np.load(Path(sys.argv[0]).with_name("witness.npz")) as stored:
                values = stored[name]
        if dtype == "bfloat16":
            dtype = importlib.import_module("ml_dtypes").bfloat16
        arrays.append(np.array(values, dtype=object).astype(dtype).reshape(shape))
    return arrays


def compare(finding: dict[str, Any], before: list[Any], after: list[Any]) -> str | None:
    types = [[(array.dtype.name, array.shape) for array in side] for side in (before, after)]
    if types[0] != types[1]:
        return f"the outputs change from {types[0]} to {types[1]}"
    if finding["element"] is None:
        return None
    name, position, index = finding["element"]
    old, new = before[position][tuple(index)].item(), after[position][tuple(index)].item()
    if finding["reason"] == "ieee":
        equal = repr(old) == repr(new)
    else:
        equal = old == new or abs(old - new) <= finding["bound"]
    return None if equal else f"{name}{list(index)} is {old} before the rewrite and {new} after it"


def reproduce(
    finding: dict[str, Any],
    prepare: Callable[[], tuple[Any, Any]],
    parse: Callable[[Any], Any],
    examine: Callable[[dict[str, Any], Any, Any], str | None],
) -> int:
    """Run in a child process, so that a crash, a hang or a corrupted heap is reported too."""
    if os.environ.get(_CHILD):
        code = _attempt(finding, prepare, parse, examine)
        sys.stdout.flush()
        os._exit(_OFFSET + code)
    try:
        child = subprocess.run(
            [sys.executable, *sys.argv], env={**os.environ, _CHILD: "1"}, timeout=finding["timeout"]
        )
    except subprocess.TimeoutExpired:
        print(f"BUG: no result within {finding['timeout']} s")
        return PRESENT
    if child.returncode - _OFFSET in (FIXED, PRESENT, CANNOT_TELL):
        return child.returncode - _OFFSET
    print(f"BUG: the process died with status {child.returncode}")
    return PRESENT


def _attempt(
    finding: dict[str, Any],
    prepare: Callable[[], tuple[Any, Any]],
    parse: Callable[[Any], Any],
    examine: Callable[[dict[str, Any], Any, Any], str | None],
) -> int:
    try:
        source, rewrite = prepare()
        before = parse(source)
    except Exception:
        traceback.print_exc()
        print("The program or the rewrite cannot be loaded here.")
        return CANNOT_TELL
    if finding["reason"] == "memory" and Path("/proc/self/statm").exists():
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + finding["memory"],) * 2)
    steps = [finding["step"]] if finding["step"] else []

    def call(program: Any) -> Any:
        result = blame("the rewrite", rewrite, program, *steps)
        is_foreign = type(result).__module__.partition(".")[0] != type(program).__module__.partition(".")[0]
        if result is not None and is_foreign and not finding["fusion"]:
            raise Blamed(f"the rewrite returns a {type(result).__name__}, not a program")
        return result

    try:
        for earlier in finding["earlier"]:
            with contextlib.suppress(Exception):
                rewrite(parse(earlier.decode() if isinstance(source, str) else earlier))
        for _ in range(finding["tries"]):
            if defect := examine(finding, before, call):
                break
    except Blamed as error:
        if type(error.__cause__).__name__ in ("ScheduleError", "Declined"):
            print("OK: the rewrite declines this program")
            return FIXED
        traceback.print_exception(error.__cause__ or error)
        defect = str(error)
    except Exception:
        traceback.print_exc()
        print("The check itself cannot run here.")
        return CANNOT_TELL
    print(f"BUG: {defect}" if defect else "OK: the bug does not show")
    return PRESENT if defect else FIXED
