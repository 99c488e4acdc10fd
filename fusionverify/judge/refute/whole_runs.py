"""Whole runs of a pair that cannot be unrolled, and the differences in them that rounding does not explain."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fusionverify.ir.backend import Backend, BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair
from fusionverify.judge.refute.noise import is_measurable, least_noise, noise
from fusionverify.judge.refute.probe import Candidate, is_defined
from fusionverify.judge.runs import MachineBackend, Runs, gap_between, most_different
from fusionverify.judge.verdict import Verdict
from fusionverify.semantics.bounds import UNDEFINED, Bounded
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine, element_of

_CHEAP_BOUNDS, _GROSS = 10**8, 1e-3


@dataclass
class WholeRuns:
    """With `coarser`, *after* has a narrower type or a quantisation that *before* lacks, which excuses nothing.

    Without `may_be_undefined`, a result of *after* that is not finite has overflowed, which a proof allows too.
    """

    pair: Pair
    runs: Runs
    effort: Effort
    coarser: bool = False
    may_be_undefined: bool = True
    count: int = 0
    differed: bool = False
    doubt: str | None = None
    largest: tuple[float, str] = (0.0, "")

    def search(self, draws: Iterable[list[Array]], most: int) -> Verdict | None:
        started = time.monotonic()
        for number, inputs in enumerate(draws):
            spent = (time.monotonic() - started) / max(number, 1)
            if (
                not self.runs.backend
                or self.count >= most
                or (self.count and self.effort.remaining() < 3 * spent + 1)
            ):
                break
            if (verdict := self._try(self.pair.pin(inputs))) is not None:
                return verdict
        return None

    def screen(self, draws: Iterable[list[Array]]) -> Verdict | None:
        """Look only into gross differences. Finding one first saves the attempts at a proof."""

        def is_gross(old: Array, new: Array) -> bool:
            share = max(_GROSS, 64 * FLOATS[old.dtype.name].unit) if old.dtype.name in FLOATS else 0
            return bool(gap_between(old, new).max(initial=0) > share * np.abs(widest(old)).max(initial=0))

        def suspects() -> Iterator[list[Array]]:
            for inputs in itertools.takewhile(lambda _: time.monotonic() < end, map(self.pair.pin, draws)):
                results = self.runs.both(inputs)
                if (
                    results
                    and not isinstance(results[1], BackendFailure)
                    and any(map(is_gross, results[0], results[1]))
                ):
                    yield inputs

        end = self.effort.share(0.25).deadline
        return self.search(itertools.islice(suspects(), 2), 2)

    def _try(self, inputs: list[Array]) -> Verdict | None:
        if (results := self.runs.both(inputs)) is None:
            return None
        old, new = results
        if not all(np.isfinite(widest(each)).all() for each in old):
            return None
        if isinstance(new, BackendFailure):
            return self.runs.stopped(Candidate(inputs, _first(old), 0.0, "undefined"), old, new)
        gaps = [gap_between(a, b) for a, b in zip(old, new, strict=True)]
        is_beyond = any((gap > least_noise(a)).any() for gap, a in zip(gaps, old, strict=True))
        if self.pair.gap and (is_beyond or not self.count) and not self._repeats(inputs, old):
            return Verdict("unknown", "not-deterministic", "before gives other results each time it runs")
        self.count += 1
        self.differed |= any(gap.any() for gap in gaps)
        is_exact = self.pair.work <= _CHEAP_BOUNDS and not any((widest(x) % 1).any() for x in inputs)
        if is_beyond or (is_exact and any(gap.any() for gap in gaps)):
            verdict, is_explained = self._by_bounds(inputs, old, new, gaps)
            if verdict is not None or is_explained or not is_beyond:
                return verdict
            return self._by_noise(inputs, old, new, gaps)
        return None

    def _repeats(self, inputs: list[Array], old: Sequence[Array]) -> bool:
        again = self.runs.both(inputs)
        return not again or all(
            a.shape == b.shape and (gap_between(a, b) <= least_noise(a)).all()
            for a, b in zip(old, again[0], strict=True)
        )

    def _by_bounds(
        self, inputs: list[Array], old: Sequence[Array], new: Sequence[Array], gaps: Sequence[Array]
    ) -> tuple[Verdict | None, bool]:
        """The verdict from derived bounds, and whether they are tight enough to settle this input."""
        pair, domain = self.pair, BoundsEngine(any_order=True, slack=self.pair.may_be_folded)
        olds = pair.whole_bounds("before", inputs, domain)
        if not (olds and (news := pair.whole_bounds("after", inputs, domain))):
            bounds = (
                {}
                if pair.gap
                else pair.bounds(inputs, list(dict.fromkeys(most_different(old, new, 1))), domain)
            )
            return self.runs.held_against(inputs, old, new, bounds), bool(bounds)
        chosen: dict[Element, tuple[Bounded, Bounded]] = {}
        is_tight = True
        for position, (before, after, gap) in enumerate(zip(olds, news, gaps, strict=True)):
            if not gap.size:
                continue
            if (before.flags & UNDEFINED).any():
                return None, not self.coarser and not np.isfinite(widest(new[position])).all()
            allowed = 2 * before.error + (0 if self.coarser else 2 * after.error)
            usable = is_defined(before) & (is_defined(after) | (after.flags & UNDEFINED != 0) | self.coarser)
            excess = np.where(
                usable & (gap > 0), gap / (np.where(np.isfinite(allowed), allowed, 0) + 1e-300), 0
            )
            index = tuple(map(int, np.unravel_index(np.nan_to_num(excess).argmax(), gap.shape)))
            if self.coarser and excess[index] > 2:
                candidate = Candidate(inputs, (position, index), float(allowed[index]), "precision")
                return self.runs.refuted(
                    candidate, old[position][index], new[position][index], (old[position], new[position])
                ), True
            chosen[position, index] = (
                element_of(before, gap.shape, index),
                element_of(after, gap.shape, index),
            )
            is_tight &= bool(np.all((gap == 0) | (allowed <= 64 * least_noise(old[position]))))
        return self.runs.held_against(inputs, old, new, chosen), is_tight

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
            self.doubt = (
                f"the outputs differ by up to {largest:.3g}, and rounding cannot be measured: {failure}"
            )
            return None
        bounds = [a + b for a, b in zip(old_noise, new_noise, strict=True)]
        if self.runs.by_stand_in:  # A reference may compute a function of doubles in single precision.
            singles = (x.astype(np.float32) if x.dtype == np.float64 else x for x in old)
            bounds = [*map(np.maximum, bounds, map(least_noise, singles))]
        for position, (gap, bound) in enumerate(zip(gaps, bounds, strict=True)):
            if (beyond := np.where(gap > bound, gap, 0)).any():
                index = tuple(map(int, np.unravel_index(beyond.argmax(), beyond.shape)))
                reason = "precision" if self.coarser else "undefined" if np.isinf(gap[index]) else "values"
                candidate = Candidate(inputs, (position, index), float(bound[index]), reason)
                verdict = self.runs.refuted(
                    candidate, old[position][index], new[position][index], (old[position], new[position])
                )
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
                self.largest = max(self.largest, (share, port.name))


def screened(
    pair: Pair, backend: Backend | None, effort: Effort, draws: Iterable[list[Array]]
) -> Verdict | None:
    """A gross difference, if a run shows one. Our own evaluator is slow, and gets only the first input."""
    if not backend and pair.gap:
        return None
    runs = Runs(pair, backend or MachineBackend(pair.before, pair.after), effort)
    search = WholeRuns(pair, runs, effort, pair.is_coarser, may_be_undefined=False)
    found = search.screen(itertools.islice(draws, None if backend else 1))
    return found if found is not None and found.failed else None


def _first(outputs: Sequence[Array]) -> Element:
    return next(((k, (0,) * each.ndim) for k, each in enumerate(outputs) if each.size), (0, ()))
