"""The adapter for our own programs and their JSON. Loop programs run natively through TVM."""

from pathlib import Path

from fusionverify.adapters.form import Runner, adapter
from fusionverify.ir import storage
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.interface import Interface
from fusionverify.ir.limits import check_count
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program

SUFFIX = ".json"
_OBJECTS_PER_NODE = 3


def emit(program: Program) -> Program:
    return program


copy = emit


def lift(native: Program, entry: str = "main") -> Program:
    return native


def interface(native: Program) -> Interface:
    """A graph that came from ONNX still goes by its names."""
    return Interface({"main": ""}, isinstance(native, Graph) and native.opset is not None)


def objection(native: Program) -> None:
    return None


def adopt(value: object) -> Program | None:
    return value if isinstance(value, Program) else None


def replace_entry(original: Program, program: Program) -> Program:
    return program


def read(path: Path, entry: str | None) -> Program:
    text = storage.read_text(path)
    check_count(text.count("{") // _OBJECTS_PER_NODE, path)
    return storage.loads(text, Program, path)


def write(native: Program) -> bytes:
    return storage.dumps(native, indent=None).encode()


def show(native: Program) -> str:
    return str(native)


freeze = write


def thaw(frozen: bytes) -> Program:
    return storage.loads(frozen.decode(), Program, "the program")


def same(a: Program, b: Program) -> bool:
    return a == b and repr(a) == repr(b)  # To `==`, −0.0 is 0.0.


def declines(error: Exception) -> bool:
    return False


def build(native: Program, entry: str = "main") -> Runner:
    if not isinstance(native, Loops):
        raise Unsupported("a graph has no compiler of its own")
    tvm = adapter("tir")
    return tvm.build(tvm.emit(native))
