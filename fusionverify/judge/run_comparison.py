"""The one comparison of real runs: which inputs a pair is run on, and in which order."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, is_narrow, type_name, widest
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import dtypes_in, loop_programs
from fusionverify.ir.reasons import Reason
from fusionverify.judge.diagnosis import Diagnosis, Suspicions
from fusionverify.judge.native.control import Control, RunResults
from fusionverify.judge.native.derived import DerivedBounds
from fusionverify.judge.native.extremes import absorbing_inputs, extreme_inputs
from fusionverify.judge.native.inputs import Draw, Purpose, is_defined_at, small_inputs, whole_inputs
from fusionverify.judge.native.machines import MachineBackend
from fusionverify.judge.native.runs import Runs, agree, are_finite, gap_between
from fusionverify.judge.pair import QUICK_RUN
from fusionverify.judge.problem import Problem
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import Candidate
from fusionverify.semantics.domain import Element

_CHEAP_BOUNDS, _GROSS = 10**8, 1e-3
_FEW_VALUES, _REPEATS = 2, 8
_MANY_ROUNDINGS, _ROUNDINGS_OF_A_MODEL = 128, 2**13
_REAL_MODEL, _LAST_BITS = 10**9, 2.0**-22
# The scalar operations that all extreme inputs may take, and how much slower they are in a loop program.
_EXTREME_WORK, _NAIVE_LOOPS = 6 * 10**10, 50
_FEW_RUNS, _MANY_RUNS = 3, 99
_TOO_LONG = 5 * QUICK_RUN


class RunComparison:
    """`count` is that of the inputs on which *before* ran and was finite."""

    def __init__(self, problem: Problem, runs: Runs, is_proved: bool) -> None:
        self._problem, self.pair, self.effort, self.runs = problem, problem.pair, runs.effort, runs
        self._is_proved = is_proved
        # Only a trap can kill a backend, so a search runs a proved pair first, and evaluates only what differs.
        self._is_hasty = is_proved and not self.effort.patient
        self.count, self._differed = 0, False
        self.control = Control(self.pair, runs)
        self.diagnosis = Diagnosis(problem, runs, is_proved)
        self.instability: Verdict | None = None

    @property
    def summary(self) -> str:
        agreement = "within rounding" if self._differed else "bit for bit"
        return f"the runs on {self.count} input{'s' * (self.count != 1)} agree {agreement}"

    @cached_property
    def _derived(self) -> DerivedBounds:
        return DerivedBounds(self.pair, self.runs)

    def compare(self, is_final: bool) -> Verdict | None:
        """The evaluator stands in for a backend that is missing. Extremes are tried only where the verdict `is_final`."""
        if self._is_proved and isinstance(self.pair.before, Loops) and self.pair.work > _TOO_LONG:
            self.runs.notes.append("it is too large to run, so no overflow or cancellation was searched for")
            return None
        found = self._on_usual_inputs()
        if found is None and is_final and not (self.runs.backend or self.runs.fault):
            self.runs = self.runs.in_evaluator()
            self.control, self.diagnosis.runs = Control(self.pair, self.runs), self.runs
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
        plain = self.diagnosis.plain.draw if self.diagnosis.plain else next(self._draws())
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

    def screen(self, most_draws: int) -> Verdict | None:
        """Look only into gross differences, in a quarter of the time."""

        def is_gross(old: Array, new: Array) -> bool:
            share = max(_GROSS, 4 * FLOATS[old.dtype.name].unit) if old.dtype.name in FLOATS else 0
            return bool(gap_between(old, new).max(initial=0) > share * np.abs(widest(old)).max(initial=0))

        def is_suspect(draw: Draw) -> bool:
            old, new = self.runs.both(draw.inputs) or ((), ())
            return not isinstance(new, BackendFailure) and any(map(is_gross, old, new))

        end = self.effort.share(0.25).deadline
        self.diagnosis.suspicions = Suspicions(self.pair.is_coarser, False)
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
        is_close = is_counted and all(map(agree, old, new))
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
        if not (is_extreme and self.diagnosis.plain):
            self.control.offer(run)
        if not is_extreme and (
            self.diagnosis.plain is None
            or self.diagnosis.plain.draw.purpose != draw.purpose == Purpose.ORDINARY
        ):
            self.diagnosis.plain = run
        if not (is_same or is_extreme or self.pair.complete) and self._is_worth_bounding(run):
            verdict = self._derived.at_all_elements(inputs, old, new, self.diagnosis.suspicions.is_coarser)
            if verdict is not None:
                return verdict
        verdict = None if is_close or self._is_close_for_a_proof(run) else self.diagnosis.measured(run)
        if verdict is not None and draw.purpose != Purpose.EXAMPLE and self._derived.has_bad_index(inputs):
            return None
        return (
            self.diagnosis.as_written(draw) if verdict is None and draw.purpose != Purpose.VALUES else verdict
        )

    def _is_close_for_a_proof(self, run: RunResults) -> bool:
        """Measuring the rounding of a real model takes gigabytes. A proof to the last bits can do without."""
        regions = self._problem.regions
        equal = regions.equal() if regions and self._is_proved and self.pair.work > _REAL_MODEL else None
        return bool(equal and (equal.epsilon or 0) <= _LAST_BITS) and all(
            not is_narrow(type_name(a.dtype)) and agree(a, b, _ROUNDINGS_OF_A_MODEL)
            for a, b in zip(run.old, run.new, strict=True)
        )

    def _is_worth_bounding(self, run: RunResults) -> bool:
        """A derived bound is dear. It is zero on whole numbers, and otherwise says nothing in a narrow type."""
        if self.pair.work <= _CHEAP_BOUNDS and not any((widest(x) % 1).any() for x in run.draw.inputs):
            return True
        wide = ((a, b) for a, b in zip(run.old, run.new, strict=True) if not is_narrow(type_name(a.dtype)))
        return not all(agree(a, b, _MANY_ROUNDINGS) for a, b in wide)

    def _repeats(self, inputs: list[Array], old: Sequence[Array]) -> bool:
        """Random results that take only a few values can come again by chance, so those are run more often."""
        is_discrete = all(np.unique(widest(each)).size <= _FEW_VALUES for each in old)
        runs = (self.runs.both(inputs) for _ in range(_REPEATS if is_discrete else 1))
        return all(
            a.shape == b.shape and agree(a, b, _MANY_ROUNDINGS)
            for again in runs
            if again
            for a, b in zip(old, again[0], strict=True)
        )


def screened(problem: Problem) -> Verdict | None:
    """A gross difference, if a run shows one. Our own evaluator is slow, and gets only the first input."""
    if (runs := _runs_now(problem)) is None:
        return None
    drawn = max(_EXTREME_WORK // max(problem.pair.work, 1), 1) if problem.backend else 1
    return RunComparison(problem, runs, is_proved=False).screen(drawn + len(problem.effort.examples))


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


def tiled(values: Array, shape: tuple[int, ...]) -> Array:
    places = (np.arange(n) % max(size, 1) for n, size in zip(shape, values.shape, strict=True))
    return np.array(values[np.ix_(*places)])


def _first(outputs: Sequence[Array]) -> Element:
    return next(((k, (0,) * each.ndim) for k, each in enumerate(outputs) if each.size), (0, ()))
