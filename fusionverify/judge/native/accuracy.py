"""What the results of one input say: *after*'s error against *before* in float64, beside *before*'s own.

The run in float64 is the twin, and is taken for the truth. An error that *before*'s rounding does not explain is one
of two things. If the twin of *after* has it too, the values differ. If not, it comes from *after*'s rounding, which may
well be more frequent, and so it must be gross.
"""

import bisect
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import WIDE, BackendFailure, Side, disturbance
from fusionverify.ir.dtypes import FLOATS, Array, is_narrow, type_name, widest
from fusionverify.ir.printing import show_number, show_share
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.allowance import SLOPE, WHOLE, Allowance, Excess, root_mean_square
from fusionverify.judge.native.inputs import Draw, Purpose
from fusionverify.judge.native.machines import evaluator_of
from fusionverify.judge.native.noise import Noise, differences
from fusionverify.judge.native.runs import Runs, are_finite
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import Candidate

ACCURATE = 2.0**-4
"""A result with a larger error is not accurate."""
# A gross error is this large in a wide type, and this many roundings in a narrow one.
_GROSS_SHARE, _GROSS_ROUNDINGS, _GROSS_ROUNDINGS_AT_EXTREMES = 2.0**-10, 6, 24
# How much larger it is in the worst row, column and element.
_GROSS_BY_MEASURE = np.array([1, 1.5, 1.5, 4, 1.5])
_SCALES = [2 ** (-k / 4) for k in range(4 * 53, -1, -1)]


def gross_errors(results: Sequence[Array], purpose: Purpose) -> Array:
    roundings = (
        _GROSS_ROUNDINGS_AT_EXTREMES if purpose in (Purpose.EXTREME, Purpose.ABSORBING) else _GROSS_ROUNDINGS
    )

    def share(dtype: str) -> float:
        if dtype not in FLOATS:
            return ACCURATE
        return (
            roundings * min(FLOATS[dtype].unit, FLOATS["bfloat16"].unit) if is_narrow(dtype) else _GROSS_SHARE
        )

    least = ACCURATE / 2 if purpose == Purpose.EXTREME else 0
    return np.outer([max(share(type_name(each.dtype)), least) for each in results], _GROSS_BY_MEASURE)


class Accuracy:
    """Of the results `old` and `new` on one input, of which `old` is finite. Any method may raise `BackendFailure`.

    The dear runs are made only as far as they are needed, and each at most once.
    """

    def __init__(
        self,
        pair: Pair,
        runs: Runs,
        draw: Draw,
        old: Sequence[Array],
        new: Sequence[Array],
        least_scales: Sequence[float] = (),
    ) -> None:
        assert runs.backend is not None
        self._pair, self._runs, self._backend = pair, runs, runs.backend
        self.draw, self._old, self._new = draw, old, new
        self._allowance = Allowance(old, least_scales)
        if runs.by_stand_in:  # A reference may compute a function of doubles in single precision.
            self._allowance.limits = np.maximum(self._allowance.limits, 2 * disturbance("float32"))
        self._noise = self._noise_of("before").deviations(old)
        self._gap = self._allowance.measured(differences(new, old))
        self.is_lost = not are_finite(new)

    def _noise_of(self, side: Side) -> Noise:
        """What a region shows has yet to be shown of the whole, so it can do with fewer runs."""
        keeps_whole, is_region = self.draw.purpose == Purpose.VALUES, self._runs.effort.cut is not None
        return Noise(self._pair, self._backend, side, self.draw.inputs, keeps_whole, is_region)

    def _twin(self, side: Side) -> Sequence[Array] | None:
        for backend in (self._backend if self._backend.has_twin else None, evaluator_of(self._pair)):
            try:
                results = backend(side, self.draw.inputs, arithmetic=WIDE) if backend else None
            except BackendFailure:
                continue
            if results is not None and [x.shape for x in results] == [x.shape for x in self._old]:
                return results
        return None

    @cached_property
    def twin(self) -> Sequence[Array] | None:
        return self._twin("before")

    @cached_property
    def _truth(self) -> Sequence[Array]:
        """Without a twin it is the plain result, whose error the disturbed runs alone must then cover."""
        return self.twin if self.twin is not None and are_finite(self.twin) else self._old

    def error_of(self, results: Sequence[Array]) -> Array:
        return self._allowance.measured(differences(results, self._truth))

    @cached_property
    def own_error(self) -> Array:
        return self.error_of(self._old)

    @property
    def is_before_accurate(self) -> bool:
        if self.twin is None:
            self._complete()
            return bool(self._allowance.limits[:, WHOLE].max(initial=0) <= 4 * ACCURATE)
        return are_finite(self.twin) and self.is_accurate(self._old)

    def is_accurate(self, results: Sequence[Array]) -> bool:
        roundings = [FLOATS[x.dtype.name].unit if x.dtype.name in FLOATS else 0 for x in self._old]
        return bool((self.error_of(results)[:, WHOLE] <= np.maximum(ACCURATE, roundings)).all())

    def is_right_as_written(self, least: Array) -> bool:
        """Whether our evaluator computes *after* well, in its own types."""
        evaluator = evaluator_of(self._pair)
        written = evaluator and evaluator("after", self.draw.inputs)
        return bool(written and not self._allowance.excess(self.error_of(written), least / 2))

    @property
    def gap(self) -> float:
        """How far apart the two results are, in the output in which they are furthest."""
        return float(self._gap[:, WHOLE].max(initial=0))

    def differs_by(self, least: Array | float) -> bool:
        """Whether the two results are further apart than this, and than their own rounding. It needs no run."""
        return self._allowance.excess(self._gap, least) is not None

    def _complete(self) -> None:
        for deviations in self._noise:
            self._allowance.admit_disturbed(deviations)
        self._allowance.admit_plain(self.own_error)

    def excess(self, least: Array | float = 0.0) -> Excess | None:
        """By how much *after* errs more than *before*'s rounding explains, and than `least`."""
        while self.differs_by(least):
            if (deviations := next(self._noise, None)) is None:
                self._complete()
                return self._allowance.excess(self.error_of(self._new), least)
            self._allowance.admit_disturbed(deviations)
        return None

    def wrong_values(self) -> Excess | None:
        """The excess, unless it comes from *after*'s rounding."""
        if not (excess := self.excess()):
            return None
        twin = self._twin("after") if self._truth is self.twin else None
        if twin is not None and not self._allowance.excess(self.error_of(twin)):
            return None
        if twin is not None and not (self._pair.gap or self._pair.may_be_folded):
            return excess
        # Its twin cannot undo the rounding of a folded constant, nor that inside a kernel of the user's.
        theirs = Allowance(self._old)
        for deviations in self._noise_of("after").deviations(self._new):
            theirs.admit_disturbed(deviations)
        errors = self.error_of(self._new)
        if twin is not None:
            errors = np.minimum(errors, self.error_of(twin))
        return excess if self._allowance.excess(errors, theirs.limits) else None

    @property
    def is_lost_at_the_edge(self) -> bool:
        """Whether *after* overflows only where *before*'s result is near the largest of its type, and the input is not."""
        floats = ((a, b) for a, b in zip(self._old, self._new, strict=True) if a.dtype.name in FLOATS)
        lost = [(widest(a)[~np.isfinite(widest(b))], FLOATS[a.dtype.name].largest) for a, b in floats]
        return self.is_lost and all(
            self.draw.magnitude < largest / 4 and (np.abs(values) > largest / 4).all()
            for values, largest in lost
        )

    def is_undefined(self) -> bool | None:
        """Whether *after* is not finite even in float64. None if it has no twin."""
        return None if (twin := self._twin("after")) is None else not are_finite(twin)

    def refuted(self, reason: Reason, excess: Excess | None) -> Verdict:
        """Without an `excess`, it is about an element that *after* has lost."""
        excess = excess or Excess(math.inf, int(self._gap[:, WHOLE].argmax()), WHOLE)
        position, old, new = excess.position, self._old, self._new
        element, bound = self._allowance.worst(position, differences(new, old)[position])
        verdict = self._runs.differing(Candidate(self.draw.inputs, element, bound, reason), old, new)
        a, b = (
            show_number(widest(x[position])[element[1]].item(), old[position].dtype.name) for x in (old, new)
        )
        detail = f"{self._pair.name(element)} is {a} before and {b} after"
        detail = f"at {self.draw.words}, {detail}" if self.draw.words else detail
        detail = f"after is unstable: {detail}" if reason == Reason.STABILITY else detail
        errors = f" ({self._both_errors(excess)})" if old[position].dtype.name in FLOATS else ""
        return replace(verdict, detail=detail + errors)

    def _both_errors(self, excess: Excess) -> str:
        """In the whole output, unless that would hide the fault."""
        theirs, ours = self.error_of(self._new)[excess.position], self.own_error[excess.position]
        limits = self._allowance.limits[excess.position]
        measure = WHOLE if theirs[WHOLE] > limits[WHOLE] or excess.measure == SLOPE else excess.measure
        if measure == WHOLE and not self.is_lost:
            theirs, ours = self._plainly(excess.position, theirs, ours)
        where = ("", " in its worst row", " in its worst column", " in its worst element")[measure]
        after = "is not finite" if self.is_lost else f"errs by {show_share(theirs[measure])}{where}"
        if self._truth is not self.twin:
            return f"after {after}, and rounding explains {show_share(limits[measure])}"
        return f"against before in float64, after {after}, and before errs by {show_share(ours[measure])}"

    def _plainly(self, position: int, theirs: Array, ours: Array) -> tuple[Array, Array]:
        """As ratios of norms, by which zeros err by 100%, unless the fill of a mask would swamp those."""
        size = root_mean_square(widest(self._truth[position]))
        new, old = (root_mean_square(differences(x, self._truth)[position]) for x in (self._new, self._old))
        is_telling = size > 0 and new / size >= theirs[WHOLE] / 2
        return (np.array([new / size]), np.array([old / size])) if is_telling else (theirs, ours)

    def sensitivities(self) -> list[float]:
        """The control: for each output, the least scaling of *after*'s result that would have been rejected.

        It is infinite if zeros or the negated result would have passed.
        """
        self._complete()
        return [self._sensitivity(position) for position in range(len(self._new))]

    def _sensitivity(self, position: int) -> float:
        result = widest(self._new[position]).astype(np.float64)
        references = [widest(each[position]) for each in (self._old, self._truth)]

        def is_rejected(factor: float) -> bool:
            return all(self._allowance.rejects(position, factor * result - each) for each in references)

        if not (is_rejected(0) and is_rejected(-1)):
            return math.inf
        least = bisect.bisect(
            _SCALES, False, key=lambda scale: is_rejected(1 + scale) and is_rejected(1 - scale)
        )
        return _SCALES[min(least, len(_SCALES) - 1)]
