"""The loop form: nests of blocks with spatial and reduction axes, as in TVM's TIR, and how they print."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from fusionverify.ir.printing import show_element, show_number
from fusionverify.ir.scalars import SCALARS


class Data(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Immutable plain data that round-trips through JSON."""


class Const(Data, frozen=True, tag="const"):
    value: int | float
    dtype: str = "int32"


class Var(Data, frozen=True, tag="var"):
    """A loop variable, a block axis or a symbolic size."""

    name: str
    dtype: str = "int32"


class Load(Data, frozen=True, tag="load"):
    buffer: str
    indices: tuple[Expr, ...]
    dtype: str


class Op(Data, frozen=True, tag="op"):
    op: str
    args: tuple[Expr, ...]
    dtype: str


Expr: TypeAlias = Const | Var | Load | Op
Annotations: TypeAlias = tuple[tuple[str, bool | int | float | str], ...]


class Buffer(Data, frozen=True):
    """A tensor. Two scopes mark scalar parameters: `value` is loaded, and `size` is a `Var`."""

    name: str
    shape: tuple[int | Expr, ...]
    dtype: str
    scope: str = "global"


class Region(Data, frozen=True):
    """A box of a buffer, as one (start, extent) for each dimension."""

    buffer: str
    ranges: tuple[tuple[Expr, Expr], ...]


class Axis(Data, frozen=True):
    var: Var
    kind: Literal["spatial", "reduce", "opaque"]
    extent: Expr
    binding: Expr
    start: Expr = Const(0)


class Store(Data, frozen=True, tag="store"):
    buffer: str
    indices: tuple[Expr, ...]
    value: Expr


class For(Data, frozen=True, tag="for"):
    """`kind` is `serial`, `unrolled`, `parallel`, `vectorized` or the name of a thread."""

    var: Var
    extent: Expr
    body: tuple[Stmt, ...]
    start: Expr = Const(0)
    kind: str = "serial"
    annotations: Annotations = ()


class If(Data, frozen=True, tag="if"):
    condition: Expr
    then: tuple[Stmt, ...]
    otherwise: tuple[Stmt, ...] = ()


class Block(Data, frozen=True, tag="block"):
    """`init` runs whenever every reduction axis is at its start. Regions of None are undeclared."""

    name: str
    axes: tuple[Axis, ...]
    body: tuple[Stmt, ...]
    init: tuple[Stmt, ...] = ()
    where: Expr | None = None
    reads: tuple[Region, ...] | None = None
    writes: tuple[Region, ...] | None = None
    allocs: tuple[Buffer, ...] = ()
    annotations: Annotations = ()


Stmt: TypeAlias = Store | For | If | Block
BARRIER = Block("barrier", (), (), annotations=(("barrier", "shared"),))
"""Here each thread of a GPU block waits for the others."""
INNERMOST = "fusionverify.innermost"
"""On the outermost loop of a kernel, the axis of threads that the compiler puts innermost."""
UNREDUCED = ("fusionverify.across_threads", 0)
"""Marks a block with an init that the compiler does not take for a reduction, so that each thread runs it alone."""


def is_bound(stmt: Stmt) -> bool:
    """Whether it is a loop whose iterations are GPU threads, or blocks of them."""
    return isinstance(stmt, For) and stmt.kind not in ("serial", "unrolled", "parallel", "vectorized")


class Loops(Data, frozen=True, tag="loops"):
    """A loop program. Every parameter is both an input and an output. `unread` and `opaque` are as for a graph."""

    params: tuple[Buffer, ...]
    allocs: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    unread: tuple[str, ...] = ()
    opaque: str = ""

    def __str__(self) -> str:
        header = f"loops({', '.join(map(_show_buffer, self.params))}):"
        allocs = (f"  alloc {_show_buffer(buffer)}" for buffer in self.allocs)
        return "\n".join([header, *allocs, *_indented(self.body)])


def show_expr(expr: int | Expr, context: int = 0) -> str:
    match expr:
        case int():
            return str(expr)
        case Const(value, dtype):
            return show_number(value, dtype)
        case Var(name):
            return name
        case Load(buffer, indices):
            return show_element(buffer, map(show_expr, indices))
        case Op(name, args, dtype):
            _, _, symbol, level = SCALARS[name]
            if symbol is None:
                return f"{dtype if name == 'cast' else name}({', '.join(map(show_expr, args))})"
            text = f"{show_expr(args[0], level)} {symbol} {show_expr(args[1], level + 1)}"
            return f"({text})" if level < context else text


def _show_buffer(buffer: Buffer) -> str:
    return f"{buffer.name}: {show_element(buffer.dtype, map(show_expr, buffer.shape))}"


def _show_region(region: Region) -> str:
    spans = (
        show_expr(start) + ("" if isinstance(size, Const) and size.value == 1 else f" +: {show_expr(size)}")
        for start, size in region.ranges
    )
    return show_element(region.buffer, spans)


def _show_range(start: Expr, extent: Expr) -> str:
    from_zero = isinstance(start, Const) and start.value == 0
    return show_expr(extent) if from_zero else f"{show_expr(start)} +: {show_expr(extent)}"


def _indented(body: Iterable[Stmt]) -> Iterator[str]:
    return (f"  {line}" for stmt in body for line in _lines(stmt))


def _lines(stmt: Stmt) -> Iterator[str]:
    match stmt:
        case Store(buffer, indices, value):
            yield f"{show_element(buffer, map(show_expr, indices))} = {show_expr(value)}"
        case For():
            kind = "range" if stmt.kind == "serial" else stmt.kind
            yield f"for {stmt.var.name} in {kind}({_show_range(stmt.start, stmt.extent)}):"
            yield from _indented(stmt.body)
        case If(condition, then, otherwise):
            yield f"if {show_expr(condition)}:"
            yield from _indented(then)
            if otherwise:
                yield "else:"
                yield from _indented(otherwise)
        case Block():
            yield from _block_lines(stmt)


def _block_lines(block: Block) -> Iterator[str]:
    axes = ", ".join(
        f"{a.var.name} = {a.kind}({_show_range(a.start, a.extent)}, {show_expr(a.binding)})"
        for a in block.axes
    )
    yield f"block {block.name}({axes})" + (f" where {show_expr(block.where)}:" if block.where else ":")
    for word, regions in (("reads", block.reads), ("writes", block.writes)):
        if regions:
            yield f"  {word} {', '.join(map(_show_region, regions))}"
    yield from (f"  alloc {_show_buffer(buffer)}" for buffer in block.allocs)
    if block.init:
        yield "  init:"
        yield from (f"  {line}" for line in _indented(block.init))
    yield from _indented(block.body)
