"""The adapter for TVM modules."""

import json
import shutil
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from msgspec.structs import replace

from fusionverify.adapters.protocol import Compiler, Names, Native, Runner
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.adapters.spelling import spelt
from fusionverify.adapters.tvm import oclgrind, repro, running
from fusionverify.adapters.tvm.emit_relax import SPELLINGS, emit_relax, names_of
from fusionverify.adapters.tvm.emit_tir import emit_tir
from fusionverify.adapters.tvm.fields import unknown
from fusionverify.adapters.tvm.lift_relax import lift_relax
from fusionverify.adapters.tvm.lift_tir import lift_tir
from fusionverify.adapters.tvm.relax_values import result_type
from fusionverify.adapters.tvm.script import read_script
from fusionverify.adapters.tvm.spellings import NO_DATAFLOW, ORIGINS
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Malformed, Unsupported, UsageError, one_line
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.interface import Interface, Objection
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, outline, symbolic_sizes
from fusionverify.ir.reasons import Reason

# Scalar operations that take unoptimised code a few milliseconds.
_QUICKLY_RUN = 10**6
_SIMULATED = "fusionverify.simulated"


def _in_oclgrind(function: Any, inputs: Any) -> list[Any]:
    """What Oclgrind finds is an error of the run, and anything else only keeps it from running."""
    try:
        return oclgrind.simulated(function, inputs)
    except AssertionError:
        raise
    except Exception as error:
        raise Unsupported(f"TVM's OpenCL does not run here: {one_line(error)}") from None


def _nesting(kind: Any) -> str:
    if not isinstance(kind, tvm.ir.TupleType):
        return "_"
    return f"({', '.join(map(_nesting, kind.fields))}{',' * (len(kind.fields) == 1)})"


def _script(native: Native, with_constants: bool) -> str:
    functions = list(native.functions.values())
    alone = len(functions) == 1 and isinstance(functions[0], tvm.tirx.PrimFunc)
    try:
        lines = str((functions[0] if alone else native).script(show_meta=with_constants)).splitlines()
    except Exception as error:
        # The printer rebuilds some expressions, and refuses ill-typed ones that a pass has made.
        why = f"# TVM cannot print this program: {one_line(error)}"
        if not with_constants:
            return why
        stored = str(tvm.ir.save_json(native))
        return f"{why}\n# Read it as FILE:module.\nimport tvm\n\nmodule = tvm.ir.load_json({stored!r})"
    return "\n".join(line for line in lines if not line.startswith("# from tvm")).strip()


class Tvm(Compiler):
    has_checker, reports_faults, dialects = True, True, ("relax.",)

    def adopt(self, value: object) -> Native | None:
        return running.as_module(value)

    def copy(self, native: Native) -> Native:
        return running.copy_module(native)

    def form_of(self, native: Native) -> str:
        return "relax" if any(isinstance(f, tvm.relax.Function) for f in native.functions.values()) else "tir"

    def as_written(self, graph: Graph) -> Graph:
        return spelt(graph, SPELLINGS)

    def names(self, node: Node, graph: Graph) -> Names:
        return names_of(node)

    def emit(self, program: Program) -> Any:
        if not isinstance(program, Loops):
            return emit_relax(program)
        return tvm.IRModule({"main": emit_tir(program)})

    def on_its_backend(self, native: Native) -> Native | None:
        is_bound = self.form_of(native) == "tir" and running.for_accelerators(native)
        return native.with_attr(_SIMULATED, True) if is_bound and shutil.which(oclgrind.SIMULATOR) else None

    def lift(self, native: Native, entry: str = "main") -> Program:
        if entry not in native:
            raise Malformed(Reason.INTERFACE, f"the module has no function named {entry}")
        return (
            lift_relax(native, entry)
            if isinstance(native[entry], tvm.relax.Function)
            else lift_tir(native[entry])
        )

    def example(self, native: Native) -> Program:
        program, entry = super().example(native), next(iter(running.exported(native)), "main")
        if isinstance(program, Loops):
            return program
        function = native[entry]
        plain = (
            (str(key), value) for key, value in (function.attrs or {}).items() if isinstance(value, int | str)
        )
        habits = [(key, json.dumps(value)) for key, value in plain if key != ORIGINS]
        has_dataflow = any(isinstance(block, tvm.relax.DataflowBlock) for block in function.body.blocks)
        return replace(program, habits=(*habits, *[(NO_DATAFLOW, "")] * (not has_dataflow)))

    def interface(self, native: Native) -> Interface:
        functions = running.exported(native)
        return Interface(
            {
                name: _nesting(result_type(f)) if isinstance(f, tvm.relax.Function) else ""
                for name, f in functions.items()
            },
            attributes=unknown(native.attrs)
            | {
                f"{key} of {name}": value
                for name, f in functions.items()
                for key, value in unknown(f.attrs).items()
            },
        )

    def objection(self, native: Native) -> Objection | None:
        try:
            running.verify(native)
        except Exception as error:
            return Objection(f"TVM's check of well-formedness rejects it: {one_line(error)}")
        return None

    def read(self, path: Path, entry: str | None = None) -> Any:
        value = read_script(path, entry)
        if (module := self.adopt(value)) is None:
            raise UsageError(
                f"{path}: {entry or 'it'} is a {type(value).__name__}, not a TVM function or module"
            )
        return module

    def show(self, native: Native) -> str:
        return _script(native, with_constants=False)

    def write(self, native: Native) -> bytes:
        return f"{_script(native, with_constants=True)}\n".encode()

    def freeze(self, native: Native) -> bytes:
        return str(tvm.ir.save_json(native)).encode()

    def thaw(self, frozen: bytes) -> Any:
        return tvm.ir.load_json(frozen.decode())

    def same(self, a: Native, b: Native) -> bool:
        return bool(tvm_ffi.structural_equal(a, b))

    def build(self, native: Native, entry: str = "main") -> Runner:
        """Raises `Unsupported` for what only an accelerator can run, so that LLVM's refusal is not held against it."""
        if _SIMULATED in (native.attrs or ()):
            return partial(_in_oclgrind, native[entry])
        if needs := running.for_accelerators(native):
            raise Unsupported(f"{needs[0]} needs an accelerator")
        usual = cache(lambda: running.build(native, entry))
        if (ports := self._plain_ports(native, entry)) is None:
            return usual()
        quick = running.build(native, entry, quickly=True)
        return lambda inputs: (quick if [(x.shape, x.dtype) for x in inputs] == ports else usual())(inputs)

    def _plain_ports(self, native: Native, entry: str) -> list[tuple[tuple[int, ...], Any]] | None:
        """The inputs of a small program that is modelled whole, so that on these no check of an argument can fail."""
        with suppress(Malformed, Unsupported, RecursionError):
            program = self.lift(native, entry)
            if not (program.unread or symbolic_sizes(program)):
                inputs, _, work, gap = outline(program)
                if not gap and work <= _QUICKLY_RUN:
                    return [(port.shape, numpy_type(port.dtype)) for port in inputs]
        return None

    def script(self, failure: Failure) -> Script:
        return repro.script(failure)

    def declines(self, error: Exception) -> bool:
        return isinstance(error, tvm.s_tir.ScheduleError)

    def replace_entry(self, original: Native, program: Program) -> Any:
        holder = original.mod if isinstance(original, tvm.s_tir.Schedule) else original
        if isinstance(holder, tvm.IRModule):
            module = self.copy(holder)
            name = "main" if "main" in module else module.get_global_vars()[0].name_hint
            module[name] = self.replace_entry(module[name], program)
            return module
        new = self.emit(program)["main"]
        if isinstance(new, tvm.relax.Function):
            kept = {str(key): value for key, value in (holder.attrs or {}).items() if key != ORIGINS}
            return new.with_attr(kept) if kept else new
        return tvm.tirx.PrimFunc(new.params, new.body, holder.ret_type, holder.attrs)
