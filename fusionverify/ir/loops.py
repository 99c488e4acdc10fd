"""The loop form: nests of blocks with spatial and reduction axes, as in TVM's TIR."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct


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


class Loops(Data, frozen=True, tag="loops"):
    """A loop program. Every parameter is both an input and an output. `unread` and `opaque` are as for a graph."""

    params: tuple[Buffer, ...]
    allocs: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    unread: tuple[str, ...] = ()
    opaque: str = ""

    def __str__(self) -> str:
        from fusionverify.ir.printing import show_loops

        return show_loops(self)
