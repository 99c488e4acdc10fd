"""Whether accesses stay in bounds and in their declared regions, and whether concurrent ones race.

Tracing a pair checks each access as it happens. Without a trace, Z3 is asked for loop variables that satisfy every
enclosing condition and put an index outside.
"""

from collections.abc import Sequence

from fusionverify.ir.build import as_expr
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.indices import Index, interval, is_static, value_of
from fusionverify.ir.loops import Const, Expr, For, Loops, Var, is_bound
from fusionverify.ir.printing import show_element
from fusionverify.ir.programs import loop_programs
from fusionverify.ir.reasons import Reason
from fusionverify.ir.walk import all_buffers, buffers_written, local_buffers, statements, substitute
from fusionverify.judge import solver
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair, blaming_before
from fusionverify.judge.places import Place, accesses_in, all_of, any_of, negated, within
from fusionverify.semantics.accesses import (
    Uncovered,
    describe_uncovered,
    is_concurrent,
    regions_in_doubt,
    verb_of,
)
from fusionverify.semantics.lanes import race_in


def check_concurrency(pair: Pair) -> None:
    """Raises `Unsupported` for a loop that the evaluators, which run it in order, may misread."""
    programs = [*loop_programs(pair.before), *loop_programs(pair.after)]
    every = (stmt for program in programs for stmt in statements(program.body))
    for loop in (stmt for stmt in every if isinstance(stmt, For) and is_concurrent(stmt)):
        if is_bound(loop):
            raise Unsupported(f"a loop that is bound to {loop.kind}, inside a function that is called,")
        for name in sorted(buffers_written(loop.body).difference(local_buffers(loop.body))):
            if _may_race_by_data(loop, name):
                raise Unsupported(
                    f"a {loop.kind} loop whose iterations may share {name}, at an index from data,"
                )


def _may_race_by_data(loop: For, buffer: str) -> bool:
    """Iterations cannot meet if one index of every access is the loop's own variable."""
    indices = [
        [substitute(index, place.bindings) for index in access.indices]
        for access, place in accesses_in(loop.body, Place())
        if access.buffer == buffer
    ]
    if all(is_static(index) for each in indices for index in each):
        return False
    is_own = (
        [isinstance(i, Var) and i.name == loop.var.name for i in axis] for axis in zip(*indices, strict=True)
    )
    return not any(map(all, is_own))


def check_memory(pair: Pair, effort: Effort) -> None:
    """Raises `Malformed` for a defect of *after*, and `Unsupported` where none can be ruled out."""
    before, after = pair.before, pair.after
    if not (pair.complete or pair.gap) and isinstance(before, Loops) and isinstance(after, Loops):
        try:
            if race := race_in(before) or race_in(after):
                raise Unsupported(race)
            pair.uncovered = newly_uncovered(before, after, effort)
        except (Malformed, Unsupported):
            if not pair.is_small:
                raise
            pair.trace_all()
    if pair.uncovered:
        raise Malformed(Reason.REGIONS, pair.uncovered[0])


def newly_uncovered(before: Loops, after: Loops, effort: Effort) -> list[str]:
    """The accesses that *after* does not declare. One out of bounds raises `Malformed`."""
    with blaming_before():
        excused = _uncovered(before, effort)
    return [why for at, why in _uncovered(after, effort).items() if at not in excused]


def _counterexample(claim: Expr, indices: Sequence[Expr], place: Place, effort: Effort) -> Index | None:
    claim = substitute(claim, place.bindings)
    if interval(claim, place.ranges) == (1, 1):
        return None
    found = solver.satisfy([*place.facts, negated(claim)], effort) if is_static(claim) else None
    if found is None:
        raise Unsupported("an index whose bounds cannot be shown, in a program too large to unroll,")
    if not isinstance(found, dict):
        return None
    point = dict.fromkeys(place.ranges, 0) | found
    return tuple(value_of(substitute(index, place.bindings), point) for index in indices)


def _uncovered(program: Loops, effort: Effort) -> Uncovered:
    """Raises `Malformed` for an access out of bounds, and returns those outside their declared regions."""
    buffers, uncovered = all_buffers(program), Uncovered()
    for access, place in accesses_in(program.body, Place()):
        shape, indices = buffers[access.buffer].shape, access.indices
        inside = all_of(
            within(index, Const(0), as_expr(size)) for index, size in zip(indices, shape, strict=True)
        )
        if (index := _counterexample(inside, indices, place, effort)) is not None:
            who = f"block {place.blocks[-1].name}" if place.blocks else "the program"
            raise Malformed(
                Reason.OUT_OF_BOUNDS,
                f"{who} {verb_of(access)} {show_element(access.buffer, index)}, outside its shape {shape}",
            )
        for block, regions in regions_in_doubt(place.blocks, access):
            boxes = (
                all_of(within(i, *span) for i, span in zip(indices, region.ranges, strict=True))
                for region in regions
            )
            if (index := _counterexample(any_of(boxes), indices, place, effort)) is not None:
                uncovered.setdefault(
                    (verb_of(access), access.buffer), describe_uncovered(block, access, index)
                )
    return uncovered
