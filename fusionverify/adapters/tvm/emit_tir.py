"""Loop programs as PrimFuncs, built from nodes: the parser would cost fifty times as much."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import tvm
from tvm import tirx

from fusionverify.adapters.tvm.spellings import AXIS_KINDS, CALLS, LOOP_KINDS, NODES, THREAD_BINDING
from fusionverify.adapters.tvm.versions import SBlock, SBlockRealize
from fusionverify.ir.dtypes import FLOATS, Number
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import (
    BARRIER,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Load,
    Loops,
    Region,
    Stmt,
    Store,
    Var,
)
from fusionverify.ir.walk import buffers_read, buffers_written


def emit_tir(program: Loops) -> Any:
    if program.opaque:
        raise Unsupported(program.opaque)
    emitter = _TirEmitter()
    params = [emitter.declare(buffer) for buffer in program.params]
    allocs = [emitter.declare(buffer) for buffer in program.allocs]
    root = SBlock([], [], [], "root", emitter.body(program.body), None, allocs)
    body = SBlockRealize([], _constant(1, "bool"), root)
    # Without `s_tir`, the printed text would not parse.
    return tirx.PrimFunc(params, body, tvm.ir.TupleType([]), _attributes())


@cache
def _attributes() -> Any:
    return tvm.ir.make_node("ir.DictAttrs", global_symbol="main", s_tir=True)


@cache
def _type(dtype: str) -> Any:
    return tvm.ir.PrimType(dtype)


@lru_cache(maxsize=1024)
def _constant(value: Number, dtype: str) -> Any:
    return tirx.IntImm(dtype, int(value))


@lru_cache(maxsize=1024)
def _constant_range(start: Number, extent: Number, dtype: str) -> Any:
    return tvm.ir.Range.from_min_extent(_constant(start, dtype), _constant(extent, dtype))


def _annotations(stmt: For | Block) -> dict[str, Any]:
    """A stored program is data, and these pragmas would link code of its own into the process that runs it."""
    for key, _ in stmt.annotations:
        if key.startswith("pragma_import"):
            raise Unsupported(f"the annotation {key}")
    return dict(stmt.annotations)


class _TirEmitter:
    def __init__(self) -> None:
        self._buffers: dict[str, Any] = {}
        self._scalars: set[str] = set()
        self._vars: dict[str, Any] = {}

    def declare(self, buffer: Buffer) -> Any:
        if buffer.scope == "size":
            return self.expr(Var(buffer.name, buffer.dtype))
        if buffer.scope == "value":
            self._scalars.add(buffer.name)
            native = tirx.Var(buffer.name, buffer.dtype)
        else:
            shape = [
                _constant(size, "int32") if isinstance(size, int) else self.expr(size)
                for size in buffer.shape
            ]
            native = tirx.decl_buffer(shape, buffer.dtype, buffer.name, scope=buffer.scope, layout=None)
        self._buffers[buffer.name] = native
        return native

    def _bind(self, var: Var) -> Any:
        native = self._vars[var.name] = tirx.Var(var.name, _type(var.dtype))
        return native

    def expr(self, expr: Expr) -> Any:
        if isinstance(expr, Var):
            return self._vars[expr.name] if expr.name in self._vars else self._bind(expr)
        if isinstance(expr, Const):
            is_float = expr.dtype in FLOATS  # The cache would take −0.0 for 0.0.
            return tirx.FloatImm(expr.dtype, expr.value) if is_float else _constant(expr.value, expr.dtype)
        if isinstance(expr, Load):
            native = self._buffers[expr.buffer]
            return (
                native if expr.buffer in self._scalars else tirx.BufferLoad(native, self._all(expr.indices))
            )
        op, operands = expr.op, self._all(expr.args)
        if op == "cast":
            return tirx.Cast(_type(expr.dtype), operands[0])
        return getattr(tirx, NODES.get(op) or CALLS.get(op) or _OTHERS[op])(*operands)

    def _all(self, exprs: Iterable[Expr]) -> list[Any]:
        return [self.expr(expr) for expr in exprs]

    def body(self, body: Sequence[Stmt]) -> Any:
        parts = [self._statement(stmt) for stmt in body]
        return parts[0] if len(parts) == 1 else tirx.SeqStmt(parts) if parts else tirx.Evaluate(0)

    def _statement(self, stmt: Stmt) -> Any:
        match stmt:
            case Store(buffer, indices, value):
                return tirx.BufferStore(self._buffers[buffer], self.expr(value), self._all(indices))
            case For():
                return self._loop(stmt)
            case If(condition, then, otherwise):
                return tirx.IfThenElse(
                    self.expr(condition), self.body(then), self.body(otherwise) if otherwise else None
                )
            case Block() if stmt == BARRIER:
                return tirx.Evaluate(tirx.op.tvm_storage_sync("shared"))
            case Block():
                return self._block(stmt)

    def _loop(self, loop: For) -> Any:
        start, extent, var = self.expr(loop.start), self.expr(loop.extent), self._bind(loop.var)
        kind = LOOP_KINDS.index(loop.kind) if loop.kind in LOOP_KINDS else THREAD_BINDING
        thread = (
            tirx.IterVar(None, tirx.Var("iter", loop.var.dtype), 1, loop.kind)
            if kind == THREAD_BINDING
            else None
        )
        return tirx.For(var, start, extent, kind, self.body(loop.body), thread, _annotations(loop) or None)

    def _range(self, start: Expr, extent: Expr) -> Any:
        if isinstance(start, Const) and isinstance(extent, Const):
            return _constant_range(start.value, extent.value, extent.dtype)
        if isinstance(start, Const):
            start = Const(start.value, extent.dtype)
        return tvm.ir.Range.from_min_extent(self.expr(start), self.expr(extent))

    def _regions(self, regions: Iterable[Region] | None, used: Any, block: Block) -> list[Any]:
        if regions is None:
            names = sorted(used((block,)) - self._scalars - {buffer.name for buffer in block.allocs})
            whole = (self._buffers[name] for name in names if name in self._buffers)
            return [tirx.BufferRegion(b, [tvm.ir.Range(size) for size in b.shape]) for b in whole]
        return [
            tirx.BufferRegion(self._buffers[region.buffer], [self._range(*span) for span in region.ranges])
            for region in regions
            if region.buffer not in self._scalars
        ]

    def _block(self, block: Block) -> Any:
        values = self._all(axis.binding for axis in block.axes)
        where = self.expr(block.where or Const(1, "bool"))
        axes = [
            tirx.IterVar(self._range(a.start, a.extent), self._bind(a.var), AXIS_KINDS[a.kind])
            for a in block.axes
        ]
        reads = self._regions(block.reads, buffers_read, block)
        writes = self._regions(block.writes, buffers_written, block)
        allocs = [self.declare(buffer) for buffer in block.allocs]
        init = self.body(block.init) if block.init else None
        native = SBlock(
            axes,
            reads,
            writes,
            block.name,
            self.body(block.body),
            init,
            allocs,
            None,
            _annotations(block),
        )
        return SBlockRealize(values, where, native)


_OTHERS = {"not": "Not", "select": "Select", "abs": "abs"}
