"""Short ways to write loop programs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from fusionverify.ir.dtypes import Number, stored
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, Load, Op, Region, Stmt, Store, Var
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.walk import loads


def const(value: Number, dtype: str = "int32") -> Const:
    return Const(stored(value, dtype), dtype)


@lru_cache(maxsize=1024)
def integer(value: int, dtype: str) -> Const:
    """One object for each, which is quicker to send to another process. Floats cannot share: 0.0 == -0.0."""
    return const(value, dtype)


def op(name: str, *args: Expr | Number) -> Op:
    """An operation whose plain numbers take the type of its last other operand."""
    dtype = next(arg.dtype for arg in reversed(args) if not isinstance(arg, int | float))
    operands = tuple(const(arg, dtype) if isinstance(arg, int | float) else arg for arg in args)
    return Op(name, operands, "bool" if name in COMPARISONS else dtype)


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Op("cast", (value,), dtype)


def as_expr(size: int | Expr) -> Expr:
    return Const(size) if isinstance(size, int) else size


def load(buffer: Buffer, *indices: Expr | int) -> Load:
    return Load(buffer.name, tuple(map(as_expr, indices)), buffer.dtype)


def nest(loops: Iterable[tuple[Var, Expr]], body: Sequence[Stmt]) -> tuple[Stmt, ...]:
    """`body` inside loops given as (variable, extent), outermost first."""
    result = tuple(body)
    for var, extent in reversed(list(loops)):
        result = (For(var, extent, result, Const(0, var.dtype)),)
    return result


def point(access: Load | Store) -> Region:
    return Region(access.buffer, tuple((index, integer(1, index.dtype)) for index in access.indices))


def with_regions(block: Block) -> Block:
    """A block of plain stores, declaring exactly what it reads and writes."""
    stores = [stmt for stmt in block.init + block.body if isinstance(stmt, Store)]
    writes = dict.fromkeys(map(point, stores))
    reads = dict.fromkeys(point(access) for store in stores for access in loads(store.value))
    # By TVM's convention, a block with an init does not list its accumulator as read.
    listed = tuple(region for region in reads if not (block.init and region in writes))
    return replace(block, reads=listed, writes=tuple(writes))
