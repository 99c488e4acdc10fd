"""What a difference between the two sides on one input is to be blamed on, if on anything."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fusionverify.ir.backend import LITERAL, BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, type_name, widest
from fusionverify.ir.programs import constants_of, dtypes_in
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.accuracy import ACCURATE, Accuracy, gross_errors
from fusionverify.judge.native.allowance import scale_of
from fusionverify.judge.native.control import RunResults
from fusionverify.judge.native.extremes import FAR, further_out
from fusionverify.judge.native.inputs import Draw, Purpose
from fusionverify.judge.native.machines import MachineBackend, evaluator_of, has_overflowing_product
from fusionverify.judge.native.runs import Runs, agree, are_finite, gap_between
from fusionverify.judge.problem import Problem, Undecided
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.trials import fit

_CHEAP_EVALUATION, _FRESH_DRAWS = 10**7, 4
# The search for wrong values goes up to the limits of the types, where any reordering may overflow.
_MODERATE = 2.0**10
# Past this, a twin that is not finite may itself have overflowed.
_NO_EXP_OVERFLOWS = 256
# In float32, the product of two such numbers has no digits after the point.
_HUGE = 2.0**12

RELIES_ON_ROUNDING = "on ordinary inputs before's result comes from its rounding, and after gives another"


class Suspicions(NamedTuple):
    """With `is_coarser`, *after* has a narrower type or a quantisation that *before* lacks, which excuses nothing.

    Without `may_be_undefined`, a result of *after* that is not finite has overflowed.
    """

    is_coarser: bool
    may_be_undefined: bool


class Diagnosis:
    """`plain` is a run on an ordinary input, which sets the scale for the extreme ones.

    `doubt` is what stops a pass without being a witness.
    """

    def __init__(self, problem: Problem, runs: Runs, is_proved: bool) -> None:
        self._problem, self.pair, self.runs, self._is_proved = problem, problem.pair, runs, is_proved
        self.plain: RunResults | None = None
        self.doubt: Undecided | None = None

    @cached_property
    def suspicions(self) -> Suspicions:
        if self._is_proved or self.pair.complete:
            return Suspicions(False, not self._is_proved)
        regions = self._problem.regions
        return Suspicions(*regions.hints()) if regions else Suspicions(self.pair.is_coarser, True)

    def as_written(self, draw: Draw) -> Verdict | None:
        """A runtime may compute float16 in float32, which hides an overflow. The evaluator says where to look."""
        if not self._may_hide_overflow:
            return None
        evaluator = MachineBackend(self.pair.before, self.pair.after)
        with suppress(BackendFailure):
            old, new = evaluator("before", draw.inputs), evaluator("after", draw.inputs)
            if are_finite(old) and self._accuracy(RunResults(draw, old, new)).differs_by(
                gross_errors(old, draw.purpose)
            ):
                first, second = self.runs.both(draw.inputs, LITERAL) or ((), ())
                if first and are_finite(first) and not isinstance(second, BackendFailure):
                    return self.measured(RunResults(draw._replace(arithmetic=LITERAL), first, second))
        return None

    @cached_property
    def _may_hide_overflow(self) -> bool:
        pair, backend = self.pair, self.runs.backend
        is_cheap = not pair.gap and pair.work <= _CHEAP_EVALUATION
        return bool(backend and not backend.has_twin and is_cheap and "float16" in dtypes_in(pair.after))

    def _accuracy(self, run: RunResults) -> Accuracy:
        """A result that vanishes at an extreme input need only be small, unless it shrinks with a small input."""
        scales: Sequence[float] = ()
        if run.draw.purpose == Purpose.EXTREME and self.plain:
            shrinking = run.draw.magnitude if 1 / FAR < run.draw.magnitude < 1 else 1.0
            # A large input magnifies what a folded weight has lost to underflow.
            floors = (FLOATS[x.dtype.name].smallest_normal if x.dtype.name in FLOATS else 0 for x in run.old)
            scales = [
                max(shrinking * scale_of(x), floor * run.draw.magnitude)
                for x, floor in zip(self.plain.old, floors, strict=True)
            ]
        return Accuracy(self.pair, self.runs, *run, scales)

    def measured(self, run: RunResults) -> Verdict | None:
        accuracy = self._accuracy(run)
        try:
            return self._lost(accuracy) if accuracy.is_lost else self._finite(run, accuracy)
        except BackendFailure as failure:
            self.runs.effort.remaining()
            if run.draw.purpose != Purpose.EXTREME:
                largest = max(gap_between(a, b).max(initial=0) for a, b in zip(run.old, run.new, strict=True))
                why = f"the outputs differ by up to {largest:.3g}, and rounding cannot be measured: {failure}"
                self.doubt = Undecided(why, Reason.NOT_SHOWN)
            return None

    def _lost(self, accuracy: Accuracy) -> Verdict | None:
        """*After* gives NaN or infinity."""
        draw, (is_coarser, may_be_undefined) = accuracy.draw, self.suspicions
        is_example = draw.purpose == Purpose.EXAMPLE
        if not is_example and accuracy.twin is not None and not are_finite(accuracy.twin):
            return None  # The backend let pass what *before* may not do.
        if draw.purpose != Purpose.EXTREME:
            if is_coarser:
                return accuracy.refuted(Reason.PRECISION, None)
            is_undefined = may_be_undefined and accuracy.is_undefined()
            if is_undefined is None or (is_undefined and _largest_float(draw.inputs) <= _NO_EXP_OVERFLOWS):
                return accuracy.refuted(Reason.UNDEFINED, None)
        if draw.purpose in (Purpose.ORDINARY, Purpose.VALUES):
            floats = tuple(k for k, x in enumerate(draw.inputs) if type_name(x.dtype) in FLOATS)
            draw = draw._replace(magnitude=max(_largest_float(draw.inputs), 16), scaled=floats)
            if draw.magnitude > _MODERATE:
                return None
        if is_example or (accuracy.is_before_accurate and self._has_headroom(draw, accuracy)):
            return accuracy.refuted(Reason.STABILITY, None)
        return None

    def _finite(self, run: RunResults, accuracy: Accuracy) -> Verdict | None:
        draw, is_usual = run.draw, run.draw.purpose in (Purpose.EXAMPLE, Purpose.ORDINARY)
        # At an extreme input even the twin saturates, and the ties that this makes decide an index or a test.
        is_discrete = not any(type_name(each.dtype) in FLOATS for each in _differing(run))
        is_huge = draw.purpose == Purpose.VALUES and _largest_float(draw.inputs) > _NO_EXP_OVERFLOWS
        if not accuracy.differs_by(0) or (is_discrete and (is_huge or draw.purpose == Purpose.EXTREME)):
            return None
        if self.suspicions.is_coarser and draw.purpose != Purpose.EXTREME and (excess := accuracy.excess()):
            return accuracy.refuted(Reason.PRECISION, excess)
        # Where a proof holds, a huge constant is the likelier cause: it can cancel even in float64.
        may_differ = not self._is_proved or (is_usual and not self._has_huge_constant)
        if may_differ and (excess := accuracy.wrong_values()):
            is_believed = self._is_measurable(accuracy) and self._has_headroom(draw, accuracy)
            return accuracy.refuted(Reason.VALUES, excess) if is_believed else None
        if draw.purpose == Purpose.VALUES:
            return None
        gross = gross_errors(run.old, draw.purpose)
        if not (excess := accuracy.excess(gross)):
            if draw.purpose == Purpose.ORDINARY and self._relies_on_rounding(run, accuracy):
                self.doubt = Undecided(RELIES_ON_ROUNDING, Reason.NOT_SHOWN)
            return None
        if not (is_usual or (accuracy.is_before_accurate and self._has_headroom(draw, accuracy))):
            return None
        if self._problem.accumulates or draw.purpose == Purpose.ABSORBING:
            return accuracy.refuted(Reason.PRECISION, excess).noting(
                "after adds up in 16 bits, and before does not"
            )
        is_lowering = is_usual and accuracy.is_right_as_written(gross)
        return accuracy.refuted(Reason.LOWERING if is_lowering else Reason.STABILITY, excess)

    @cached_property
    def _has_huge_constant(self) -> bool:
        return any(abs(each) > FAR for each in constants_of(self.pair.after))

    def _is_measurable(self, accuracy: Accuracy) -> bool:
        """Disturbing only the inputs does not show what a huge product absorbs inside an operator without a model."""
        is_hidden = accuracy.twin is None and not (self.runs.backend and self.runs.backend.shows_values)
        is_drawn = accuracy.draw.purpose != Purpose.EXAMPLE
        return not (
            is_hidden and self.pair.gap and is_drawn and _largest_float(accuracy.draw.inputs) >= _HUGE
        )

    def _has_headroom(self, draw: Draw, accuracy: Accuracy) -> bool:
        """Whether *before* is accurate well beyond this input, and not by the luck of its order or its kernel."""
        if accuracy.is_lost_at_the_edge:
            return False
        if not draw.scaled:
            return True
        evaluator = evaluator_of(self.pair)
        if evaluator and has_overflowing_product(self.pair.before, draw.inputs):
            return False
        # At such magnitudes a kernel for the CPU may survive by keeping its statistics in float64.
        is_far = not 1 / FAR < draw.magnitude < FAR
        if is_far and not (evaluator and accuracy.is_accurate(evaluator("before", draw.inputs))):
            return False
        further = draw._replace(inputs=self.pair.pin(further_out(draw)))
        old, _ = self.runs.both(further.inputs, draw.arithmetic) or ((), ())
        return (
            bool(old) and are_finite(old) and self._accuracy(RunResults(further, old, old)).is_before_accurate
        )

    def _relies_on_rounding(self, run: RunResults, accuracy: Accuracy) -> bool:
        """As `(x + 1.5·2²³) − 1.5·2²³` does. Its twin is then no truth. One draw could show this by chance."""

        def is_shown(each: Accuracy) -> bool:
            return each.gap > 2 * ACCURATE and each.twin is not None and not each.is_before_accurate

        if not is_shown(accuracy):
            return False
        random = np.random.default_rng(1)
        for _ in range(_FRESH_DRAWS):
            inputs = [
                fit(np.asarray(random.standard_normal(x.shape)), x.dtype.name)
                if x.dtype.name in FLOATS
                else x
                for x in run.draw.inputs
            ]
            old, new = self.runs.both(inputs) or ((), ())
            if not old or isinstance(new, BackendFailure) or not are_finite(old):
                return False
            if not is_shown(self._accuracy(RunResults(Draw(inputs, Purpose.ORDINARY), old, new))):
                return False
        return True


def _differing(run: RunResults) -> Iterator[Array]:
    return (old for old, new in zip(run.old, run.new, strict=True) if not agree(old, new))


def _largest_float(inputs: Iterable[Array]) -> float:
    sizes = (float(np.abs(widest(x)).max(initial=0)) for x in inputs if type_name(x.dtype) in FLOATS)
    return max(sizes, default=0.0)
