"""Our own programs as a compiler's. Loop programs run natively through TVM."""

from pathlib import Path

from fusionverify.adapters.builtin import repro
from fusionverify.adapters.protocol import Compiler, Runner
from fusionverify.adapters.registry import runtime, translator
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.ir import storage
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.interface import Interface
from fusionverify.ir.limits import check_count
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program

_OBJECTS_PER_NODE = 3


class Builtin(Compiler):
    def adopt(self, value: object) -> Program | None:
        return value if isinstance(value, Program) else None

    def lift(self, native: Program, entry: str = "main") -> Program:
        return native

    def emit(self, program: Program) -> Program:
        return program

    def copy(self, native: Program) -> Program:
        return native

    def form_of(self, native: Program) -> str:
        return "graph" if isinstance(native, Graph) else "loops"

    def interface(self, native: Program) -> Interface:
        """A graph that came from ONNX still goes by its names."""
        return Interface({"main": ""}, isinstance(native, Graph) and native.opset is not None)

    def read(self, path: Path, entry: str | None = None) -> Program:
        text = storage.read_text(path)
        check_count(text.count("{") // _OBJECTS_PER_NODE, path)
        return storage.loads(text, Program, path)

    def write(self, native: Program) -> bytes:
        return storage.dumps(native, indent=None).encode()

    def thaw(self, frozen: bytes) -> Program:
        return storage.loads(frozen.decode(), Program, "the program")

    def show(self, native: Program) -> str:
        return str(native)

    def same(self, a: Program, b: Program) -> bool:
        return a is b or (a == b and repr(a) == repr(b))  # To `==`, −0.0 is 0.0.

    def script(self, failure: Failure) -> Script:
        return repro.script(failure)

    def runs(self, program: Program) -> bool:
        return isinstance(program, Loops)

    def build(self, native: Program, entry: str = "main") -> Runner:
        if not isinstance(native, Loops):
            raise Unsupported("a graph has no compiler of its own")
        return runtime("tir").build(translator("tir").emit(native))
