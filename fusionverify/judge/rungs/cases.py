"""Proof by trying every case, where both sides are functions of a few small integers, as after a quantisation.

Each shared integer takes every value of its range, independently of the others, which covers all that can occur.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, numpy_type
from fusionverify.judge.problem import Problem
from fusionverify.judge.verdict import Equal, Obligation
from fusionverify.semantics.bounds import UNDEFINED, Bounds
from fusionverify.semantics.machine import Machine
from fusionverify.semantics.ranges import TermRanges
from fusionverify.semantics.terms import Term, Terms

_MOST_CASES, _LONGEST = 2**16, 200


def by_cases(problem: Problem) -> Iterator[Equal]:
    """Each case is run in machine arithmetic too, so no rounding and no undefined step can hide in it."""
    pair, done = problem.pair, set[object]()
    if (
        not problem.doubtful
        or pair.terms.dtypes <= FLOATS.keys()
        or not pair.roots.keys() >= {*problem.doubtful}
    ):
        return
    ranges = TermRanges(pair.terms)
    for roots in map(pair.both, problem.expansion.changed):
        problem.effort.remaining()
        pattern = pair.terms.pattern(roots)
        if pattern not in done and not _agree(pair.terms, ranges, *roots):
            return
        done.add(pattern)
    method = "the two agree on every value of the small integers that they share"
    yield Equal(method, frozenset({Obligation.DEFINED, Obligation.EXACT}))


def _agree(terms: Terms, ranges: TermRanges, before: Term, after: Term) -> bool:
    """The cases are the values of the small integers that both sides compute alike. False shows nothing."""
    common, spans = set(terms.cone([before])).intersection(terms.cone([after])), dict[Term, range]()
    stack, inner = [before, after], set[Term]()
    while stack:
        if (term := stack.pop()) in inner or term in spans:
            continue
        op, dtype, args, _ = terms[term]
        low, high = ranges[term][:2] if term in common and dtype in INTEGERS else (0, math.inf)
        if 0 < high - low < 256 or (op == "input" and high - low < _MOST_CASES):
            spans[term] = range(int(low), int(high) + 1)
        elif op in ("input", "undefined") or len(inner) > _LONGEST:
            return False
        else:
            inner.add(term)
            stack += args
    if math.prod(map(len, spans.values())) > _MOST_CASES:
        return False
    grids = {
        t: x.astype(numpy_type(terms[t].dtype))
        for t, x in zip(spans, np.meshgrid(*spans.values(), sparse=True), strict=True)
    }
    domain = Bounds()
    no_input: Any = None
    real = terms.replay(
        sorted(inner), domain, no_input, {t: domain.exact(x, terms[t].dtype) for t, x in grids.items()}
    )
    rounded = terms.replay(sorted(inner), Machine(), no_input, grids)
    old, new = real[before], real[after]
    is_defined = not any(np.any(real[term].flags & UNDEFINED) for term in inner)
    return bool(is_defined and np.all(old.value == new.value) and np.all(rounded[before] == rounded[after]))
