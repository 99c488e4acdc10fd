"""A whole program: the reduction, the epilogue and the blocks around them."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fusionverify.ir.build import load, op, with_regions
from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Block, Buffer, Expr, Load, Loops, Stmt, Store
from fusionverify.ir.walk import map_expressions, map_statements, rewrite
from fusionverify.strategies.reductions.draft import Draft, axis_var, spatial_block
from fusionverify.strategies.reductions.epilogue import Epilogue
from fusionverify.strategies.reductions.reduction import reduction


def _transform(name: str, source: Buffer, target: Buffer) -> tuple[Stmt, ...]:
    """A block that sets `target` to twice `source`, or to its negation for booleans."""
    sizes = {f"x{axis}": value_of(size) for axis, size in enumerate(source.shape)}
    value = load(source, *map(axis_var, sizes))
    changed = op("not", value) if source.dtype == "bool" else op("mul", value, 2)
    return spatial_block(name, sizes, Store(target.name, value.indices, changed))


def _produced(
    draft: Draft, name: str, consumer: tuple[Stmt, ...]
) -> tuple[tuple[Stmt, ...], tuple[Stmt, ...]]:
    """A block that makes a buffer from this parameter, and the consumer reading that instead."""
    if name not in draft.params:
        return (), consumer
    made = draft.alloc(f"{name}_made", draft.params[name])

    def redirect(expr: Expr) -> Expr:
        return replace(expr, buffer=made.name) if isinstance(expr, Load) and expr.buffer == name else expr

    consumer = map_expressions(consumer, lambda expr: rewrite(expr, redirect))
    consumer = map_statements(
        consumer, lambda stmt: (with_regions(stmt) if isinstance(stmt, Block) else stmt,)
    )
    return _transform(f"make_{name}", draft.params[name], made), consumer


def build_program(traits: Mapping[str, Any]) -> Loops:
    draft = Draft(traits)
    first, temp = reduction(draft)
    second, output = Epilogue(draft, temp).build()
    around: dict[str, tuple[Stmt, ...]] = {"before": (), "between": (), "after": ()}

    def like(name: str, buffer: Buffer) -> Buffer:
        return draft.param(name, list(map(value_of, buffer.shape)), buffer.dtype)

    if draft["producer-before"] == "operand":
        around["before"], first = _produced(draft, "A", first)
    if draft["producer-between"] == "bias":
        around["between"], second = _produced(draft, "C", second)
    elif draft["producer-before"] == "bias":
        around["before"], second = _produced(draft, "C", second)
    if draft["producer-between"] == "output":
        around["between"] += _transform("fill", like("G", output), output)
    if "second-producer" in draft:
        around["between"] += _transform("adjust", like("T0", temp), temp)
    if "operand-overwritten" in draft:
        around["between"] += _transform("overwrite", draft.params["A"], draft.params["A"])
    if "second-consumer" in draft:
        around[draft["second-consumer"]] += _transform("other", temp, like("E", temp))
    if "output-consumer" in draft:
        around[draft["output-consumer"]] += _transform("next", output, like("F", output))
    (draft.params if "intermediate-output" in draft else draft.allocs)[temp.name] = temp
    body = (*around["before"], *first, *around["between"], *second, *around["after"])
    return Loops(tuple(draft.params.values()), tuple(draft.allocs.values()), body)
