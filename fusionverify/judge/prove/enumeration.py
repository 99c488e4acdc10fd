"""Proof by trying every case, where both sides are functions of a few small integers, as after a quantisation."""

import math
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import INTEGERS, numpy_type
from fusionverify.semantics.bounds import UNDEFINED, Bounds
from fusionverify.semantics.machine import Machine
from fusionverify.semantics.terms import Term, Terms

_MOST_CASES, _LONGEST = 2**16, 200


def _range(terms: Terms, term: Term) -> tuple[float, float]:
    op, dtype, args, payload = terms[term]
    low, high = INTEGERS.get(dtype, (-math.inf, math.inf))
    if op == "const":
        return payload, payload
    if op in ("min", "max"):
        choose, (a, b) = min if op == "min" else max, (_range(terms, arg) for arg in args)
        return choose(a[0], b[0]), choose(a[1], b[1])
    if (
        op == "cast"
        and dtype in INTEGERS
        and dtype != "bool"
        and low <= (inner := _range(terms, args[0]))[0] <= inner[1] <= high
    ):
        return math.floor(inner[0]), math.ceil(inner[1])
    return low, high


def equal_in_every_case(terms: Terms, before: Term, after: Term) -> bool:
    """The cases are the values of the small integers that both sides compute alike. False shows nothing."""
    common, spans = set(terms.cone([before])).intersection(terms.cone([after])), dict[Term, range]()
    stack, inner = [before, after], set[Term]()
    while stack:
        if (term := stack.pop()) in inner or term in spans:
            continue
        op, dtype, args, _ = terms[term]
        low, high = _range(terms, term) if term in common and dtype in INTEGERS else (0, math.inf)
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
