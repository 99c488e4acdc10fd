"""The one way to run a pair, and the replay of a witness."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fusionverify.ir.backend import LITERAL, NATIVE, Arithmetic, Backend, BackendFailure, Results, disturbance
from fusionverify.ir.dtypes import FLOATS, Array, is_narrow, numpy_type, type_name, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.printing import show_element
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.native.allowance import scale_of
from fusionverify.judge.native.machines import MachineBackend, evaluator_of
from fusionverify.judge.pair import TRAP, Pair
from fusionverify.judge.verdict import Difference, Verdict
from fusionverify.judge.witnesses.probe import Candidate, distance
from fusionverify.semantics.machine import Machine


class Runs:
    """Runs a pair on its backend, or in machine arithmetic where there is none that can run *before*."""

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort) -> None:
        self._pair, self.backend, self.effort = pair, backend, effort
        self.notes: list[str] = []
        self.fault: str | None = None
        self.obstacle: str | None = None
        self.by_stand_in = False

    def in_evaluator(self) -> "Runs":
        """The same pair on our own evaluator, if that can run it. The notes are shared."""
        runs = Runs(self._pair, evaluator_of(self._pair), self.effort)
        runs.notes, runs.obstacle = self.notes, self.obstacle
        return runs

    def both(
        self, inputs: Sequence[Array], arithmetic: Arithmetic = NATIVE
    ) -> tuple[Results, Results | BackendFailure] | None:
        """None if the backend gives no result for *before*. Raises `Malformed` if *after* does not load."""
        self.effort.remaining()
        results = []
        for side in ("before", "after") if self.backend else ():
            try:
                assert self.backend is not None
                results.append(self.backend(side, inputs, arithmetic=arithmetic))
            except BackendFailure as failure:
                self.effort.remaining()
                if side == "after" and failure.stage == "load":
                    raise Malformed(Reason.DOES_NOT_LOAD, failure.detail) from None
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
                raise Malformed(Reason.INTERFACE, f"when run, {port.name} changes from {a} to {b}")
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
        if reason in (
            Reason.OUT_OF_BOUNDS,
            Reason.UNWRITTEN,
        ):  # Such a run is not safe, and may well look right.
            what = (
                "an index goes out of bounds"
                if reason == Reason.OUT_OF_BOUNDS
                else "an unwritten value is read"
            )
            where = "" if element[0] == TRAP else f" for {pair.name(element)}"
            return Verdict("invalid", reason, what + where, witness=self._named(inputs))
        if element[0] == TRAP:
            return self._confirm_trap(inputs)
        results = self.both(inputs)
        if reason == Reason.PRECISION and results and not self._shows(results, candidate):
            results = self.both(inputs, LITERAL)
        if results is None:
            if self.backend or self.fault or element not in pair.roots:
                return None
            cone = pair.terms.cone(pair.roots[element])
            values = pair.terms.replay(cone, Machine(), lambda at, _: np.asarray(inputs[at[0]][at[1]]))
            before, after = (values[term] for term in pair.roots[element])
            if distance(before, after) <= bound and reason != Reason.UNDEFINED:
                return None
            return self.refuted(
                candidate, before, after if reason != Reason.UNDEFINED else np.array(math.nan)
            )
        old, new = results
        if not are_finite(old):
            return None
        if isinstance(new, BackendFailure):
            return self.stopped(candidate, old, new)
        position, index = element
        if distance(old[position][index], new[position][index]) <= bound:
            return None
        return self.differing(candidate, old, new)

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
        return Verdict(
            "refuted", Reason.UNDEFINED, detail, witness=self._named(inputs), replayed=bool(results)
        )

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

    def differing(self, candidate: Candidate, old: Sequence[Array], new: Sequence[Array]) -> Verdict:
        """The refutation that these results of a run show."""
        position, index = candidate.element
        return self.refuted(
            candidate, old[position][index], new[position][index], (old[position], new[position])
        )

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


def gap_between(old: Array, new: Array) -> Array:
    """Zero where *before* is not finite, and infinite where only *after* is not."""
    return np.asarray(
        np.where(np.isfinite(widest(old)), np.nan_to_num(distance(old, new), nan=np.inf, posinf=np.inf), 0)
    )


def agree(old: Array, new: Array, roundings: int = 8) -> bool:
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


def are_finite(outputs: Iterable[Array]) -> bool:
    return all(np.isfinite(widest(each)).all() for each in outputs)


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
