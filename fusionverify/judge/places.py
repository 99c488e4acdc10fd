"""The accesses of a loop program, each with the conditions under which it is made."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fusionverify.ir.indices import Ranges, is_static, loop_range
from fusionverify.ir.loops import Block, Const, Expr, For, If, Load, Op, Stmt, Store
from fusionverify.ir.walk import substitute


class Place(NamedTuple):
    """What is known at a statement. `bindings` gives each block axis in terms of the loop variables.

    Unless it `is_sure`, a condition on data stands in the way too.
    """

    ranges: Ranges = {}
    bindings: Mapping[str, Expr] = {}
    facts: tuple[Expr, ...] = ()
    blocks: tuple[Block, ...] = ()
    is_sure: bool = True

    def given(self, *conditions: Expr) -> "Place":
        known = (substitute(condition, self.bindings) for condition in conditions if is_static(condition))
        is_sure = self.is_sure and all(map(is_static, conditions))
        return self._replace(facts=(*self.facts, *known), is_sure=is_sure)

    def inside(self, loop: For) -> "Place":
        start, extent = (substitute(each, self.bindings) for each in (loop.start, loop.extent))
        span = loop_range(start, extent, self.ranges)
        inner = self._replace(ranges={**self.ranges, loop.var.name: span})
        return inner.given(within(loop.var, loop.start, loop.extent))

    def entered(self, block: Block) -> "Place":
        """Under its predicate, and with its axes bound."""
        bound = {axis.var.name: substitute(axis.binding, self.bindings) for axis in block.axes}
        inner = self.given(block.where) if block.where else self
        return inner._replace(bindings={**self.bindings, **bound})


def negated(condition: Expr) -> Expr:
    return Op("not", (condition,), "bool")


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = Const(1, "bool")
    for condition in conditions:
        result = Op("and", (result, condition), "bool")
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    return negated(all_of(map(negated, conditions)))


def within(index: Expr, start: Expr, extent: Expr) -> Expr:
    return all_of(
        [Op("le", (start, index), "bool"), Op("lt", (index, Op("add", (start, extent), "int64")), "bool")]
    )


def accesses_in(body: Iterable[Stmt], place: Place) -> Iterator[tuple[Load | Store, Place]]:
    for stmt in body:
        match stmt:
            case Store():
                yield from _reads(stmt.value, place)
                yield stmt, place
            case For():
                yield from accesses_in(stmt.body, place.inside(stmt))
            case If(condition, then, otherwise):
                yield from _reads(condition, place)
                yield from accesses_in(then, place.given(condition))
                yield from accesses_in(otherwise, place.given(negated(condition)))
            case Block():
                inner = place.entered(stmt)._replace(blocks=(*place.blocks, stmt))
                starts = (
                    Op("eq", (axis.var, axis.start), "bool") for axis in stmt.axes if axis.kind == "reduce"
                )
                yield from accesses_in(stmt.init, inner.given(*starts))
                yield from accesses_in(stmt.body, inner)


def _reads(expr: Expr, place: Place) -> Iterator[tuple[Load, Place]]:
    match expr:
        case Load():
            yield expr, place
        case Op("if", (condition, then, otherwise)):
            for part, known in (
                (condition, place),
                (then, place.given(condition)),
                (otherwise, place.given(negated(condition))),
            ):
                yield from _reads(part, known)
        case Op(_, args):
            for arg in args:
                yield from _reads(arg, place)
