"""The judge: are two programs equal?"""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from fusionverify.checks.effort import Effort, OutOfTime
from fusionverify.checks.large import compare_large
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import Pair
from fusionverify.checks.small import compare_small
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.backend import Backend
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.programs import Program

# The most scalar operations of one side that are ever unrolled.
UNROLLING_BUDGET = 200_000


def judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    """Raises `BadBefore` if `before` is itself malformed."""
    try:
        with np.errstate(all="ignore"):
            return _judge_at(before, after, {}, backend, effort)
    except Malformed as defect:
        return Verdict("invalid", defect.reason, defect.detail)
    except Unsupported as gap:
        return Verdict("unknown", "not-modelled", f"{gap} is not modelled")
    except OutOfTime:
        return Verdict("unknown", "timeout", "the time limit ran out")


def _judge_at(
    before: Program, after: Program, sizes: Mapping[str, int], backend: Backend | None, effort: Effort
) -> Verdict:
    pair = Pair(before, after, sizes)
    runs = Runs(pair, backend, effort)
    verdict = (compare_small if pair.work <= UNROLLING_BUDGET else compare_large)(pair, runs, effort)
    if runs.fault and not verdict.failed:
        verdict = Verdict(
            "unknown", "backend-disagrees", f"a bug in the backend or in fusionverify: {runs.fault}"
        )
    return replace(verdict, backend_fault=runs.fault).noting(*runs.notes)
