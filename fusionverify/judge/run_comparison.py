"""The comparison of real runs: the differences in them that rounding does not explain.

An element is refuted only past a bound on both sides' rounding. That bound is derived where the programs allow it,
and otherwise measured.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, type_name, widest
from fusionverify.ir.loops import Loops
from fusionverify.ir.reasons import Reason
from fusionverify.judge.native.inputs import defined_inputs, whole_inputs
from fusionverify.judge.native.noise import is_measurable, least_noise, noise
from fusionverify.judge.native.runs import MachineBackend, Runs, gap_between
from fusionverify.judge.pair import QUICK_RUN
from fusionverify.judge.problem import Problem, Undecided
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import ORDER_MARGIN, Candidate, distance, is_defined, separated
from fusionverify.semantics.bounds import OUT_OF_BOUNDS, UNDEFINED, WRAPPED, Bounded
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine, element_of

_CHEAP_BOUNDS, _GROSS = 10**8, 1e-3
_FEW_VALUES, _REPEATS = 2, 8
_FEW_RUNS, _MANY_RUNS, _MOST_DIFFERENT = 3, 99, 3


class RunComparison:
    """With `coarser`, *after* has a narrower type or a quantisation that *before* lacks, which excuses nothing.

    Without `may_be_undefined`, a result of *after* that is not finite has overflowed, which a proof allows too.
    """

    def __init__(self, problem: Problem, runs: Runs, is_proved: bool) -> None:
        self._problem, self.pair, self.effort, self.runs = problem, problem.pair, problem.effort, runs
        self._is_proved, self.coarser, self.may_be_undefined = is_proved, False, not is_proved
        if not (is_proved or self.pair.complete):
            regions = problem.regions
            self.coarser, self.may_be_undefined = regions.hints() if regions else (self.pair.is_coarser, True)
        # Only a trap can kill a backend, so a search runs a proved pair first, and evaluates only what differs.
        self._is_hasty = is_proved and not self.effort.patient
        self.count, self._differed, self._largest = 0, False, (0.0, "")
        self.doubt: Undecided | None = None

    @property
    def summary(self) -> str:
        return f"{self.count} whole runs agree {'within rounding' if self._differed else 'bit for bit'}"

    @property
    def notes(self) -> list[str]:
        share, name = self._largest
        note = f"{name} differs by up to {share:.2g} of its largest value, which the rounding of the two may explain"
        return [note] * bool(share)

    @cached_property
    def _domain(self) -> BoundsEngine:
        return BoundsEngine(any_order=True, slack=self.pair.may_be_folded)

    def compare(self) -> Verdict | None:
        """A pair that was traced or proved gets a few runs. For any other they are the only evidence."""
        pair, runs, hints = self.pair, self.runs, self._problem.hints
        if not pair.complete:
            is_dear = pair.work > QUICK_RUN and isinstance(pair.before, Loops)
            most = _FEW_RUNS if self._is_proved else _MANY_RUNS
            return self._search(self._draws(), 1 + len(hints) if is_dear else most)
        draws = defined_inputs(pair, self.effort.inputs, None if self._is_hasty else self._domain)
        if runs.backend and not self.effort.patient:
            runs.backend.expect(first := list(itertools.islice(draws, _FEW_RUNS)))
            draws = itertools.chain(first, draws)
        found = self._search(draws, _FEW_RUNS)
        if found is None and runs.obstacle and not self.count:
            runs.notes.append(runs.obstacle)
        return found

    def _draws(self) -> Iterator[list[Array]]:
        """After the first come the witnesses of smaller pairs and of regions."""
        pair, regions = self.pair, self._problem.regions
        draws = whole_inputs(pair.inputs, (pair.before, pair.after), self.effort.inputs)
        aimed = (inputs for inputs, _ in (regions.aimed() if regions else ()))
        hinted = (
            [tiled(hint[port.name], port.shape) for port in pair.inputs] for hint in self._problem.hints
        )
        return map(pair.pin, itertools.chain([next(draws)], hinted, aimed, draws))

    def _search(self, draws: Iterable[list[Array]], most: int) -> Verdict | None:
        started = time.monotonic()
        for number, inputs in enumerate(draws if self.runs.backend else (), 1):
            if (verdict := self._try(inputs)) is not None:
                return verdict
            each = (time.monotonic() - started) / number
            is_late = self.count and not self.pair.complete and self.effort.remaining() < 3 * each + 1
            if is_late or self.count >= most or not self.runs.backend:
                break
        return None

    def screen(self, most_draws: int | None) -> Verdict | None:
        """Look only into gross differences, in a quarter of the time."""

        def is_gross(old: Array, new: Array) -> bool:
            share = max(_GROSS, 64 * FLOATS[old.dtype.name].unit) if old.dtype.name in FLOATS else 0
            return bool(gap_between(old, new).max(initial=0) > share * np.abs(widest(old)).max(initial=0))

        def is_suspect(inputs: list[Array]) -> bool:
            old, new = self.runs.both(inputs) or ((), ())
            return not isinstance(new, BackendFailure) and any(map(is_gross, old, new))

        end, self.coarser, self.may_be_undefined = (
            self.effort.share(0.25).deadline,
            self.pair.is_coarser,
            False,
        )
        draws = itertools.takewhile(
            lambda _: time.monotonic() < end, itertools.islice(self._draws(), most_draws)
        )
        suspects = itertools.islice(filter(is_suspect, draws), 2)
        return next(
            (each for each in map(self._try_whole, suspects) if each is not None and each.failed), None
        )

    def _try(self, inputs: list[Array]) -> Verdict | None:
        """Each run of a traced pair is also held against the evaluator, at a few elements."""
        if not self.pair.complete:
            return self._try_whole(inputs)
        if (results := self.runs.both(inputs)) is None:
            return None
        (old, new), traced = results, list(self.pair.roots)
        if isinstance(new, BackendFailure):
            return (
                self.runs.stopped(Candidate(inputs, traced[0], 0.0, Reason.LOWERING), old, new)
                if traced
                else None
            )
        if self._is_hasty and not _are_finite(old):
            return None
        self.count += 1
        if self._is_hasty and all(map(_agree, old, new)):
            return None
        elements = list(
            dict.fromkeys([*_most_different(old, new, _MOST_DIFFERENT), *traced[:1], *traced[-1:]])
        )
        return self._held_against(inputs, old, new, self.pair.bounds(inputs, elements, self._domain))

    def _try_whole(self, inputs: list[Array]) -> Verdict | None:
        if (results := self.runs.both(inputs)) is None or not _are_finite(results[0]):
            return None
        old, new = results
        if isinstance(new, BackendFailure):
            return self.runs.stopped(Candidate(inputs, _first(old), 0.0, Reason.UNDEFINED), old, new)
        gaps = [gap_between(a, b) for a, b in zip(old, new, strict=True)]
        is_beyond = any((gap > least_noise(a)).any() for gap, a in zip(gaps, old, strict=True))
        if self.pair.gap and (is_beyond or not self.count) and not self._repeats(inputs, old):
            return Verdict(
                "unknown", Reason.NOT_DETERMINISTIC, "before gives other results each time it runs"
            )
        self.count += 1
        self._differed |= any(gap.any() for gap in gaps)
        is_exact = self.pair.work <= _CHEAP_BOUNDS and not any((widest(x) % 1).any() for x in inputs)
        if is_beyond or (is_exact and any(gap.any() for gap in gaps)):
            verdict, is_explained = self._by_bounds(inputs, old, new, gaps)
            if verdict is not None or is_explained or not is_beyond:
                return verdict
            return self._by_noise(inputs, old, new, gaps)
        return None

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
            if found := self._explain(element, old[position][index], new[position][index], *sides):
                return self.runs.differing(Candidate(inputs, element, *found), old, new)
        return None

    def _explain(
        self, element: Element, old: Array, new: Array, before: Bounded, after: Bounded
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
            distance(x, y.value) <= ORDER_MARGIN * y.error for x, y in ((old, before), (new, after))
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
        elif not distance(old, new) <= ORDER_MARGIN * bound:
            return ORDER_MARGIN * bound, Reason.LOWERING
        return None

    def _repeats(self, inputs: list[Array], old: Sequence[Array]) -> bool:
        """Random results that take only a few values can come again by chance, so those are run more often."""
        is_discrete = all(np.unique(each).size <= _FEW_VALUES for each in old)
        runs = (self.runs.both(inputs) for _ in range(_REPEATS if is_discrete else 1))
        return all(
            a.shape == b.shape and (gap_between(a, b) <= least_noise(a)).all()
            for again in runs
            if again
            for a, b in zip(old, again[0], strict=True)
        )

    def _by_bounds(
        self, inputs: list[Array], old: Sequence[Array], new: Sequence[Array], gaps: Sequence[Array]
    ) -> tuple[Verdict | None, bool]:
        """The verdict from derived bounds, and whether they are tight enough to settle this input."""
        pair, domain = self.pair, self._domain
        olds = pair.whole_bounds("before", inputs, domain)
        if not (olds and (news := pair.whole_bounds("after", inputs, domain))):
            bounds = (
                {}
                if pair.gap
                else pair.bounds(inputs, list(dict.fromkeys(_most_different(old, new, 1))), domain)
            )
            return self._held_against(inputs, old, new, bounds), bool(bounds)
        chosen: dict[Element, tuple[Bounded, Bounded]] = {}
        is_tight = True
        for position, (before, after, gap) in enumerate(zip(olds, news, gaps, strict=True)):
            if not gap.size:
                continue
            if (before.flags & OUT_OF_BOUNDS).any():  # The backend let pass what *before* may not do.
                return None, True
            if (before.flags & UNDEFINED).any():
                # A NaN in *before* excuses one in *after*. An infinity that it absorbs does not.
                is_lost = not self.coarser and not _are_finite([new[position]])
                return None, is_lost and not _are_finite(
                    MachineBackend(pair.before, pair.after)("before", inputs)
                )
            allowed = 2 * before.error + (0 if self.coarser else 2 * after.error)
            usable = is_defined(before) & (is_defined(after) | (after.flags & UNDEFINED != 0) | self.coarser)
            excess = np.where(
                usable & (gap > 0), gap / (np.where(np.isfinite(allowed), allowed, 0) + 1e-300), 0
            )
            index = tuple(map(int, np.unravel_index(np.nan_to_num(excess).argmax(), gap.shape)))
            if self.coarser and excess[index] > 2:
                candidate = Candidate(inputs, (position, index), float(allowed[index]), Reason.PRECISION)
                return self.runs.differing(candidate, old, new), True
            chosen[position, index] = (
                element_of(before, gap.shape, index),
                element_of(after, gap.shape, index),
            )
            is_tight &= bool(np.all((gap == 0) | (allowed <= 64 * least_noise(old[position]))))
        return self._held_against(inputs, old, new, chosen), is_tight

    def _by_noise(
        self, inputs: list[Array], old: Sequence[Array], new: Sequence[Array], gaps: Sequence[Array]
    ) -> Verdict | None:
        backend, pair = self.runs.backend, self.pair
        assert backend is not None
        is_lost = any(np.isinf(gap).any() for gap in gaps)
        if is_lost and not self.may_be_undefined and not self.coarser:
            return None
        sides = (pair.before, pair.after)
        if not (is_lost or self.coarser or all(is_measurable(backend, each, inputs) for each in sides)):
            self._note_size(old, gaps)
            return None
        try:
            old_noise = noise(backend, "before", pair.before, inputs)
            if not any((gap > 2 * each).any() for gap, each in zip(gaps, old_noise, strict=True)):
                self._note_size(old, gaps)
                return None
            new_noise = old_noise if self.coarser else noise(backend, "after", pair.after, inputs)
        except BackendFailure as failure:
            self.effort.remaining()
            largest = max(gap.max(initial=0) for gap in gaps)
            why = f"the outputs differ by up to {largest:.3g}, and rounding cannot be measured: {failure}"
            self.doubt = Undecided(why, Reason.NOT_SHOWN)
            return None
        bounds = [a + b for a, b in zip(old_noise, new_noise, strict=True)]
        if self.runs.by_stand_in:  # A reference may compute a function of doubles in single precision.
            singles = (x.astype(np.float32) if x.dtype == np.float64 else x for x in old)
            bounds = [*map(np.maximum, bounds, map(least_noise, singles))]
        for position, (gap, bound) in enumerate(zip(gaps, bounds, strict=True)):
            if (beyond := np.where(gap > bound, gap, 0)).any():
                index = tuple(map(int, np.unravel_index(beyond.argmax(), beyond.shape)))
                reason = (
                    Reason.PRECISION
                    if self.coarser
                    else Reason.UNDEFINED
                    if np.isinf(gap[index])
                    else Reason.VALUES
                )
                candidate = Candidate(inputs, (position, index), float(bound[index]), reason)
                verdict = self.runs.differing(candidate, old, new)
                return verdict.noting("the allowance for rounding at the outputs is measured, not derived")
        self._note_size(old, gaps)
        return None

    def _note_size(self, old: Sequence[Array], gaps: Sequence[Array]) -> None:
        """Rounding may explain a large difference, in a program that amplifies it. That should not pass in silence."""
        for port, values, gap in zip(self.pair.outputs, old, gaps, strict=True):
            scale = float(np.abs(widest(values)).max(initial=0))
            if (
                values.dtype.name in FLOATS
                and scale
                and (share := float(gap.max(initial=0)) / scale) > 256 * FLOATS[values.dtype.name].unit
            ):
                self._largest = max(self._largest, (share, port.name))


def screened(problem: Problem) -> Verdict | None:
    """A gross difference, if a run shows one. Our own evaluator is slow, and gets only the first input."""
    if (runs := _runs_now(problem)) is None:
        return None
    return RunComparison(problem, runs, is_proved=False).screen(None if problem.backend else 1)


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


def _are_finite(outputs: Iterable[Array]) -> bool:
    return all(np.isfinite(widest(each)).all() for each in outputs)


def _agree(old: Array, new: Array) -> bool:
    """But for the last three bits of the largest element, which any two ways to compute it may round differently."""
    if old.tobytes() == new.tobytes():
        return True
    unit = kind.unit if (kind := FLOATS.get(type_name(old.dtype))) else 0.0
    return bool((np.abs(widest(old) - widest(new)) <= 8 * unit * np.abs(widest(old)).max(initial=0)).all())


def _most_different(old: Sequence[Array], new: Sequence[Array], count: int) -> Iterator[Element]:
    for position, (a, b) in enumerate(zip(old, new, strict=True)):
        gap = gap_between(a, b).ravel()
        differing = np.flatnonzero(gap)
        for scores in (gap[differing], gap[differing] / (np.abs(widest(a).ravel()[differing]) + 1e-30)):
            for flat in differing[np.argsort(-scores, kind="stable")[:count]]:
                yield position, tuple(map(int, np.unravel_index(flat, a.shape)))


def tiled(values: Array, shape: tuple[int, ...]) -> Array:
    places = (np.arange(n) % max(size, 1) for n, size in zip(shape, values.shape, strict=True))
    return np.array(values[np.ix_(*places)])


def _first(outputs: Sequence[Array]) -> Element:
    return next(((k, (0,) * each.ndim) for k, each in enumerate(outputs) if each.size), (0, ()))
