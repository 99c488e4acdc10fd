"""Differences that show only at NaN or infinite inputs, or in the sign of a zero."""

import math

import numpy as np

from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, widest
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.runs import Runs
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import Candidate, spread
from fusionverify.semantics.domain import Element
from fusionverify.semantics.machine import Machine

_SPECIAL = (math.nan, math.inf, -math.inf, -0.0)
_LARGEST_CONE = 5000
_TRIALS = 256


def _differ(a: Array, b: Array) -> Array:
    a, b = widest(np.asarray(a)), widest(np.asarray(b))
    ordinary = np.isfinite(a) & np.isfinite(b)
    unlike = (a != b) & ~(np.isnan(a) & np.isnan(b))
    return np.asarray(np.where(ordinary, (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b)), unlike))


def _of_each_pattern(pair: Pair, elements: list[Element]) -> list[Element]:
    return spread(
        list({pair.terms.pattern(pair.roots[each]): each for each in spread(elements, 512)}.values()), 32
    )


def special_difference(pair: Pair, runs: Runs, exhaustive: bool) -> Verdict | None:
    """It is `unknown` if the evaluator sees a difference that the backend does not show."""
    if not pair.complete:
        return _in_whole_runs(pair, runs)
    changed = [element for element, (old, new) in pair.roots.items() if old != new]
    if pair.terms.dtypes.isdisjoint(FLOATS):
        return None
    found = None
    for element in _of_each_pattern(pair, changed) if exhaustive else spread(changed, 2):
        cone = pair.terms.cone(pair.roots[element])
        if len(cone) <= _LARGEST_CONE and (seen := _at(pair, runs, element, cone)) is not None:
            found = seen
            if found.failed:
                break
    return found


def _in_whole_runs(pair: Pair, runs: Runs) -> Verdict | None:
    """Each special value in a few places of every input, and then zeros of either sign."""
    random = np.random.default_rng(0)
    for special in (*_SPECIAL[:-1], None):
        inputs = pair.filled(1)
        for x in (x for x in inputs if x.dtype.name in FLOATS and x.size):
            x[...] = random.choice([0.0, -0.0] if special is None else [0.0, 1.0, -1.0], x.shape)
            x.flat[random.integers(0, x.size, 0 if special is None else 1 + x.size // 64)] = special or 0
        old, new = runs.both(inputs) or ((), ())
        if isinstance(new, BackendFailure):
            continue
        for position, (a, b) in enumerate(zip(old, new, strict=True)):
            if len(places := np.argwhere(_differ(a, b))):
                return runs.differing(
                    Candidate(inputs, (position, tuple(places[0].tolist())), 0.0, Reason.IEEE), old, new
                )
    return None


def _at(pair: Pair, runs: Runs, element: Element, cone: list[int]) -> Verdict | None:
    random = np.random.default_rng(0)
    leaves = [node for node in map(pair.terms.__getitem__, cone) if node.op == "input"]
    values = {}
    for leaf in leaves:
        column = random.choice([0.0, 1.0, -1.0] if leaf.dtype in FLOATS else [1], _TRIALS)
        if leaf.dtype in FLOATS:
            column = np.where(
                random.random(_TRIALS) < 1.5 / len(leaves), random.choice(_SPECIAL, _TRIALS), column
            )
            column[_TRIALS // 2 :] = random.choice([0.0, -0.0], _TRIALS // 2)
        values[leaf.payload] = column.astype(numpy_type(leaf.dtype))
    found = pair.terms.replay(cone, Machine(), lambda at, _: values[at])
    old, new = (np.broadcast_to(found[term], _TRIALS) for term in pair.roots[element])
    special = sum(~np.isfinite(widest(column)) for column in values.values()) > 0
    trials = np.flatnonzero(_differ(old, new) & (special | (old == new)))[:8]
    for trial in trials:
        inputs = pair.filled(1 if pair.may_be_undefined else 0)
        for (position, index), column in values.items():
            inputs[position][index] = column[trial]
        before, after = old[trial], new[trial]
        results = runs.both(inputs)
        if results is not None and not isinstance(results[1], BackendFailure):
            before, after = results[0][element[0]][element[1]], results[1][element[0]][element[1]]
            if _differ(before, after):
                return runs.differing(Candidate(inputs, element, 0.0, Reason.IEEE), results[0], results[1])
        elif runs.backend is None:
            return runs.refuted(Candidate(inputs, element, 0.0, Reason.IEEE), before, after)
    detail = f"{pair.name(element)} differs at NaN, infinity or a signed zero as written, and no run shows it"
    return Verdict("unknown", Reason.NOT_SHOWN, detail) if len(trials) else None
