"""Proofs that hold for every extent."""

from fusionverify.checks.effort import Effort
from fusionverify.checks.extents.induction import equal_by_induction
from fusionverify.checks.extents.nests import NotUniform
from fusionverify.checks.extents.sizes import generalise
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program


def prove_for_all_extents(before: Program, after: Program, effort: Effort) -> Verdict | None:
    """For two well-formed programs with one interface. Such a proof also shows that every access is in bounds."""
    if not isinstance(before, Loops) or not isinstance(after, Loops):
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
