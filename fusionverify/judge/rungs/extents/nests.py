"""Loop programs as a sequence of whole-buffer updates, where they are regular enough for that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fusionverify.ir.loops import Block, Const, Expr, For, Load, Loops, Stmt, Store, Var
from fusionverify.ir.walk import loads, may_trap, rewrite, subexpressions, substitute, variables
from fusionverify.semantics.accesses import is_concurrent, regions_in_doubt


class NotUniform(Exception):
    """The program does not treat all points of its loops alike."""


def require(condition: object) -> None:
    if not condition:
        raise NotUniform


class Update(NamedTuple):
    """`store` for every point of `loops`, in terms of the loop variables. The first `shared` enclose other updates."""

    loops: tuple[For, ...]
    shared: int
    store: Store
    init: Expr | None
    reducing: tuple[For, ...]

    @property
    def accesses(self) -> list[Load | Store]:
        return [self.store, *loads(self.store.value), *(loads(self.init) if self.init else ())]


def is_zero(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 0


def _descend(stmt: Stmt) -> tuple[tuple[For, ...], tuple[Stmt, ...]]:
    loops: tuple[For, ...] = ()
    body = (stmt,)
    while len(body) == 1 and isinstance(loop := body[0], For):
        require(is_zero(loop.start) and not is_concurrent(loop))
        loops, body = (*loops, loop), loop.body  # type: ignore[assignment]
    return loops, body


def nests_of(program: Loops) -> Iterator[list[Update]]:
    """The updates of each top-level statement."""
    for stmt in program.body:
        outer, body = _descend(stmt)
        if len(body) == 1:
            yield [_update(outer, 0, body)]
        else:
            yield [_update(outer + inner, len(outer), leaf) for inner, leaf in map(_descend, body)]


def _update(loops: tuple[For, ...], shared: int, body: Sequence[Stmt]) -> Update:
    match body:
        case [Store() as store]:
            block = Block("", (), (store,))
        case [Block(body=(Store() as store,), init=() | (Store(),), where=None, allocs=()) as block]:
            pass
        case _:
            raise NotUniform
    extents = {loop.var: loop.extent for loop in loops}
    require(
        all(
            is_zero(a.start) and a.binding in extents and _same(extents[a.binding], a.extent)
            for a in block.axes
        )
    )
    stores = [stmt for stmt in (*block.init, store) if isinstance(stmt, Store)]
    for each in stores:
        accesses: list[Load | Store] = [each, *loads(each.value)]
        require(not any(any(regions_in_doubt([block], access)) for access in accesses))
        require(all(isinstance(i, Var) or is_zero(i) for access in accesses for i in access.indices))
        require(not variables(rewrite(each.value, lambda e: Const(0) if isinstance(e, Load) else e)))
        require(not any(map(may_trap, subexpressions(each.value))))
        require((each.buffer, each.indices) == (store.buffer, store.indices))
    bindings = {axis.var.name: axis.binding for axis in block.axes}
    indices = tuple(substitute(index, bindings) for index in store.indices)
    written = [index for index in indices if isinstance(index, Var)]
    require(len(set(written)) == len(written))
    reducing = tuple(loop for loop in loops[shared:] if loop.var not in written)
    marked = {axis.binding for axis in block.axes if axis.kind == "reduce"}
    require(not block.init or (reducing and marked == {loop.var for loop in reducing}))
    *init, value = (substitute(each.value, bindings) for each in stores)
    return Update(loops, shared, Store(store.buffer, indices, value), init[0] if init else None, reducing)


def _same(a: Expr, b: Expr) -> bool:
    return a == b or (isinstance(a, Const) and isinstance(b, Const) and a.value == b.value)
