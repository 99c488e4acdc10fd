"""Judging a pair that is too large to unroll."""

from fusionverify.checks.effort import Effort
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import Pair
from fusionverify.checks.verdict import Verdict


def compare_large(pair: Pair, runs: Runs, effort: Effort) -> Verdict:
    runs.fall_back_on_machine()
    if found := runs.cross_check(pair.may_be_folded, runs=4):
        return found
    if runs.unexplained or not runs.bounded:
        return Verdict(
            "unknown", "too-large", runs.unexplained or "too large to unroll, and no run could be bounded"
        )
    return Verdict(
        "tested", None, f"too large to unroll; {runs.compared} runs agree within their rounding bounds"
    )
