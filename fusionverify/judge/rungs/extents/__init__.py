"""Proofs that hold for every extent."""

from collections.abc import Iterator

from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.judge.effort import Effort
from fusionverify.judge.problem import Problem
from fusionverify.judge.rungs.extents.induction import equal_by_induction
from fusionverify.judge.rungs.extents.nests import NotUniform
from fusionverify.judge.verdict import Equal, Obligation

_SHOWS = frozenset({Obligation.DEFINED, Obligation.EXACT, Obligation.MEMORY})


def by_induction(problem: Problem) -> Iterator[Equal]:
    if equal := equal_at_all_extents(problem.pair.before, problem.pair.after, problem.effort):
        yield equal


def equal_at_all_extents(before: Program, after: Program, effort: Effort) -> Equal | None:
    """For two well-formed programs with one interface. Such a proof also shows that every access is in bounds."""
    if not isinstance(before, Loops) or not isinstance(after, Loops):
        return None
    from fusionverify.judge.rungs.extents.sizes import generalise  # It imports NetworkX, which is slow.

    if before.opaque or after.opaque:
        return None
    try:
        old, new = generalise(before, after)
        if not equal_by_induction(old, new, effort):
            return None
    except NotUniform:
        return None
    return Equal("by induction on the reduction step", _SHOWS, generalised=(str(old), str(new)))
