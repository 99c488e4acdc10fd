"""Steps 2 and 3: build the fused loop nest, and put it in the place of the two."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.epilogue.site import Site
from fusionverify.ir import walk
from fusionverify.ir.build import cast, op, with_regions
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.sizes import loop_sizes


class Fused(NamedTuple):
    nest: tuple[Stmt, ...]
    allocs: tuple[Buffer, ...] = ()


def _redirect(expr: Expr, buffer: str, value: Expr) -> Expr:
    return walk.rewrite(
        expr, lambda each: value if isinstance(each, Load) and each.buffer == buffer else each
    )


def _without_zero(expr: Expr) -> Expr:
    match expr:
        case Op("add", (Const(0), other) | (other, Const(0))):
            return other
    return expr


def _inside(loops: Iterable[For], body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
    for loop in reversed(list(loops)):
        body = (replace(loop, body=body),)
    return body


def fold_into_init(site: Site) -> Fused:
    """The init becomes the bias and the intermediate becomes the output, in the reduction's own loops."""
    pairs = zip(site.results[0].indices, site.init.indices, strict=True)
    axes = {read.name: written for read, written in pairs if isinstance(read, Var)}
    store = site.epilogue.store
    indices = tuple(walk.substitute(index, axes) for index in store.indices)
    start = _redirect(walk.substitute(store.value, axes), site.intermediate, site.init.value)
    step = _redirect(site.reduction.store.value, site.intermediate, Load(site.output, indices, start.dtype))
    init = Store(site.output, indices, walk.rewrite(start, _without_zero))
    block = replace(site.reduction.block, init=(init,), body=(Store(site.output, indices, step),))
    return Fused(_inside(site.reduction.loops, (with_regions(block),)))


def accumulate_then_apply(site: Site) -> Fused:
    """In the epilogue's loops: reduce into a scalar, then apply the epilogue to it once."""
    name = walk.fresh(f"{site.intermediate}_acc", walk.all_buffers(site.program))
    scalar = Load(name, (Const(0),), site.accumulator.dtype)
    value = _redirect(site.epilogue.store.value, site.intermediate, scalar)
    epilogue = with_regions(replace(site.epilogue.block, body=(replace(site.epilogue.store, value=value),)))
    nest = _inside(site.epilogue.loops, (*_one_reduction(site, scalar), epilogue))
    return Fused(nest, (Buffer(name, (1,), scalar.dtype, "local"),))


def _one_reduction(site: Site, scalar: Load) -> tuple[Stmt, ...]:
    """The reduction of just the element that the epilogue reads."""
    reduction, epilogue = site.reduction, site.epilogue
    bindings = {axis.var.name: axis.binding for axis in epilogue.block.axes}
    read = dict(zip(site.init.indices, site.results[0].indices, strict=True))
    values: dict[str, Expr] = {
        axis.binding.name: cast(walk.substitute(read[axis.var], bindings), axis.binding.dtype)
        for axis in reduction.spatial
        if isinstance(axis.binding, Var)
    }
    loops = [loop for loop in reduction.loops if loop.var.name not in values]
    taken = {loop.var.name for loop in epilogue.loops} | set(loop_sizes(site.program))
    renamed: dict[Var, Var] = {}
    for var in (*(loop.var for loop in loops), *(axis.var for axis in reduction.block.axes)):
        renamed[var] = values[var.name] = Var(walk.fresh(var.name, taken), var.dtype)
        taken.add(renamed[var].name)
    init, step = (
        Store(scalar.buffer, scalar.indices, _redirect(store.value, site.intermediate, scalar))
        for store in (site.init, reduction.store)
    )
    axes = tuple(replace(axis, var=renamed[axis.var]) for axis in reduction.block.axes)
    block = with_regions(replace(reduction.block, axes=axes, init=(init,), body=(step,)))
    nest = _inside((replace(loop, var=renamed[loop.var]) for loop in loops), (block,))
    nest = walk.map_expressions(nest, lambda expr: walk.substitute(expr, values))
    return walk.map_statements(nest, lambda stmt: (_guarded(stmt, epilogue.block.where),))


def _guarded(stmt: Stmt, where: Expr | None) -> Stmt:
    if not isinstance(stmt, Block) or where is None:
        return stmt
    return replace(stmt, where=op("and", where, stmt.where) if stmt.where else where)


def substitute(site: Site, fused: Fused) -> Loops:
    """The fused nest stands where the epilogue stood, and the intermediate is gone."""
    program, first, second = site.program, site.reduction.position, site.epilogue.position
    body = (*program.body[:first], *site.between, *fused.nest, *program.body[second + 1 :])
    allocs = tuple(buffer for buffer in program.allocs if buffer.name != site.intermediate)
    return Loops(program.params, allocs + fused.allocs, body)
