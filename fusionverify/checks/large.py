"""Judging a pair that is too large to unroll: bounds first, then single elements, then whole native runs."""

from fusionverify.checks.effort import Effort
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import Pair, blaming_before
from fusionverify.checks.safety import check_accesses
from fusionverify.checks.small import judge_traced
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import Malformed
from fusionverify.ir.loops import Loops
from fusionverify.ir.walk import buffers_written
from fusionverify.semantics.domain import Element

# About this many scalar operations take a naive native loop nest a second or two.
_QUICK_RUN = 10**9


def native_runs(pair: Pair) -> int:
    return 1 if pair.work > _QUICK_RUN else 2 if isinstance(pair.before, Loops) else 4


def _corners(pair: Pair, before: Loops, after: Loops) -> list[Element]:
    """The first and the last element of each output, and one off the diagonal."""
    written = [buffers_written(program.body) for program in (before, after)]
    elements: list[Element] = []
    for k, port in enumerate(pair.outputs):
        if all(port.shape) and (before.params[k].name in written[0] or after.params[k].name in written[1]):
            inner = tuple(size * (axis + 1) // (len(port.shape) + 1) for axis, size in enumerate(port.shape))
            elements += [(k, (0,) * len(port.shape)), (k, inner), (k, tuple(size - 1 for size in port.shape))]
    return elements


def compare_large(pair: Pair, runs: Runs, effort: Effort) -> Verdict:
    tried = []
    if isinstance(pair.before, Loops) and isinstance(pair.after, Loops):
        with blaming_before():
            excused = check_accesses(pair.before, effort)
        for access, detail in check_accesses(pair.after, effort).items():
            if access not in excused:
                raise Malformed("regions", detail)
        pair.reach(_corners(pair, pair.before, pair.after))
        if pair.roots:
            sampled = judge_traced(pair, runs, effort)
            if sampled.verdict not in ("proved", "tested"):
                return sampled
            tried.append(f"{len(pair.roots)} elements are {sampled.verdict}")
    runs.fall_back_on_machine()
    if runs.backend and (found := runs.cross_check(pair.may_be_folded, native_runs(pair))):
        return found
    if runs.bounded or (runs.compared and not runs.differed):
        agree = "within their rounding bounds" if runs.differed else "bit for bit"
        tried.append(f"{runs.compared} whole runs agree {agree}")
    if runs.unexplained or not tried:
        return Verdict(
            "unknown", "too-large", runs.unexplained or "too large to unroll, and no run could be bounded"
        )
    return Verdict("tested", None, f"too large to unroll; {' and '.join(tried)}")
