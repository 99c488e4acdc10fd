"""Finding the user's own objects by `file.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from contextlib import redirect_stdout
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from fusionverify.ir.errors import UsageError, one_line


def load_object(spec: str) -> Any:
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise UsageError(f"{spec!r}: expected file.py:name or module:name")
    try:
        with redirect_stdout(sys.stderr):
            module = load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{source}: cannot be imported: {one_line(error)}") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"{source}: has nothing named {name!r}") from None


def _load_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def load_file(path: Path) -> ModuleType:
    """Import a file under a name of its own, so that a `strategies.py` or `tvm.py` shadows nothing."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    name = "_user_" + hashlib.sha256(bytes(path.resolve()) + path.read_bytes()).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.resolve())
        if spec is None or spec.loader is None:
            raise UsageError(f"{path}: not a Python file")
        if str(path.resolve().parent) not in sys.path:
            sys.path.append(str(path.resolve().parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
