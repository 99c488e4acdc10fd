"""Reduction-epilogue fusion in three steps: analyse, transform, substitute."""

from fusionverify.epilogue.conditions import FOLDING, LEGALITY, NESTING, first_failure, require
from fusionverify.epilogue.site import block_names, locate
from fusionverify.epilogue.transform import accumulate_then_apply, fold_into_init, substitute
from fusionverify.ir.loops import Loops

__all__ = ["block_names", "fuse_reduction_epilogue"]


def fuse_reduction_epilogue(program: Loops, reduction: str = "reduce", epilogue: str = "epilogue") -> Loops:
    """Raises `Declined`, naming the condition that does not hold."""
    site = locate(program, reduction, epilogue)
    require(LEGALITY, site)
    if first_failure(FOLDING, site) is None:
        return substitute(site, fold_into_init(site))
    require(NESTING, site)
    return substitute(site, accumulate_then_apply(site))
