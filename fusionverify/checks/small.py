"""Judging a pair that is small enough to unroll."""

from msgspec.structs import replace

from fusionverify.checks.effort import Effort
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import Pair
from fusionverify.checks.proof import Prover
from fusionverify.checks.search import Search
from fusionverify.checks.verdict import Verdict, unproved
from fusionverify.ir.errors import Malformed


def compare_small(pair: Pair, runs: Runs, effort: Effort) -> Verdict:
    pair.trace_all()
    verdict = judge_traced(pair, runs, effort)
    if verdict.failed:
        return verdict
    if verdict.verdict == "proved" and pair.unread:
        verdict = unproved(verdict, pair.unread)
    if pair.uncovered:  # A wrong value is the plainer evidence, which is why this comes second.
        raise Malformed("regions", pair.uncovered[0])
    return (runs.cross_check(pair.may_be_folded) if runs.backend else None) or verdict


def judge_traced(pair: Pair, runs: Runs, effort: Effort) -> Verdict:
    """The verdict on the elements that have been traced."""
    prover = Prover(pair, effort)
    verdict = _decide(pair, prover, Search(pair, runs, effort), effort)
    return replace(verdict, reason="precision") if verdict.reason == "values" and prover.flushed else verdict


def _proved(prover: Prover, method: str) -> Verdict:
    epsilon = prover.epsilon or None
    return Verdict("proved", None, method, "shape", "constant-rounding" if epsilon else None, epsilon)


def _decide(pair: Pair, prover: Prover, search: Search, effort: Effort) -> Verdict:
    """Cheapest first: canonical forms, small integers, aimed values, the solver, then precision."""
    method = "the canonical forms are equal"
    if prover.proves_by_parts():
        return _proved(prover, method)
    unequal = prover.unequal()
    first = next(unequal, None)
    search.slack = prover.folding_rounds
    if first and (found := search.by_trials([first], quick=True)):
        return found
    doubtful = [*([first] if first else []), *unequal]
    less_defined = prover.less_defined()
    doubtful, by_solver = list(dict.fromkeys(doubtful + less_defined)), False
    search.slack = prover.folding_rounds
    search.past_nan = prover.tests_nan
    if doubtful:
        answer = search.by_trials(doubtful) or search.by_solver(doubtful)
        if isinstance(answer, Verdict):
            return answer
        # To the solver every input is defined, and a test of NaN is not.
        if answer and not (less_defined and effort.partial) and not prover.tests_nan:
            doubtful, method, by_solver = [], "Z3 found the forms equal", True
    narrowed = prover.narrowed(by_solver or bool(doubtful))
    if narrowed and (
        found := search.by_trials(list(narrowed), narrowed=frozenset().union(*narrowed.values()))
    ):
        return found
    if not doubtful and not narrowed:
        return _proved(prover, method)
    if search.unconfirmed or any(prover.surely_differs(each) for each in doubtful if each in pair.roots):
        return Verdict("unknown", "not-shown", "the results differ over the reals, and no run shows it")
    if not search.usable:
        return Verdict("unknown", "never-defined", "before has no bounded result on any input that was tried")
    obstacle = "the canonical forms differ" if doubtful else "a value may pass through a narrower type"
    return Verdict(
        "tested", None, f"{obstacle}; no difference on {search.usable} small, aimed and random inputs"
    )
