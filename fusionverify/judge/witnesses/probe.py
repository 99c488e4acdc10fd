"""The search for an input on which the two sides differ by more than rounding explains.

Each side's machine result lies within its running error bound of a reference value. So references that are further
apart than twice both bounds cannot give equal results, in any run.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, holds, is_narrow, widest
from fusionverify.ir.reasons import Reason
from fusionverify.judge.pair import Pair
from fusionverify.judge.witnesses import trials
from fusionverify.judge.witnesses.tables import suspect_rows
from fusionverify.semantics.bounds import OUT_OF_BOUNDS, UNDEFINED, UNWRITTEN, Bounded, Bounds
from fusionverify.semantics.domain import Element
from fusionverify.semantics.folding import LARGEST_ROUNDING
from fusionverify.semantics.machine import Machine
from fusionverify.semantics.terms import Term

# Another order of evaluation can exceed the bound for this one, though hardly by this much.
ORDER_MARGIN = 16
_MOST_CELLS, _MODERATE = 4_000_000, 256


class Candidate(NamedTuple):
    """An input that should show a difference greater than `bound` at `element`."""

    inputs: list[Array]
    element: Element
    bound: float
    reason: Reason


def spread(elements: Sequence[Element], count: int) -> list[Element]:
    """At most `count` elements, evenly spaced, with the first and the last."""
    if len(elements) <= count:
        return list(elements)
    return [elements[round(k * (len(elements) - 1) / max(count - 1, 1))] for k in range(count)]


def distance(a: Any, b: Any) -> Any:
    """|a − b| as a float that is zero only for equal values, even among large integers."""
    a, b = widest(np.asarray(a)), widest(np.asarray(b))
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    return np.where(a == b, 0.0, np.maximum(gap, 1) if a.dtype.kind == "i" else gap)


def is_defined(value: Bounded) -> Any:
    return (value.flags & UNDEFINED == 0) & np.isfinite(value.error) & np.isfinite(value.value)


def separated(before: Bounded, after: Bounded) -> Any:
    """Each machine result is within its bound of the reference, so this gap keeps them a whole bound apart."""
    return distance(before.value, after.value) > 2 * (before.error + after.error)


class Probe:
    """Evaluates some output elements of both sides on batches of trials.

    With `narrowed`, it looks for lost precision: those steps get no allowance for their rounding.
    With `past_nan`, it also takes inputs on which *before* tests a NaN or an infinity and gives a number.
    """

    def __init__(
        self,
        pair: Pair,
        elements: Sequence[Element],
        slack: bool,
        narrowed: frozenset[Term] = frozenset(),
        past_nan: bool = False,
    ) -> None:
        self._pair, self.elements, self._narrowed = pair, elements, narrowed
        self._past_nan, self._is_narrow = past_nan, any(map(is_narrow, pair.terms.dtypes))
        self._domain = Bounds(bool(narrowed), pair.new_constants if slack else ())
        terms = pair.terms
        self._before, self._after = pair.side("before", elements), pair.side("after", elements)
        self._ideal = self._widened() if narrowed else self._after
        # An input is only a witness if all of *before* is defined on it.
        self._guards = pair.side("before") + pair.premises if pair.may_be_undefined else self._before
        self.cone = terms.cone(self._before + self._ideal + self._guards)
        nodes = [terms[term] for term in self.cone if not terms.nodes[term][2]]
        self._leaves = sorted((node.dtype, node.payload) for node in nodes if node.op == "input")
        self._constants = [node.payload for node in nodes if node.op == "const"]
        self._new_infinity = any(math.isinf(c) for c in self._constants) and any(
            map(math.isinf, pair.new_constants)
        )
        self._rows: dict[str, list[int]] = {}
        for row, (dtype, _) in enumerate(self._leaves):
            self._rows.setdefault(dtype, []).append(row)
        self.usable = 0
        self._latest: tuple[Array, Array, Array] | None = None

    def _widened(self) -> list[Term]:
        terms, renamed = self._pair.terms, dict[Term, Term]()
        # The other steps in a narrow type give values that *before* rounds too, so its bound covers them.
        narrow = {terms[term].dtype for term in self._narrowed}
        narrow = {each for each in narrow if not all(holds(each, t) for t in terms.dtypes & FLOATS.keys())}
        for term in terms.cone(self._after):
            op, dtype, args, _ = terms[term]
            wide = "float64" if term in self._narrowed or dtype in narrow else dtype
            renamed[term] = terms.apply(op, wide, [renamed[arg] for arg in args]) if args else term
        return [renamed[root] for root in self._after]

    def batches(self, random: trials.Random, quick: bool = False) -> Iterator[Array]:
        rows = max(len(self._leaves), 1)
        count = int(np.clip(_MOST_CELLS // len(self.cone), 16, 768))
        nodes = self._pair.terms.nodes
        if self._narrowed:
            pool = trials.near_precision({nodes[term][1] for term in self._narrowed})
            yield trials.aimed(random, rows, count, [pool])
        else:
            yield trials.small(random, rows, 24 if quick else min(count, 128))
        if not quick:
            near, far = trials.near_constants(self._constants), trials.near_limits(self._pair.terms.dtypes)
            yield trials.aimed(random, rows, count, [near, near, far, near + far])
            yield self._at_distinct_places(trials.small(random, rows, 8))
            yield trials.realistic(random, rows, min(count, 256))
            if odd_rows := suspect_rows(self._pair.before, self._pair.after):
                yield trials.aimed(random, rows, min(count, 64), odd_rows)

    def _at_distinct_places(self, batch: Array) -> Array:
        """Each integer is its own position along an axis, since a scatter may forbid two equal indices."""
        for row, (dtype, (_, index)) in enumerate(self._leaves):
            if dtype not in FLOATS and index:
                batch[row] = np.resize(index, batch.shape[1])
        return batch

    def column(self, values: Mapping[Element, Number]) -> Array:
        filler = int(self._pair.may_be_undefined)
        return np.array([[values.get(element, filler)] for _, element in self._leaves] or [[0]], trials.WIDE)

    def fitted(self, batch: Array) -> Array:
        result = np.zeros_like(batch)
        for dtype, rows in self._rows.items():
            result[rows] = widest(trials.fit(batch[rows], dtype))
        return result

    def assess(self, batch: Array) -> tuple[Array, Array, Array]:
        """For each element and trial: whether it is a witness, the bound, and the flags of *after*."""
        typed: dict[Element, Array] = {}
        bounded: dict[Element, Bounded] = {}
        for dtype, rows in self._rows.items():
            values = trials.fit(batch[rows], dtype)
            whole = self._domain.exact(values, dtype, each_grain=True)
            mass, grain = (np.broadcast_to(field, values.shape) for field in (whole.mass, whole.grain))
            for i, row in enumerate(rows):
                element = self._leaves[row][1]
                typed[element] = values[i]
                bounded[element] = Bounded(dtype, whole.value[i], 0.0, mass[i], grain[i], 0)
        terms = self._pair.terms
        found = terms.replay(self.cone, self._domain, lambda element, _: bounded[element])
        actual = terms.replay(
            terms.cone(self._after if self._narrowed else ()), Machine(), lambda at, _: typed[at]
        )
        defined = np.ones(batch.shape[1], bool)
        for guard in self._guards:
            defined &= is_defined(found[guard])
        hits, bounds, flags = (np.zeros((len(self.elements), len(defined)), t) for t in (bool, float, int))
        for i, (old, new) in enumerate(zip(self._before, self._ideal, strict=True)):
            before, after = found[old], found[new]
            if self._narrowed:
                if after.dtype not in FLOATS:  # Even float64 is too narrow for some integers.
                    after = after._replace(error=0.0)
                bounds[i] = 2 * (before.error + after.error)
                hits[i] = is_defined(after) & ~(
                    distance(actual[self._after[i]], before.value) <= 2 * bounds[i]
                )
                continue
            is_infinite = ~np.isfinite(after.value) & (self._new_infinity | (after.error == 0))
            broken = (after.flags & UNDEFINED != 0) | is_infinite
            hits[i] = broken | separated(before, after)
            bounds[i] = before.error + np.where(broken, 0, after.error)
            flags[i] = after.flags | broken * UNDEFINED
        self.usable += int(defined.sum())
        hits &= defined
        if self._past_nan:
            actual = terms.replay(
                self.cone + terms.cone(self._after, self.cone), Machine(), lambda at, _: typed[at]
            )
            # Overflow alone is no reason: it belongs to the search for instability.
            finite = ~defined & (np.abs(batch).max(0) <= _MODERATE)
            for guard in self._guards:
                finite &= np.isfinite(widest(actual[guard])) & (
                    guard not in self._pair.premises or is_defined(found[guard])
                )
            for i, (old, new) in enumerate(zip(self._before, self._after, strict=True)):
                margin = LARGEST_ROUNDING * np.abs(widest(actual[old]))
                shown = finite & ~(distance(actual[old], actual[new]) <= margin)
                if (
                    self._is_narrow
                ):  # Its rounding can move a result that far, so the exact values must differ too.
                    shown &= ~(distance(found[old].value, found[self._ideal[i]].value) <= margin)
                hits[i], bounds[i], flags[i] = (
                    hits[i] | shown,
                    np.where(shown, margin, bounds[i]),
                    flags[i] * ~shown,
                )
        return hits, bounds, flags

    def search(self, batch: Array) -> Iterator[tuple[int, Array]]:
        """The witnesses in a batch, exact ones first, each as (which element, column)."""
        hits, bounds, flags = self.assess(batch)
        which, columns = np.nonzero(hits)
        for k in np.argsort(bounds[which, columns] > 0, kind="stable")[:3]:
            column, bound, flag = (table[:, columns[k], None] for table in (batch, bounds, flags))
            self._latest = (column, bound, flag)
            yield int(which[k]), column

    def candidate(self, which: int, column: Array) -> Candidate:
        _, bounds, flags = self._latest if self._latest and self._latest[0] is column else self.assess(column)
        inputs = self._pair.filled(1 if self._pair.may_be_undefined and not self._pair.complete else 0)
        for dtype, rows in self._rows.items():
            for row, value in zip(rows, trials.fit(column[rows, 0], dtype), strict=True):
                position, index = self._leaves[row][1]
                inputs[position][index] = value
        return Candidate(
            self._pair.pin(inputs),
            self.elements[which],
            float(bounds[which, 0]),
            self._reason(flags[which, 0]),
        )

    def _reason(self, flags: int) -> Reason:
        if flags & (OUT_OF_BOUNDS | UNWRITTEN):
            return Reason.OUT_OF_BOUNDS if flags & OUT_OF_BOUNDS else Reason.UNWRITTEN
        if self._narrowed or (flags & UNDEFINED and self._new_infinity):
            return Reason.PRECISION
        return Reason.UNDEFINED if flags & UNDEFINED else Reason.VALUES
