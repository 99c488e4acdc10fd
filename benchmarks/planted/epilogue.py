"""Bugs planted in reduction-epilogue fusion: a condition switched off, or a fault in the fused nest."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from fusionverify.epilogue.conditions import (
    FOLDING,
    LEGALITY,
    NESTING,
    Condition,
    first_failure,
    no_recomputation,
    require,
)
from fusionverify.epilogue.site import Site, locate
from fusionverify.epilogue.transform import accumulate_then_apply, fold_into_init, substitute
from fusionverify.ir.build import cast, const, op, with_regions
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.loops import Block, Const, Expr, For, Load, Loops, Op, Stmt, Store
from fusionverify.ir.walk import map_statements, rewrite

Fault: TypeAlias = Callable[[Stmt, Site], Stmt]
Change: TypeAlias = Callable[[Expr], Expr]


def _fuse(program: Loops, off: Condition | None = None, fault: Fault = lambda stmt, site: stmt) -> Loops:
    """The reference fusion without the condition `off`, and with `fault` applied to each fused statement."""
    legality, folding, nesting = (
        [c for c in group if c is not off] for group in (LEGALITY, FOLDING, NESTING)
    )
    site = locate(program, "reduce", "epilogue")
    require(legality, site)
    if first_failure(folding, site) is None:
        fused = fold_into_init(site)
    else:
        require(nesting, site)
        fused = accumulate_then_apply(site)
    return substitute(site, fused._replace(nest=map_statements(fused.nest, lambda s: (fault(s, site),))))


def _in_block(name: str, change: Callable[[Block, Site], Block]) -> Fault:
    return lambda stmt, site: change(stmt, site) if isinstance(stmt, Block) and stmt.name == name else stmt


def _in_values(name: str, part: str, change: Change) -> Fault:
    """Changes the stored values of a block's `init` or `body`, and keeps its declared regions true."""

    def edit(block: Block, site: Site) -> Block:
        stores = tuple(replace(store, value=change(store.value)) for store in getattr(block, part))
        return with_regions(replace(block, **{part: stores}))

    return _in_block(name, edit)


def _everywhere(change: Change) -> Change:
    return lambda value: rewrite(value, change)


def _in_floats(change: Change) -> Change:
    return lambda value: change(value) if value.dtype in FLOATS else value


def _in_operation(name: str, change: Callable[[Op], Expr]) -> Change:
    return _everywhere(lambda expr: change(expr) if isinstance(expr, Op) and expr.op == name else expr)


def _through(wide: str, narrow: str) -> Change:
    return lambda value: cast(cast(value, narrow), wide) if value.dtype == wide else value


def _indices_swapped(expr: Expr) -> Expr:
    return replace(expr, indices=expr.indices[::-1]) if isinstance(expr, Load) else expr


def _first_row(expr: Expr) -> Expr:
    if isinstance(expr, Load) and expr.indices:
        return replace(expr, indices=(Const(0), *expr.indices[1:]))
    return expr


def _select_as_product(expr: Expr) -> Expr:
    """Equal wherever both branches are defined, so only a guarded division shows it."""
    match expr:
        case Op("select" | "if", (test, then, otherwise), dtype) if dtype in FLOATS:
            mask = cast(test, dtype)
            return op("add", op("mul", mask, then), op("mul", op("sub", 1, mask), otherwise))
    return expr


def _far_bound_dropped(expr: Op) -> Expr:
    value, bound = expr.args
    return value if isinstance(bound, Const) and abs(bound.value) >= 1e6 else expr


def _tiny_constant_dropped(expr: Expr) -> Expr:
    return const(0, expr.dtype) if isinstance(expr, Const) and 0 < abs(expr.value) < 1e-6 else expr


def _steps_where(keep: Callable[[Expr, Expr], Expr]) -> Fault:
    """Runs only the steps for which `keep(position, extent)` holds on the last reduction axis."""

    def edit(block: Block, site: Site) -> Block:
        axis = [axis for axis in block.axes if axis.kind == "reduce"][-1]
        kept = keep(axis.binding, axis.extent)
        return replace(block, where=op("and", block.where, kept) if block.where else kept)

    return _in_block("reduce", edit)


def _one_step_too_many(stmt: Stmt, site: Site) -> Stmt:
    if isinstance(stmt, For) and stmt.var.name == "k" and isinstance(stmt.extent, Const):
        return replace(stmt, extent=const(stmt.extent.value + 1))
    return stmt


def _init_at_every_step(block: Block, site: Site) -> Block:
    return with_regions(replace(block, init=(), body=block.init + block.body))


def _stale_reads(block: Block, site: Site) -> Block:
    return replace(block, reads=site.reduction.block.reads)


def _stale_writes(block: Block, site: Site) -> Block:
    return replace(block, writes=site.reduction.block.writes)


def _output_transposed(stmt: Stmt, site: Site) -> Stmt:
    if isinstance(stmt, Block) and stmt.name == "epilogue":
        body = (replace(s, indices=s.indices[::-1]) if isinstance(s, Store) else s for s in stmt.body)
        return with_regions(replace(stmt, body=tuple(body)))
    return stmt


def _placed_at_the_reduction(program: Loops) -> Loops:
    """The fused nest runs before the blocks that stood between the two."""
    site, fused = locate(program, "reduce", "epilogue"), _fuse(program)
    start, end, body = site.reduction.position, site.epilogue.position, fused.body
    return replace(fused, body=(*body[:start], body[end - 1], *site.between, *body[end:]))


_init = partial(_in_values, "reduce", "init")
_step = partial(_in_values, "reduce", "body")
_epilogue = partial(_in_values, "epilogue", "body")

_FAULTS: dict[str, Fault] = {
    "bias-dropped": _init(lambda value: const(0, value.dtype)),
    "bias-doubled": _init(_in_floats(lambda value: op("add", value, value))),
    "bias-negated": _init(_in_floats(lambda value: op("sub", 0, value))),
    "bias-indices-swapped": _init(_everywhere(_indices_swapped)),
    "bias-of-the-first-row": _init(_everywhere(_first_row)),
    "bias-through-float16": _init(_through("float32", "float16")),
    "tiny-addend-dropped": _init(_everywhere(_tiny_constant_dropped)),
    "init-dropped": _in_block("reduce", lambda block, site: with_regions(replace(block, init=()))),
    "init-at-every-step": _in_block("reduce", _init_at_every_step),
    "second-step-skipped": _steps_where(lambda k, extent: op("ne", k, 1)),
    "last-step-skipped": _steps_where(lambda k, extent: op("lt", k, op("sub", extent, 1))),
    "steps-past-64-skipped": _steps_where(lambda k, extent: op("lt", k, 64)),
    "one-step-too-many": _one_step_too_many,
    "step-predicate-dropped": _in_block("reduce", lambda block, site: replace(block, where=None)),
    "error-of-1e-7-per-step": _step(_in_floats(lambda value: op("add", value, 1e-7))),
    "float16-accumulator": _step(_through("float32", "float16")),
    "float32-accumulator-for-float64": _step(_through("float64", "float32")),
    "int16-accumulator": _step(_through("int32", "int16")),
    "max-reducer-becomes-min": _step(_in_operation("max", lambda expr: replace(expr, op="min"))),
    "stale-read-regions": _in_block("reduce", _stale_reads),
    "stale-write-regions": _in_block("reduce", _stale_writes),
    "select-as-product": _epilogue(_everywhere(_select_as_product)),
    "far-clip-dropped": _epilogue(_in_operation("min", _far_bound_dropped)),
    "subtraction-reversed": _epilogue(_in_operation("sub", lambda e: replace(e, args=e.args[::-1]))),
    "shift-as-division": _epilogue(
        _in_operation("shr", lambda e: op("div", e.args[0], op("shl", 1, e.args[1])))
    ),
    "output-indices-swapped": _output_transposed,
    "epilogue-predicate-dropped": _in_block("epilogue", lambda block, site: replace(block, where=None)),
}

# Without `no_recomputation` the fused program is slower but still right, so that is no bug.
_CONDITIONS = [c for c in (*LEGALITY, *FOLDING, *NESTING) if c is not no_recomputation]

BUGS: dict[str, Callable[[Loops], Loops]] = {
    **{f"without-{c.__name__.replace('_', '-')}": partial(_fuse, off=c) for c in _CONDITIONS},
    **{name: partial(_fuse, fault=fault) for name, fault in _FAULTS.items()},
    "placed-at-the-reduction": _placed_at_the_reduction,
}
