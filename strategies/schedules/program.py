"""The program to schedule: the blocks `reduce` and `epilogue`, with `stage` between them if asked for."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fusionverify.ir.build import const, load, nest, op, with_regions
from fusionverify.ir.loops import Axis, Block, Buffer, Const, Loops, Stmt, Store, Var
from fusionverify.ir.walk import map_statements
from fusionverify.strategies.reductions.draft import Draft, axis_var, spatial_block
from fusionverify.strategies.reductions.epilogue import Epilogue
from fusionverify.strategies.reductions.reduction import reduction

# reverse_compute_inline allows the consumer to read only one buffer, so there is no bias.
_BASE = {"free-sizes": (3, 4, 4), "no-bias": True, "relu": True}


def build_program(traits: Mapping[str, Any], staged: bool) -> Loops:
    draft = Draft({**_BASE, **traits})
    body, result = reduction(draft)
    is_output = "intermediate-output" in draft or "no-init" in draft
    (draft.params if is_output else draft.allocs)[result.name] = result
    if "no-init" in draft:
        body = map_statements(body, _without_init)
    if staged:
        source, result = result, draft.alloc("staged", result)
        body += _doubled(draft, "stage", source, result)
    body += _row_sums(draft, result) if "reducing-consumer" in draft else Epilogue(draft, result).build()[0]
    if "second-consumer" in draft:
        body += _doubled(draft, "other", result, draft.params.setdefault("E", replace(result, name="E")))
    return Loops(tuple(draft.params.values()), tuple(draft.allocs.values()), body)


def _without_init(stmt: Stmt) -> tuple[Stmt, ...]:
    return (with_regions(replace(stmt, init=())) if isinstance(stmt, Block) else stmt,)


def _doubled(draft: Draft, name: str, source: Buffer, target: Buffer) -> tuple[Stmt, ...]:
    value = load(source, *map(axis_var, draft.spatial))
    sizes = {axis: draft.sizes[axis] for axis in draft.spatial}
    return spatial_block(name, sizes, Store(target.name, value.indices, op("mul", value, 2)))


def _row_sums(draft: Draft, source: Buffer) -> tuple[Stmt, ...]:
    total = draft.tensor("D", "i", source.dtype)
    rows = Axis(axis_var("i"), "spatial", Const(draft.sizes["i"]), Var("i"))
    columns = Axis(axis_var("j"), "reduce", Const(draft.sizes["j"]), Var("j"))
    init = Store(total.buffer, total.indices, const(0, total.dtype))
    step = replace(init, value=op("add", total, load(source, rows.var, columns.var)))
    block = with_regions(Block("epilogue", (rows, columns), (step,), (init,)))
    return nest([(Var("i"), rows.extent), (Var("j"), columns.extent)], (block,))
