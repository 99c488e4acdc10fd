"""The one comparison of real runs: which inputs a pair is run on, and what a difference on each of them means."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fusionverify.ir.backend import LITERAL, BackendFailure, disturbance
from fusionverify.ir.dtypes import FLOATS, Array, is_narrow, type_name, widest
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import constants_of, dtypes_in, loop_programs
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.accuracy import ACCURATE, Accuracy, gross_errors
from fusionverify.judge.native.allowance import scale_of
from fusionverify.judge.native.control import Control, RunResults
from fusionverify.judge.native.derived import DerivedBounds
from fusionverify.judge.native.extremes import FAR, absorbing_inputs, extreme_inputs, further_out
from fusionverify.judge.native.inputs import Draw, Purpose, is_defined_at, small_inputs, whole_inputs
from fusionverify.judge.native.machines import MachineBackend, evaluator_of, has_overflowing_product
from fusionverify.judge.native.runs import Runs, are_finite, gap_between
from fusionverify.judge.pair import QUICK_RUN
from fusionverify.judge.problem import Problem, Undecided
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import Candidate
from fusionverify.judge.witnesses.trials import fit
from fusionverify.semantics.domain import Element

_CHEAP_BOUNDS, _CHEAP_EVALUATION, _GROSS = 10**8, 10**7, 1e-3
_FEW_VALUES, _REPEATS, _FRESH_DRAWS = 2, 8, 4
_MANY_ROUNDINGS = 128
# The scalar operations that all extreme inputs may take, and how much slower they are in a loop program.
_EXTREME_WORK, _NAIVE_LOOPS = 6 * 10**10, 50
_FEW_RUNS, _MANY_RUNS = 3, 99
# The search for wrong values goes up to the limits of the types, where any reordering may overflow.
_MODERATE = 2.0**10
# Past this, a twin that is not finite may itself have overflowed.
_NO_EXP_OVERFLOWS = 256
# In float32, the product of two such numbers has no digits after the point.
_HUGE = 2.0**12


class _Suspicions(NamedTuple):
    """With `is_coarser`, *after* has a narrower type or a quantisation that *before* lacks, which excuses nothing.

    Without `may_be_undefined`, a result of *after* that is not finite has overflowed.
    """

    is_coarser: bool
    may_be_undefined: bool


class RunComparison:
    """`count` is that of the inputs on which *before* ran and was finite. `doubt` is what stops a pass without a witness."""

    def __init__(self, problem: Problem, runs: Runs, is_proved: bool) -> None:
        self._problem, self.pair, self.effort, self.runs = problem, problem.pair, runs.effort, runs
        self._is_proved = is_proved
        # Only a trap can kill a backend, so a search runs a proved pair first, and evaluates only what differs.
        self._is_hasty = is_proved and not self.effort.patient
        self.count, self._differed = 0, False
        self.control = Control(self.pair, runs)
        self.doubt: Undecided | None = None
        self.instability: Verdict | None = None
        self._plain: RunResults | None = None

    @property
    def summary(self) -> str:
        agreement = "within rounding" if self._differed else "bit for bit"
        return f"the runs on {self.count} input{'s' * (self.count != 1)} agree {agreement}"

    @cached_property
    def _derived(self) -> DerivedBounds:
        return DerivedBounds(self.pair, self.runs)

    @cached_property
    def _suspicions(self) -> _Suspicions:
        if self._is_proved or self.pair.complete:
            return _Suspicions(False, not self._is_proved)
        regions = self._problem.regions
        return _Suspicions(*regions.hints()) if regions else _Suspicions(self.pair.is_coarser, True)

    def compare(self, is_final: bool) -> Verdict | None:
        """The evaluator stands in for a backend that is missing. Extremes are tried only where the verdict `is_final`."""
        found = self._on_usual_inputs()
        if found is None and is_final and not (self.runs.backend or self.runs.fault):
            self.runs = self.runs.in_evaluator()
            self.control = Control(self.pair, self.runs)
            found = self._on_usual_inputs()
        if found is None and self.runs.obstacle and not self.count and self.pair.complete:
            self.runs.notes.append(self.runs.obstacle)
        is_wanted = is_final and (self.effort.strict_stability or self.effort.patient)
        if found is None and is_wanted and not self.runs.fault:
            found = self._search(self._expected(self._extreme_draws()), math.inf)
        return found

    def _on_usual_inputs(self) -> Verdict | None:
        """A pair that was proved gets a few runs. For any other they are the evidence."""
        pair, given = self.pair, len(self.effort.examples)
        if not self.runs.backend:
            return None
        if not pair.complete:
            is_dear = pair.work > QUICK_RUN and isinstance(pair.before, Loops)
            most = _FEW_RUNS if self._is_proved else _MANY_RUNS
            return self._search(self._draws(), given + (1 + len(self._problem.hints) if is_dear else most))
        small = filter(self._is_defined, small_inputs(pair, self.effort.examples))
        found = self._search(self._expected(small, _FEW_RUNS), given + _FEW_RUNS, is_bounded=True)
        if found is not None or self._is_proved:
            return found
        return self._search(
            filter(self._is_defined, itertools.islice(self._draws(), given, None)), _MANY_RUNS
        )

    def _is_defined(self, draw: Draw) -> bool:
        """An input on which *before* is undefined can kill the backend, but the user's own is always run."""
        is_trusted = self._is_hasty or draw.purpose == Purpose.EXAMPLE
        return is_defined_at(self.pair, draw.inputs, None if is_trusted else self._derived.domain)

    def _expected(self, draws: Iterator[Draw], count: int = _MANY_RUNS) -> Iterator[Draw]:
        if not (self.runs.backend and self.pair.complete) or self.effort.patient:
            return draws
        first = list(itertools.islice(draws, count))
        self.runs.backend.expect([each.inputs for each in first])
        return itertools.chain(first, draws)

    def _draws(self) -> Iterator[Draw]:
        """After the user's examples and the first drawn input come the witnesses of smaller pairs and of regions."""
        pair, regions = self.pair, self._problem.regions
        draws = whole_inputs(pair.inputs, (pair.before, pair.after), self.effort.examples)
        first = list(itertools.islice(draws, len(self.effort.examples) + 1))
        aimed = (Draw(inputs) for inputs, _ in (regions.aimed() if regions else ()))
        hinted = (
            Draw([tiled(hint[port.name], port.shape) for port in pair.inputs]) for hint in self._problem.hints
        )
        for draw in itertools.chain(first, hinted, aimed, draws):
            yield draw._replace(inputs=pair.pin(draw.inputs))

    def _extreme_draws(self) -> Iterator[Draw]:
        pair = self.pair
        is_unchanged = pair.complete and all(old == new for old, new in pair.roots.values())
        if (self._is_hasty and is_unchanged) or (self._is_proved and pair.before == pair.after):
            return
        plain = self._plain.draw if self._plain else next(self._draws())
        budget = _EXTREME_WORK // (_NAIVE_LOOPS if any(loop_programs(pair.before)) else 1)
        most = max(budget // max(pair.work, 1), _FEW_RUNS - 1)
        draws = [extreme_inputs(pair, plain.inputs, self.effort.patient)]
        if self._problem.accumulates or (pair.gap and self.effort.patient):
            narrow = {"float16", "bfloat16"} & {port.dtype for port in pair.inputs}.union(
                dtypes_in(pair.after)
            )
            draws += [absorbing_inputs(pair, plain.inputs, dtype) for dtype in sorted(narrow)]
        for kind in draws:
            yield from (draw for draw in itertools.islice(kind, most) if pair.is_safe(draw.inputs))

    def _search(self, draws: Iterable[Draw], most: float, is_bounded: bool = False) -> Verdict | None:
        """With `is_bounded`, each run of a traced pair is also held against the evaluator."""
        started = time.monotonic()
        for number, draw in enumerate(draws if self.runs.backend else (), 1):
            verdict = self._try(draw, is_bounded)
            if (
                verdict is not None
                and verdict.reason == Reason.STABILITY
                and not self.effort.strict_stability
            ):
                self.instability = verdict if self.instability is None else self.instability
            elif verdict is not None:
                return verdict
            # The extreme inputs and the control come after this search, and take about as long as twelve of its runs.
            spent = time.monotonic() - started
            reserve = 3 * spent / number if self._is_proved else max(12 * spent / number, spent)
            is_late = self.count and not self.pair.complete and self.effort.remaining() < reserve + 1
            if is_late or self.count >= most or not self.runs.backend:
                break
        return None

    def screen(self, most_draws: int | None) -> Verdict | None:
        """Look only into gross differences, in a quarter of the time."""

        def is_gross(old: Array, new: Array) -> bool:
            share = max(_GROSS, 4 * FLOATS[old.dtype.name].unit) if old.dtype.name in FLOATS else 0
            return bool(gap_between(old, new).max(initial=0) > share * np.abs(widest(old)).max(initial=0))

        def is_suspect(draw: Draw) -> bool:
            old, new = self.runs.both(draw.inputs) or ((), ())
            return not isinstance(new, BackendFailure) and any(map(is_gross, old, new))

        end = self.effort.share(0.25).deadline
        self._suspicions = _Suspicions(self.pair.is_coarser, False)
        draws = itertools.takewhile(
            lambda _: time.monotonic() < end, itertools.islice(self._draws(), most_draws)
        )
        verdicts = map(self._try, itertools.islice(filter(is_suspect, draws), 2))
        return next(
            (v for v in verdicts if v is not None and v.failed and v.reason != Reason.STABILITY), None
        )

    def _try(self, draw: Draw, is_bounded: bool = False) -> Verdict | None:
        inputs, is_extreme = draw.inputs, draw.purpose in (Purpose.EXTREME, Purpose.ABSORBING)
        if (results := self.runs.both(inputs)) is None:
            return None
        (old, new), is_counted = results, are_finite(results[0])
        if isinstance(new, BackendFailure):
            if is_extreme or not (is_counted or is_bounded):
                return None
            reason = Reason.LOWERING if is_bounded else Reason.UNDEFINED
            return self.runs.stopped(Candidate(inputs, _first(old), 0.0, reason), old, new)
        is_close = is_counted and all(map(_agree, old, new))
        is_held = is_bounded and not isinstance(self.runs.backend, MachineBackend)
        if is_held and not (self._is_hasty and (is_close or not is_counted)):
            verdict = self._derived.at_some_elements(inputs, old, new)
            if verdict is not None or self.runs.fault:
                return verdict
        if not is_counted:
            return None
        if self.pair.gap and not (is_close and self.count) and not self._repeats(inputs, old):
            return Verdict(
                "unknown", Reason.NOT_DETERMINISTIC, "before gives other results each time it runs"
            )
        run, is_same = RunResults(draw, old, new), is_close and all(map(np.array_equal, old, new))
        self.count, self._differed = self.count + 1, self._differed or not is_same
        if not (is_extreme and self._plain):
            self.control.offer(run)
        if not is_extreme and (
            self._plain is None or self._plain.draw.purpose != draw.purpose == Purpose.ORDINARY
        ):
            self._plain = run
        if not (is_same or is_extreme or self.pair.complete) and self._is_worth_bounding(run):
            verdict = self._derived.at_all_elements(inputs, old, new, self._suspicions.is_coarser)
            if verdict is not None:
                return verdict
        verdict = None if is_close else self._measured(run)
        if verdict is not None and draw.purpose != Purpose.EXAMPLE and self._derived.has_bad_index(inputs):
            return None
        return self._as_written(draw) if verdict is None and draw.purpose != Purpose.VALUES else verdict

    def _is_worth_bounding(self, run: RunResults) -> bool:
        """A derived bound is dear. It is zero on whole numbers, and otherwise says nothing in a narrow type."""
        if self.pair.work <= _CHEAP_BOUNDS and not any((widest(x) % 1).any() for x in run.draw.inputs):
            return True
        wide = ((a, b) for a, b in zip(run.old, run.new, strict=True) if not is_narrow(type_name(a.dtype)))
        return not all(_agree(a, b, _MANY_ROUNDINGS) for a, b in wide)

    def _as_written(self, draw: Draw) -> Verdict | None:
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
                    return self._measured(RunResults(draw._replace(arithmetic=LITERAL), first, second))
        return None

    @cached_property
    def _may_hide_overflow(self) -> bool:
        pair, backend = self.pair, self.runs.backend
        is_cheap = not pair.gap and pair.work <= _CHEAP_EVALUATION
        return bool(backend and not backend.has_twin and is_cheap and "float16" in dtypes_in(pair.after))

    def _repeats(self, inputs: list[Array], old: Sequence[Array]) -> bool:
        """Random results that take only a few values can come again by chance, so those are run more often."""
        is_discrete = all(np.unique(widest(each)).size <= _FEW_VALUES for each in old)
        runs = (self.runs.both(inputs) for _ in range(_REPEATS if is_discrete else 1))
        return all(
            a.shape == b.shape and _agree(a, b, _MANY_ROUNDINGS)
            for again in runs
            if again
            for a, b in zip(old, again[0], strict=True)
        )

    def _accuracy(self, run: RunResults) -> Accuracy:
        """A result that vanishes at an extreme input need only be small, unless it shrinks with a small input."""
        scales: Sequence[float] = ()
        if run.draw.purpose == Purpose.EXTREME and self._plain:
            shrinking = run.draw.magnitude if 1 / FAR < run.draw.magnitude < 1 else 1.0
            # A large input magnifies what a folded weight has lost to underflow.
            floors = (FLOATS[x.dtype.name].smallest_normal if x.dtype.name in FLOATS else 0 for x in run.old)
            scales = [
                max(shrinking * scale_of(x), floor * run.draw.magnitude)
                for x, floor in zip(self._plain.old, floors, strict=True)
            ]
        return Accuracy(self.pair, self.runs, *run, scales)

    def _measured(self, run: RunResults) -> Verdict | None:
        accuracy = self._accuracy(run)
        try:
            return self._lost(accuracy) if accuracy.is_lost else self._finite(run, accuracy)
        except BackendFailure as failure:
            self.effort.remaining()
            if run.draw.purpose != Purpose.EXTREME:
                largest = max(gap_between(a, b).max(initial=0) for a, b in zip(run.old, run.new, strict=True))
                why = f"the outputs differ by up to {largest:.3g}, and rounding cannot be measured: {failure}"
                self.doubt = Undecided(why, Reason.NOT_SHOWN)
            return None

    def _lost(self, accuracy: Accuracy) -> Verdict | None:
        """*After* gives NaN or infinity."""
        draw, (is_coarser, may_be_undefined) = accuracy.draw, self._suspicions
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
        if self._suspicions.is_coarser and draw.purpose != Purpose.EXTREME and (excess := accuracy.excess()):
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
                why = "on ordinary inputs before's result comes from its rounding, and after gives another"
                self.doubt = Undecided(why, Reason.NOT_SHOWN)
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


def screened(problem: Problem) -> Verdict | None:
    """A gross difference, if a run shows one. Our own evaluator is slow, and gets only the first input."""
    if (runs := _runs_now(problem)) is None:
        return None
    return RunComparison(problem, runs, is_proved=False).screen(
        None if problem.backend else 1 + len(problem.effort.examples)
    )


def replayed(problem: Problem, inputs: list[Array], element: Element, of_part: Verdict) -> Verdict | None:
    """The witness of a part that computes this very element, if a run of the whole shows it too."""
    if (runs := _runs_now(problem)) is None or of_part.difference is None:
        return None
    return runs.confirm(Candidate(inputs, element, of_part.difference.bound, of_part.reason or Reason.VALUES))


def _runs_now(problem: Problem) -> Runs | None:
    pair = problem.pair
    if not problem.backend and pair.gap:
        return None
    return Runs(pair, problem.backend or MachineBackend(pair.before, pair.after), problem.effort)


def _agree(old: Array, new: Array, roundings: int = 8) -> bool:
    """But for the last bits, which any two ways to compute it may round differently. A narrow type has few to spare."""
    if old.tobytes() == new.tobytes():
        return True
    dtype, values = type_name(old.dtype), widest(old)
    if dtype not in FLOATS:
        return False
    if is_narrow(dtype):
        return bool(
            (np.abs(values - widest(new)) <= disturbance(dtype) * roundings / 16 * np.abs(values)).all()
        )
    size = np.maximum(np.abs(values), scale_of(old))
    return bool((np.abs(values - widest(new)) <= roundings * FLOATS[dtype].unit * size).all())


def _differing(run: RunResults) -> Iterator[Array]:
    return (old for old, new in zip(run.old, run.new, strict=True) if not _agree(old, new))


def _largest_float(inputs: Iterable[Array]) -> float:
    sizes = (float(np.abs(widest(x)).max(initial=0)) for x in inputs if type_name(x.dtype) in FLOATS)
    return max(sizes, default=0.0)


def tiled(values: Array, shape: tuple[int, ...]) -> Array:
    places = (np.arange(n) % max(size, 1) for n, size in zip(shape, values.shape, strict=True))
    return np.array(values[np.ix_(*places)])


def _first(outputs: Sequence[Array]) -> Element:
    return next(((k, (0,) * each.ndim) for k, each in enumerate(outputs) if each.size), (0, ()))
