"""The adapter for our own programs and their JSON. Loop programs run natively through TVM."""

from pathlib import Path

import msgspec

from fusionverify.adapters.form import Runner, adapter
from fusionverify.ir import storage
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program

SUFFIX = ".json"


def emit(program: Program) -> Program:
    return program


lift = copy = emit


def adopt(value: object) -> Program | None:
    return value if isinstance(value, Program) else None


def replace_entry(original: Program, program: Program) -> Program:
    return program


def read(path: Path, entry: str | None) -> Program:
    return storage.read(path, Program)


def write(native: Program) -> bytes:
    return storage.dumps(native, indent=None).encode()


def show(native: Program) -> str:
    return str(native)


def freeze(native: Program) -> bytes:
    return msgspec.msgpack.encode(native)


def thaw(frozen: bytes) -> Program:
    program: Program = msgspec.msgpack.decode(frozen, type=Program)
    return program


def same(a: Program, b: Program) -> bool:
    return a == b


def declines(error: Exception) -> bool:
    return False


def build(native: Program) -> Runner:
    if not isinstance(native, Loops):
        raise Unsupported("a graph has no compiler of its own")
    tvm = adapter("tir")
    return tvm.build(tvm.emit(native))
