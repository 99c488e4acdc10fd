"""Handing two subjects to the judge, with their backend."""

from msgspec.structs import replace

from fusionverify.adapters.form import Obstacle, Subject
from fusionverify.adapters.native import NativeRunner
from fusionverify.checks.effort import Effort
from fusionverify.checks.equivalence import judge
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import by_name


def compare(before: Subject, after: Subject, native: NativeRunner | None, effort: Effort) -> Verdict:
    """Raises `BadBefore`."""
    old, new = before.program, after.program
    if isinstance(old, Obstacle):
        if old.verdict == "invalid":
            raise BadBefore(old.detail)
        return Verdict(*old)
    if isinstance(new, Obstacle):
        return Verdict(*new)
    if isinstance(old, Graph) and isinstance(new, Graph) and old.opset and new.opset:
        old, new = by_name(old, new)
        before, after = replace(before, program=old), replace(after, program=new)
    if native is None or not (before.runs_natively and after.runs_natively):
        return judge(old, new, None, effort)
    return judge(old, new, native.backend(before, after, effort.deadline), effort)
