"""What an adapter provides, and programs as plain data that can cross between processes."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from fusionverify.ir.backend import Shaken
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.interface import Interface, Objection
from fusionverify.ir.programs import Program

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class Feed(list[Array]):
    """Inputs with their names, for a compiler that goes by name. The rest is as for `Backend`."""

    names: Sequence[str] = ()
    wanted: Sequence[str] = ()
    shaken: Shaken = {}
    literally: bool = False


class Adapter(Protocol):
    """A module with these names. A `native` is a program as the compiler's own object."""

    SUFFIX: str

    def emit(self, program: Program) -> Any: ...
    def lift(self, native: Any, entry: str = "main") -> Program: ...

    def interface(self, native: Any) -> Interface: ...

    def objection(self, native: Any) -> Objection | None: ...
    def read(self, path: Path, entry: str | None) -> Any: ...
    def write(self, native: Any) -> bytes: ...
    def show(self, native: Any) -> str: ...
    def freeze(self, native: Any) -> bytes: ...
    def thaw(self, frozen: bytes) -> Any: ...
    def copy(self, native: Any) -> Any: ...
    def same(self, a: Any, b: Any) -> bool: ...
    def declines(self, error: Exception) -> bool: ...
    def build(self, native: Any, entry: str = "main") -> Runner: ...

    def replace_entry(self, original: Any, program: Program) -> Any:
        """`program` in the place of the entry of `original`, which keeps its kind and attributes."""

    def adopt(self, value: object) -> Any:
        """The native program that a rewrite or a caller means by `value`, or None."""


_ADAPTERS = {
    "tir": "tvm.adapter",
    "relax": "tvm.adapter",
    "loops": "own",
    "graph": "own",
    "onnx": "onnx.adapter",
}
_SUFFIXES = {".py": "tir", ".json": "loops", ".onnx": "onnx"}
_PACKAGES = {"tvm": "tir", "tvm_ffi": "tir", "fusionverify": "loops", "onnx": "onnx", "onnx_ml_pb2": "onnx"}
INSTALL_ONNX = "install fusionverify with its extra, as in pip install '.[onnx]'"
FORMS = tuple(_ADAPTERS)
SUFFIXES = tuple(_SUFFIXES)


def adapter(form: str) -> Adapter:
    if form not in _ADAPTERS:
        raise UsageError(f"unknown form {form!r}: choose from {', '.join(FORMS)}")
    if form == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UsageError(f"ONNX is unavailable: {INSTALL_ONNX}")
    module: Any = importlib.import_module(f"{__package__}.{_ADAPTERS[form]}")
    result: Adapter = module
    return result


def form_of_file(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"{path}: not a program file: expected a name that ends in {', '.join(SUFFIXES)}")
    return _SUFFIXES[path.suffix.lower()]


def form_of_object(value: object) -> str:
    for kind in type(value).__mro__:
        form = _PACKAGES.get(kind.__module__.partition(".")[0])
        if form and adapter(form).adopt(value) is not None:
            return form
    raise UsageError(f"expected a program, a compiler's module or a path, and got {type(value).__name__}")


class Obstacle(NamedTuple):
    """Why a native program could not be lifted."""

    verdict: Literal["invalid", "unknown"]
    reason: str
    detail: str


class Subject(Struct, frozen=True):
    """One side of a pair. `frozen` is what runs natively, `file` what is stored and `text` what is shown.

    `program` is the function `entry`, and `others` are the further ones that the interface exports.
    """

    form: str
    program: Program | Obstacle
    frozen: bytes = b""
    file: bytes = b""
    text: str = ""
    entry: str = "main"
    others: dict[str, Program | Obstacle] = {}
    interface: Interface | None = None
    objection: Objection | None = None

    def at(self, entry: str) -> "Subject":
        return self if entry == self.entry else replace(self, entry=entry, program=self.others[entry])

    @property
    def runs_natively(self) -> bool:
        return self.form not in ("loops", "graph") or not isinstance(self.program, Graph)


def _lifted(tool: Adapter, native: Any, entry: str) -> Program | Obstacle:
    try:
        return tool.lift(native, entry)
    except Malformed as defect:
        return Obstacle("invalid", defect.reason, defect.detail)
    except Unsupported as gap:
        return Obstacle("unknown", "not-modelled", f"{gap} is not modelled")
    except RecursionError:
        return Obstacle("unknown", "limit", "the program is past the limit on nesting depth")


def capture(form: str, native: Any, whole: bool = True) -> Subject:
    """Lift a native program. Printing and freezing cost more than judging, so they need `whole`."""
    tool = adapter(form)
    interface = tool.interface(native)
    entry, *others = interface.exports or ["main"]
    subject = Subject(
        form,
        _lifted(tool, native, entry),
        entry=entry,
        others={name: _lifted(tool, native, name) for name in others},
        interface=interface,
    )
    return completed(subject, native) if whole else subject


def completed(subject: Subject, native: Any) -> Subject:
    tool = adapter(subject.form)
    frozen = tool.freeze(native)
    file = frozen if tool.write is tool.freeze else tool.write(native)
    return replace(
        subject, frozen=frozen, file=file, text=tool.show(native), objection=tool.objection(native)
    )
