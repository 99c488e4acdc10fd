"""Real runs beside the evaluator's bounds on rounding. Such a bound can refute, and never excuses anything.

On exact inputs it is zero, so it shows a difference that no measured noise would. It also tells a program that is
wrong as written from one that is compiled wrongly, and both from a fault of our own reading.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fusionverify.ir.backend import disturbance
from fusionverify.ir.dtypes import INTEGERS, Array, is_narrow, widest
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.allowance import scale_of
from fusionverify.judge.native.runs import Runs, gap_between
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import ORDER_MARGIN, Candidate, distance, is_defined, separated
from fusionverify.semantics.bounds import OUT_OF_BOUNDS, UNDEFINED, WRAPPED, Bounded
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine, element_of

_MOST_DIFFERENT = 3


class DerivedBounds:
    def __init__(self, pair: Pair, runs: Runs) -> None:
        self.pair, self.runs = pair, runs
        self.domain = BoundsEngine(any_order=True, slack=pair.may_be_folded)
        # A kernel for a narrow type may round a value that our model keeps in float32, as attention does its weights.
        narrow = (port.dtype for port in pair.outputs if is_narrow(port.dtype))
        self._slack = max(map(disturbance, narrow), default=0.0)

    def at_some_elements(
        self, inputs: list[Array], old: Sequence[Array], new: Sequence[Array]
    ) -> Verdict | None:
        """For a traced pair: its first and last elements, and those that differ most."""
        traced = list(self.pair.roots)
        elements = list(
            dict.fromkeys([*_most_different(old, new, _MOST_DIFFERENT), *traced[:1], *traced[-1:]])
        )
        return self._held_against(inputs, old, new, self.pair.bounds(inputs, elements, self.domain))

    def at_all_elements(
        self, inputs: list[Array], old: Sequence[Array], new: Sequence[Array], is_coarser: bool
    ) -> Verdict | None:
        """With `is_coarser`, *after* has a narrower type or a quantisation that *before* lacks, which excuses nothing."""
        pair, domain = self.pair, self.domain
        olds = pair.whole_bounds("before", inputs, domain)
        if not (olds and (news := pair.whole_bounds("after", inputs, domain))):
            elements = [] if pair.gap else list(dict.fromkeys(_most_different(old, new, 1)))
            return self._held_against(inputs, old, new, pair.bounds(inputs, elements, domain))
        if any((each.flags & UNDEFINED).any() for each in olds):
            return None
        chosen: dict[Element, tuple[Bounded, Bounded]] = {}
        for position, (before, after) in enumerate(zip(olds, news, strict=True)):
            gap = gap_between(old[position], new[position])
            if not gap.size:
                continue
            allowed = 2 * before.error + (0 if is_coarser else 2 * after.error)
            usable = is_defined(before) & (is_defined(after) | (after.flags & UNDEFINED != 0) | is_coarser)
            excess = np.where(
                usable & (gap > 0), gap / (np.where(np.isfinite(allowed), allowed, 0) + 1e-300), 0
            )
            index = tuple(map(int, np.unravel_index(np.nan_to_num(excess).argmax(), gap.shape)))
            if is_coarser and excess[index] > 2:
                candidate = Candidate(inputs, (position, index), float(allowed[index]), Reason.PRECISION)
                return self.runs.differing(candidate, old, new)
            chosen[position, index] = (
                element_of(before, gap.shape, index),
                element_of(after, gap.shape, index),
            )
        return self._held_against(inputs, old, new, chosen)

    def has_bad_index(self, inputs: list[Array]) -> bool:
        """Whether the backend let pass an index that *before* may not use."""
        has_indices = any(port.dtype in INTEGERS and port.dtype != "bool" for port in self.pair.inputs)
        bounds = self.pair.whole_bounds("before", inputs, self.domain) if has_indices else None
        return any((each.flags & OUT_OF_BOUNDS).any() for each in bounds or ())

    def _held_against(
        self,
        inputs: list[Array],
        old: Sequence[Array],
        new: Sequence[Array],
        bounds: Mapping[Element, tuple[Bounded, Bounded]],
    ) -> Verdict | None:
        """The refutation, if a run differs at one of these elements by more than their bounds explain."""
        for element, sides in bounds.items():
            position, index = element
            slack = self._slack * scale_of(old[position]) if self._slack else 0.0
            if found := self._explain(element, old[position][index], new[position][index], *sides, slack):
                return self.runs.differing(Candidate(inputs, element, *found), old, new)
        return None

    def _explain(
        self, element: Element, old: Array, new: Array, before: Bounded, after: Bounded, slack: float
    ) -> tuple[float, Reason] | None:
        if (
            is_defined(before)
            and after.flags & UNDEFINED
            and np.isfinite(widest(old))
            and not np.isfinite(widest(new))
        ):
            return float(before.error), Reason.UNDEFINED
        if not is_defined(before) or not is_defined(after):
            return None
        bound = float(before.error + after.error)
        as_predicted = [
            distance(x, y.value) <= ORDER_MARGIN * y.error + slack for x, y in ((old, before), (new, after))
        ]
        if all(as_predicted):
            return (bound, Reason.VALUES) if separated(before, after) and distance(old, new) > bound else None
        if (before.flags | after.flags) & WRAPPED:
            self.runs.notes.append("the backend and the evaluator disagree where a signed integer overflows")
        elif self.runs.by_stand_in:
            self.runs.notes.append(
                "the backend cannot run this pair, and its stand-in disagrees with the evaluator"
            )
        elif not as_predicted[0]:
            name = self.pair.name(element)
            self.runs.fault = f"{name} of before is {old} on the backend and {before.value} in the evaluator"
        elif not distance(old, new) <= ORDER_MARGIN * bound + slack:
            return ORDER_MARGIN * bound + slack, Reason.LOWERING
        return None


def _most_different(old: Sequence[Array], new: Sequence[Array], count: int) -> Iterator[Element]:
    for position, (a, b) in enumerate(zip(old, new, strict=True)):
        gap = gap_between(a, b).ravel()
        differing = np.flatnonzero(gap)
        for scores in (gap[differing], gap[differing] / (np.abs(widest(a).ravel()[differing]) + 1e-30)):
            for flat in differing[np.argsort(-scores, kind="stable")[:count]]:
                yield position, tuple(map(int, np.unravel_index(flat, a.shape)))
