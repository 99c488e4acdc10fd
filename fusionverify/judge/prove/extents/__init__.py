"""Proofs that hold for every extent."""

from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.judge.effort import Effort
from fusionverify.judge.prove.extents.induction import equal_by_induction
from fusionverify.judge.prove.extents.nests import NotUniform
from fusionverify.judge.verdict import Verdict


def prove_for_all_extents(before: Program, after: Program, effort: Effort) -> Verdict | None:
    """For two well-formed programs with one interface. Such a proof also shows that every access is in bounds."""
    if not isinstance(before, Loops) or not isinstance(after, Loops):
        return None
    from fusionverify.judge.prove.extents.sizes import generalise  # It imports NetworkX, which is slow.

    if before.opaque or after.opaque:
        return None
    try:
        old, new = generalise(before, after)
        if not equal_by_induction(old, new, effort):
            return None
    except NotUniform:
        return None
    return Verdict(
        "proved", None, "by induction on the reduction step", "all-extents", generalised=(str(old), str(new))
    )
