"""Holding the evaluator's conclusions against real runs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fusionverify.checks import trials
from fusionverify.checks.effort import Effort
from fusionverify.checks.formulas import formulas
from fusionverify.checks.pair import TRAP, Pair, size_of
from fusionverify.checks.verdict import Difference, Verdict
from fusionverify.checks.witness import ORDER_MARGIN, Candidate, distance, is_defined, separated
from fusionverify.ir.backend import Backend, BackendFailure, Results, Shaken, Side
from fusionverify.ir.dtypes import Array, numpy_type, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.printing import show_element
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.semantics.bounds import UNDEFINED, WRAPPED, Bounded
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine
from fusionverify.semantics.graphs import run_machine
from fusionverify.semantics.machine import Machine

_ELEMENTS = 6


class Runs:
    """Runs a pair on its backend, or in machine arithmetic where there is none that can run *before*."""

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort) -> None:
        self._pair, self.backend, self._effort = pair, backend, effort
        self._real = backend is not None
        self.notes: list[str] = []
        self.fault: str | None = None
        self.unexplained: str | None = None
        self.compared = self.bounded = 0
        self.differed = self._stand_in = False

    def fall_back_on_machine(self) -> None:
        """Give a graph that is too large to trace a way to run."""
        sides = {"before": self._pair.before, "after": self._pair.after}

        def machine(
            side: Side,
            inputs: Sequence[Array],
            wanted: Sequence[str] = (),
            shaken: Shaken | None = None,
            literally: bool = False,
        ) -> Results:
            graph = sides[side]
            assert isinstance(graph, Graph)
            return Results(run_machine(graph, inputs))

        if self.backend is None and isinstance(self._pair.before, Graph):
            self.backend, self._real = machine, False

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
                self.notes.append(f"the backend cannot run {side}: {failure}")
                if failure.stage != "run":
                    self.backend = None
                return None
        self._stand_in = any(each.by_stand_in for each in results)
        for old, new, port in zip(*results, self._pair.outputs, strict=False) if results else ():
            if (old.shape, old.dtype) != (new.shape, new.dtype):
                a, b = (show_element(each.dtype.name, each.shape) for each in (old, new))
                raise Malformed("interface", f"when run, {port.name} changes from {a} to {b}")
            if old.shape != port.shape:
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
            return self._stopped(candidate, old, new)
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

    def _stopped(self, candidate: Candidate, old: list[Array], failure: BackendFailure) -> Verdict:
        position, index = candidate.element
        verdict = self.refuted(candidate, old[position][index], np.array(math.nan))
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
        explained = (
            formulas(self._pair, element)
            if self._effort.thorough and reason not in ("lowering", "ieee")
            else None
        )
        values = (widest(np.asarray(before)).item(), widest(np.asarray(after)).item())
        difference = Difference(port.name, *element, port.dtype, *values, bound, explained)
        return Verdict(
            "refuted",
            reason,
            str(difference),
            witness=self._named(inputs),
            difference=difference,
            results=results,
            replayed=results is not None and self._real,
        )

    def cross_check(self, slack: bool, runs: int = 3) -> Verdict | None:
        """Run both sides on plain inputs, and explain every difference or refute the pair with it."""
        domain = BoundsEngine(any_order=True, slack=slack)
        draws = self._defined_inputs(domain)
        while self.backend and self.compared < runs and (inputs := next(draws, None)) is not None:
            results = self.both(inputs)
            if results is None:
                continue
            old, new = results
            if isinstance(new, BackendFailure):
                first = next(self._elements(old, old), None)
                return first and self._stopped(Candidate(inputs, first, 0.0, "lowering"), old, new)
            self.compared += 1
            self.differed |= not all(np.array_equal(a, b) for a, b in zip(old, new, strict=True))
            elements = list(dict.fromkeys(self._elements(old, new)))
            bounds = self._pair.bounds(inputs, elements, domain)
            for element in elements:
                position, index = element
                before, after = old[position][index], new[position][index]
                if element not in bounds:
                    if distance(before, after) != 0 and np.isfinite(widest(before)):
                        self.unexplained = (
                            f"{self._pair.name(element)} differs, and its rounding bound is out of reach"
                        )
                elif found := self._explain(element, before, after, *bounds[element]):
                    candidate = Candidate(inputs, element, *found)
                    return self.refuted(candidate, before, after, (old[position], new[position]))
        return None

    def _explain(
        self, element: Element, old: Array, new: Array, before: Bounded, after: Bounded
    ) -> tuple[float, str] | None:
        if not is_defined(before) or not is_defined(after):
            return None
        bound = float(before.error + after.error)
        self.bounded += 1
        as_predicted = [
            distance(x, y.value) <= ORDER_MARGIN * y.error for x, y in ((old, before), (new, after))
        ]
        if all(as_predicted):
            return (bound, "values") if separated(before, after) and distance(old, new) > bound else None
        if (before.flags | after.flags) & WRAPPED:
            self.notes.append("the backend and the evaluator disagree where a signed integer overflows")
        elif self._stand_in:
            self.notes.append(
                "the backend cannot run this pair, and its stand-in disagrees with the evaluator"
            )
        elif not as_predicted[0]:
            self.fault = f"{self._pair.name(element)} of before is {old} on the backend and {before.value} in the evaluator"
        elif not distance(old, new) <= ORDER_MARGIN * bound:
            return ORDER_MARGIN * bound, "lowering"
        return None

    def _elements(self, old: Sequence[Array], new: Sequence[Array]) -> Iterator[Element]:
        """The elements that differ most, and the corners of what was traced."""
        each_needs_a_slice = isinstance(self._pair.before, Loops) and not self._pair.complete
        most = 1 if each_needs_a_slice else _ELEMENTS // 2
        for position, (a, b) in enumerate(zip(old, new, strict=True)):
            gap = np.where(np.isfinite(widest(a)), np.nan_to_num(distance(a, b), nan=np.inf), 0).ravel()
            differing = np.flatnonzero(gap)
            for scores in (gap[differing], gap[differing] / (np.abs(widest(a).ravel()[differing]) + 1e-30)):
                for flat in differing[np.argsort(-scores, kind="stable")[:most]]:
                    yield position, tuple(map(int, np.unravel_index(flat, a.shape)))
        traced = list(self._pair.roots)
        if self.compared <= 1 or not each_needs_a_slice:
            yield from traced[:1] + traced[-1:]
        if not traced:
            yield from ((k, (0,) * a.ndim) for k, a in enumerate(old) if a.size)

    def _defined_inputs(self, domain: BoundsEngine) -> Iterator[list[Array]]:
        """Inputs on which neither side is known to be undefined, since that can kill the backend."""
        pair, random = self._pair, np.random.default_rng(0)
        draws = trials.plain_draws(random, pair.inputs + pair.outputs, sparse_first=not pair.complete)
        for number, draw in enumerate(draws):
            given = self._effort.inputs if number == 0 else {}
            drawn = [trials.fit(draw(size_of(p)), p.dtype).reshape(p.shape) for p in pair.inputs]
            inputs = pair.pin([given.get(p.name, x).copy() for p, x in zip(pair.inputs, drawn, strict=True)])
            screened = list(pair.roots)[:256] if pair.may_be_undefined else ()
            found = pair.bounds(inputs, screened, domain).values() if screened else ()
            if pair.is_safe(inputs) and not any(side.flags & UNDEFINED for sides in found for side in sides):
                yield inputs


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
