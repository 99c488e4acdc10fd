"""The judge: are two programs equal?"""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from fusionverify.checks.effort import Effort, OutOfTime
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import BadBefore, Pair, interface_change
from fusionverify.checks.proof import Prover
from fusionverify.checks.search import Search
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.backend import Backend
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.programs import Program, check_program


def judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    """Raises `BadBefore` if `before` is itself malformed."""
    try:
        try:
            check_program(before)
        except Malformed as defect:
            raise BadBefore(defect.detail) from None
        check_program(after)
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
    if change := interface_change(before, after):
        raise Malformed("interface", change)
    pair = Pair(before, after, sizes)
    pair.trace_all()
    runs = Runs(pair, backend, effort)
    verdict = _compare(pair, runs, effort)
    if pair.uncovered and not verdict.failed:  # A wrong value is the plainer evidence, so that comes first.
        raise Malformed("regions", pair.uncovered[0])
    if not verdict.failed and backend:
        verdict = runs.cross_check(slack=bool(pair.new_constants)) or verdict
    if runs.fault and not verdict.failed:
        verdict = Verdict(
            "unknown", "backend-disagrees", f"a bug in the backend or in fusionverify: {runs.fault}"
        )
    return replace(verdict, backend_fault=runs.fault).noting(*runs.notes)


def _compare(pair: Pair, runs: Runs, effort: Effort) -> Verdict:
    """Cheapest first: canonical forms, small integers, aimed values, the solver, then precision."""
    prover = Prover(pair, effort)
    unequal = prover.unequal()
    first = next(unequal, None)
    search = Search(pair, runs, effort)
    if first and (found := search.by_trials([first], quick=True)):
        return found
    doubtful = list(dict.fromkeys([*([first] if first else []), *unequal, *prover.less_defined()]))
    method = "the canonical forms are equal"
    if doubtful:
        answer = search.by_trials(doubtful) or search.by_solver(doubtful)
        if isinstance(answer, Verdict):
            return answer
        if answer:
            doubtful, method = [], "Z3 found the forms equal"
    narrowed = prover.narrowed()
    if narrowed and (
        found := search.by_trials(list(narrowed), narrowed=frozenset().union(*narrowed.values()))
    ):
        return found
    if not doubtful and not narrowed:
        return Verdict("proved", None, method, scope="shape")
    if search.unconfirmed or any(map(prover.surely_differs, doubtful)):
        return Verdict("unknown", "not-shown", "the results differ over the reals, and no run shows it")
    if not search.usable:
        return Verdict("unknown", "never-defined", "before has no bounded result on any input that was tried")
    obstacle = "the canonical forms differ" if doubtful else "a value may pass through a narrower type"
    return Verdict(
        "tested", None, f"{obstacle}; no difference on {search.usable} small, aimed and random inputs"
    )
