"""Holding the evaluator's conclusions against real runs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from fusionverify.ir.backend import Backend, BackendFailure, Results, Shaken, Side
from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, type_name, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.printing import show_element
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import TRAP, Pair
from fusionverify.judge.refute import inputs as trials
from fusionverify.judge.refute.probe import ORDER_MARGIN, Candidate, distance, is_defined, separated
from fusionverify.judge.verdict import Difference, Verdict
from fusionverify.semantics.bounds import UNDEFINED, WRAPPED, Bounded
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine, MachineEngine
from fusionverify.semantics.graphs import run
from fusionverify.semantics.machine import Machine

_WORTH_WHOLE_TENSORS = 300
_ELEMENTS = 6


class MachineBackend:
    """Runs a pair that is too large to trace, and that has no compiler, in NumPy."""

    shows_values = False

    def __init__(self, before: Program, after: Program) -> None:
        self._sides = {"before": before, "after": after}

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        literally: bool = False,
    ) -> Results:
        try:
            return Results(map(np.asarray, run(self._sides[side], MachineEngine(), inputs)))
        except Unsupported as gap:
            raise BackendFailure("unavailable", f"{gap} is not modelled") from None

    def expect(self, trials: Sequence[Sequence[Array]]) -> None:
        """Nothing is gained by knowing."""


class Runs:
    """Runs a pair on its backend, or in machine arithmetic where there is none that can run *before*."""

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort) -> None:
        self._pair, self.backend, self._effort = pair, backend, effort
        self.notes: list[str] = []
        self.fault: str | None = None
        self.obstacle: str | None = None
        self.by_stand_in = False

    def both(
        self, inputs: Sequence[Array], literally: bool = False
    ) -> tuple[Results, Results | BackendFailure] | None:
        """None if the backend gives no result for *before*. Raises `Malformed` if *after* does not load."""
        self._effort.remaining()
        results = []
        for side in ("before", "after") if self.backend else ():
            try:
                assert self.backend is not None
                results.append(self.backend(side, inputs, literally=literally))
            except BackendFailure as failure:
                self._effort.remaining()
                if side == "after" and failure.stage == "load":
                    raise Malformed("does-not-load", failure.detail) from None
                if side == "after" and failure.stage == "run":
                    return results[0], failure
                self.obstacle = f"the backend cannot run {side}: {failure}"
                if failure.stage != "run":
                    self.notes.append(self.obstacle)
                    self.backend = None
                return None
        self.by_stand_in = any(each.by_stand_in for each in results)
        for old, new, port in zip(*results, self._pair.outputs, strict=False) if results else ():
            if object in (old.dtype, new.dtype):
                raise Unsupported(f"the output {port.name}, which is not a tensor of numbers,")
            if (old.shape, old.dtype) != (new.shape, new.dtype):
                a, b = (show_element(each.dtype.name, each.shape) for each in (old, new))
                raise Malformed("interface", f"when run, {port.name} changes from {a} to {b}")
            if port.dtype and old.shape != port.shape and self._pair.gap:
                self.obstacle = (
                    f"the shape of {port.name} is {old.shape} on the drawn input, and not {port.shape}"
                )
                return None
            if port.dtype and old.shape != port.shape:
                self.fault = (
                    f"{port.name} has the shape {old.shape} on the backend and {port.shape} in the evaluator"
                )
                self.backend = None
                return None
        return (results[0], results[1]) if results else None

    def confirm(self, candidate: Candidate) -> Verdict | None:
        """The verdict, if a run shows the difference that the evaluator predicts."""
        pair, (inputs, element, bound, reason) = self._pair, candidate
        if reason in ("out-of-bounds", "unwritten"):  # Such a run is not safe, and may well look right.
            what = (
                "an index goes out of bounds" if reason == "out-of-bounds" else "an unwritten value is read"
            )
            where = "" if element[0] == TRAP else f" for {pair.name(element)}"
            return Verdict("invalid", reason, what + where, witness=self._named(inputs))
        if element[0] == TRAP:
            return self._confirm_trap(inputs)
        results = self.both(inputs)
        if reason == "precision" and results and not self._shows(results, candidate):
            results = self.both(inputs, literally=True)
        if results is None:
            if self.backend or self.fault or element not in pair.roots:
                return None
            cone = pair.terms.cone(pair.roots[element])
            values = pair.terms.replay(cone, Machine(), lambda at, _: np.asarray(inputs[at[0]][at[1]]))
            before, after = (values[term] for term in pair.roots[element])
            if distance(before, after) <= bound and reason != "undefined":
                return None
            return self.refuted(candidate, before, after if reason != "undefined" else np.array(math.nan))
        old, new = results
        if not all(np.isfinite(widest(output)).all() for output in old):
            return None
        if isinstance(new, BackendFailure):
            return self.stopped(candidate, old, new)
        position, index = element
        if distance(old[position][index], new[position][index]) <= bound:
            return None
        return self.refuted(
            candidate, old[position][index], new[position][index], (old[position], new[position])
        )

    def _shows(self, results: tuple[Results, Results | BackendFailure], candidate: Candidate) -> bool:
        (old, new), (position, index) = results, candidate.element
        return (
            isinstance(new, BackendFailure)
            or not distance(old[position][index], new[position][index]) <= candidate.bound
        )

    def _confirm_trap(self, inputs: Sequence[Array]) -> Verdict | None:
        results = self.both(inputs)
        if self.backend and not (results and isinstance(results[1], BackendFailure)):
            return None
        detail = "after divides an integer by zero, or INT_MIN by −1, where before does not"
        return Verdict("refuted", "undefined", detail, witness=self._named(inputs), replayed=bool(results))

    def stopped(self, candidate: Candidate, old: list[Array], failure: BackendFailure) -> Verdict:
        position, index = candidate.element
        verdict = self.refuted(
            candidate, old[position][index] if old[position].size else np.zeros(()), np.array(math.nan)
        )
        detail = f"before runs, and after does not: {failure}"
        return Verdict(
            "refuted",
            verdict.reason,
            detail,
            witness=verdict.witness,
            difference=verdict.difference,
            replayed=True,
        )

    def _named(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {port.name: values for port, values in zip(self._pair.inputs, inputs, strict=True)}

    def refuted(
        self, candidate: Candidate, before: Array, after: Array, results: tuple[Array, Array] | None = None
    ) -> Verdict:
        inputs, element, bound, reason = candidate
        port = self._pair.outputs[element[0]]
        values = (widest(np.asarray(before)).item(), widest(np.asarray(after)).item())
        difference = Difference(
            port.name, *element, port.dtype or np.asarray(before).dtype.name, *values, bound
        )
        return Verdict(
            "refuted",
            reason,
            str(difference),
            witness=self._named(inputs),
            difference=difference,
            results=results,
            replayed=results is not None and not isinstance(self.backend, MachineBackend),
        )

    def cross_check(self, runs: int = 3, is_proved: bool = False) -> Verdict | None:
        """Run both sides of a traced pair on plain inputs, and explain every difference or refute the pair with it."""
        domain, compared = cache(lambda: BoundsEngine(any_order=True, slack=self._pair.may_be_folded)), 0
        # Only a trap can kill a backend, so a search runs a proved pair first, and evaluates only what differs.
        is_hasty = is_proved and not self._effort.patient
        draws = self._defined_inputs(None if is_hasty else domain())
        if self.backend and not self._effort.patient:
            self.backend.expect(first := list(itertools.islice(draws, runs)))
            draws = itertools.chain(first, draws)
        while self.backend and compared < runs and (inputs := next(draws, None)) is not None:
            if (results := self.both(inputs)) is None:
                continue
            old, new = results
            traced = list(self._pair.roots)
            if isinstance(new, BackendFailure):
                return (
                    self.stopped(Candidate(inputs, traced[0], 0.0, "lowering"), old, new) if traced else None
                )
            if is_hasty and not all(np.isfinite(widest(each)).all() for each in old):
                continue
            compared += 1
            if is_hasty and all(map(_agree, old, new)):
                continue
            elements = list(
                dict.fromkeys([*most_different(old, new, _ELEMENTS // 2), *traced[:1], *traced[-1:]])
            )
            verdict = self.held_against(inputs, old, new, self._pair.bounds(inputs, elements, domain()))
            if verdict is not None:
                return verdict
        if self.obstacle and not compared:
            self.notes.append(self.obstacle)
        return None

    def held_against(
        self,
        inputs: list[Array],
        old: Sequence[Array],
        new: Sequence[Array],
        bounds: Mapping[Element, tuple[Bounded, Bounded]],
    ) -> Verdict | None:
        """The refutation, if a run differs at one of these elements by more than their bounds explain."""
        for element, sides in bounds.items():
            position, index = element
            before, after = old[position][index], new[position][index]
            if found := self._explain(element, before, after, *sides):
                return self.refuted(
                    Candidate(inputs, element, *found), before, after, (old[position], new[position])
                )
        return None

    def _explain(
        self, element: Element, old: Array, new: Array, before: Bounded, after: Bounded
    ) -> tuple[float, str] | None:
        if (
            is_defined(before)
            and after.flags & UNDEFINED
            and np.isfinite(widest(old))
            and not np.isfinite(widest(new))
        ):
            return float(before.error), "undefined"
        if not is_defined(before) or not is_defined(after):
            return None
        bound = float(before.error + after.error)
        as_predicted = [
            distance(x, y.value) <= ORDER_MARGIN * y.error for x, y in ((old, before), (new, after))
        ]
        if all(as_predicted):
            return (bound, "values") if separated(before, after) and distance(old, new) > bound else None
        if (before.flags | after.flags) & WRAPPED:
            self.notes.append("the backend and the evaluator disagree where a signed integer overflows")
        elif self.by_stand_in:
            self.notes.append(
                "the backend cannot run this pair, and its stand-in disagrees with the evaluator"
            )
        elif not as_predicted[0]:
            self.fault = f"{self._pair.name(element)} of before is {old} on the backend and {before.value} in the evaluator"
        elif not distance(old, new) <= ORDER_MARGIN * bound:
            return ORDER_MARGIN * bound, "lowering"
        return None

    def _defined_inputs(self, domain: BoundsEngine | None) -> Iterator[list[Array]]:
        """Inputs on which neither side is known to be undefined, since that can kill the backend."""
        pair = self._pair
        for number, drawn in enumerate(trials.plain_inputs(pair.inputs, pair.outputs, not pair.complete)):
            given = self._effort.inputs if number == 0 else {}
            inputs = pair.pin([given.get(p.name, x).copy() for p, x in zip(pair.inputs, drawn, strict=True)])
            if pair.is_safe(inputs) and not (
                domain and pair.may_be_undefined and self._is_undefined(inputs, domain)
            ):
                yield inputs

    def _is_undefined(self, inputs: list[Array], domain: BoundsEngine) -> bool:
        pair, screened = self._pair, list(self._pair.roots)[:256]
        is_quicker = isinstance(pair.before, Graph) and pair.work > _WORTH_WHOLE_TENSORS
        sides: Iterable[Sequence[Bounded] | None] = [None]
        if is_quicker and all(element[0] != TRAP for element in screened):
            sides = [pair.whole_bounds(side, inputs, domain) for side in ("before", "after")]
        if any(side is None for side in sides):
            sides = pair.bounds(inputs, screened, domain).values() if screened else ()
        return any(np.any(each.flags & UNDEFINED) for side in sides for each in side or ())


def _agree(old: Array, new: Array) -> bool:
    """But for the last three bits of the largest element, which any two ways to compute it may round differently."""
    if old.tobytes() == new.tobytes():
        return True
    unit = kind.unit if (kind := FLOATS.get(type_name(old.dtype))) else 0.0
    return bool((np.abs(widest(old) - widest(new)) <= 8 * unit * np.abs(widest(old)).max(initial=0)).all())


def gap_between(old: Array, new: Array) -> Array:
    """Zero where *before* is not finite, and infinite where only *after* is not."""
    return np.asarray(
        np.where(np.isfinite(widest(old)), np.nan_to_num(distance(old, new), nan=np.inf, posinf=np.inf), 0)
    )


def most_different(old: Sequence[Array], new: Sequence[Array], count: int) -> Iterator[Element]:
    for position, (a, b) in enumerate(zip(old, new, strict=True)):
        gap = gap_between(a, b).ravel()
        differing = np.flatnonzero(gap)
        for scores in (gap[differing], gap[differing] / (np.abs(widest(a).ravel()[differing]) + 1e-30)):
            for flat in differing[np.argsort(-scores, kind="stable")[:count]]:
                yield position, tuple(map(int, np.unravel_index(flat, a.shape)))


def refuses_after(before: Program, backend: Backend) -> bool:
    """Whether the backend runs *before* on inputs of ones, and fails to load or run *after*."""
    try:
        ports = outline(specialise(before, dict.fromkeys(symbolic_sizes(before), 2))).inputs
        inputs = [np.ones(port.shape, numpy_type(port.dtype)) for port in ports]
        backend("before", inputs)
    except (BackendFailure, Malformed, Unsupported):
        return False
    try:
        backend("after", inputs)
    except BackendFailure as failure:
        return failure.stage != "unavailable"
    return False
