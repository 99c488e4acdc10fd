"""Handing two subjects to the judge, with their backend, one exported function after another."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from fusionverify.adapters.native import NativeBackend, NativeRunner
from fusionverify.adapters.protocol import Native
from fusionverify.adapters.registry import compiler, runtime, serializer, translator
from fusionverify.adapters.scripts import tolerance
from fusionverify.adapters.subject import LiftFailure, Subject
from fusionverify.ir.backend import SIDES, BackendFailure
from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import Inquiry
from fusionverify.judge.native.runs import refuses_after
from fusionverify.judge.obligations.interface import check_exports, lined_up
from fusionverify.judge.pair import BadBefore
from fusionverify.judge.verdict import Verdict, contradicted
from fusionverify.trial.supplied import Supplied

Stage = Callable[[Inquiry], Verdict]
_LONGEST_REPLAY = 20.0


class Comparison:
    """Each step gives the worst verdict of all exported functions, and may raise `BadBefore`.

    `frozen` gives the two subjects in a form that can run, if they are not yet. It is called when one has to.
    """

    def __init__(
        self,
        before: Subject,
        after: Subject,
        native: NativeRunner | None,
        effort: Effort,
        supplied: Supplied | None = None,
        frozen: Callable[[], tuple[Subject, Subject]] | None = None,
    ) -> None:
        self._sides, self._native, self._effort = (before, after), native, effort
        self._supplied, self._frozen = supplied or Supplied(), frozen or (lambda: (before, after))
        self._entries: dict[str, Callable[[Stage], Verdict]] = {}
        self._inquiries: list[Inquiry] = []
        self._programs: tuple[Program, Program] | None = None

    def decide(self) -> Verdict:
        return self._each(Inquiry.decide)

    def confirm(self) -> Verdict:
        return self._each(Inquiry.confirm)

    def explain(self) -> Verdict:
        return self._each(Inquiry.explain)

    def settle(self) -> Verdict:
        self.decide()
        self.confirm()
        return self.explain()

    def on_their_backends(self, verdict: Verdict, natives: Sequence[Native | None]) -> Verdict:
        """A failure again, for sides whose kernels we have so far evaluated ourselves. These `natives` run them."""
        seen, programs = verdict.difference, self._programs
        if all(each is None for each in natives):
            return verdict
        verdict = replace(verdict, replayed=False)
        is_watched = verdict.verdict == "invalid" and runtime(self._sides[1].form).reports_faults
        if not (programs and (is_watched or (seen and verdict.witness))):
            return verdict
        subjects = [
            replace(
                side, program=program, frozen=side.frozen if x is None else serializer(side.form).freeze(x)
            )
            for side, program, x in zip(self._sides, programs, natives, strict=True)
        ]
        inputs = list(verdict.witness.values()) if verdict.witness else self._ones
        now = time.monotonic()
        deadline = now + min(_LONGEST_REPLAY, (self._effort.deadline - now) / 2)
        with closing(NativeRunner()) as runner:
            backend = NativeBackend(runner, [side.form for side in subjects], lambda: subjects, deadline)
            try:
                results = [backend(side, [x.copy() for x in inputs]) for side in SIDES[is_watched:]]
            except BackendFailure as failure:
                if is_watched and failure.stage == "run":
                    return replace(verdict, replayed=True).noting(
                        failure.detail.removeprefix("AssertionError: ")
                    )
                return verdict.noting(
                    f"the witness is not replayed, so our own evaluator is the evidence: {failure.detail}"
                )
        if is_watched or not seen:
            return verdict
        old, new = (float(each[seen.position][seen.index]) for each in results)
        if old != new and not abs(new - old) <= tolerance(seen.before, seen.after, seen.bound):
            return replace(verdict, replayed=True)
        if verdict.reason == Reason.VALUES:
            return contradicted(f"{seen}, but a real run of the kernels gives {old:g} and {new:g}")
        return verdict.noting(
            "a real run of the kernels does not show it, so our own evaluator is the evidence"
        )

    @property
    def _ones(self) -> list[Array]:
        """Inputs of the sizes at which the pair has failed."""
        ports = next((each.failing_inputs for each in reversed(self._inquiries) if each.failing_inputs), ())
        return [np.ones(port.shape, numpy_type(port.dtype)) for port in ports]

    def _each(self, step: Stage) -> Verdict:
        before, after = self._sides
        verdicts = []
        try:
            if before.interface and after.interface:
                check_exports(before.interface, after.interface)
            for entry in (before.entry, *before.others):
                if entry not in self._entries:
                    self._entries[entry] = self._open(entry)
                verdict = self._entries[entry](step)
                verdicts.append(
                    verdict.noting(f"in the function {entry}")
                    if before.others and not verdict.passed
                    else verdict
                )
                if verdict.failed:
                    return verdicts[-1]
        except Malformed as defect:
            return Verdict("invalid", defect.reason, defect.detail)
        if after.objection and after.objection.fatal and not before.objection:
            return Verdict("invalid", Reason.ILL_FORMED, after.objection.detail)
        worst = min(verdicts, key=lambda verdict: ("unknown", "tested", "proved").index(verdict.verdict))
        return worst.noting(*(note for verdict in verdicts for note in verdict.notes))

    def _changed_attributes(self) -> Iterator[str]:
        old, new = (side.interface for side in self._sides)
        if old and new and len({compiler(side.form) for side in self._sides}) == 1:
            yield from (
                f"the attribute {key}" for key, _ in sorted(old.attributes.items() ^ new.attributes.items())
            )

    def _open(self, entry: str) -> Callable[[Stage], Verdict]:
        before, after = (side.at(entry) for side in self._sides)
        old, new, effort = before.program, after.program, self._effort
        if isinstance(old, LiftFailure):
            refusal = (
                _bad_before(before, BadBefore(old.detail, old.reason))
                if old.verdict == "invalid"
                else Verdict(*old)
            )
            return lambda step: refusal
        if isinstance(new, LiftFailure):
            stated, backend, known = Verdict(*new), self._backend(entry, old, old), old
            return lambda step: _heeding(after, stated, known, None if step is Inquiry.decide else backend)
        if entry == self._sides[0].entry:
            old, new, effort = self._supplied.applied(old, new, effort)
            effort = dataclasses.replace(effort, examples=[*effort.examples, *filter(None, [before.example])])
        if isinstance(old, Graph) and isinstance(new, Graph):
            by_name = all(side.interface and side.interface.by_name for side in (before, after))
            old, new = lined_up(old, new, by_name and not effort.by_position)
        backend, self._programs = self._backend(entry, old, new), (old, new)
        inquiry, program = Inquiry(old, new, backend, effort, list(self._changed_attributes())), old
        self._inquiries.append(inquiry)

        def take(step: Stage) -> Verdict:
            try:
                verdict = step(inquiry)
            except BadBefore as defect:
                return _bad_before(before, defect)
            return _heeding(after, verdict, program, None if step is Inquiry.decide else backend)

        return take

    def _backend(self, entry: str, old: Program, new: Program) -> NativeBackend | None:
        if self._native is None or not all(
            runtime(s.form).runs(p) for s, p in zip(self._sides, (old, new), strict=True)
        ):
            return None

        def subjects() -> list[Subject]:
            return [
                replace(s, entry=entry, program=p) for s, p in zip(self._frozen(), (old, new), strict=True)
            ]

        return NativeBackend(
            self._native, [side.form for side in self._sides], subjects, self._effort.deadline
        )


def _is_accepted(subject: Subject) -> bool:
    return subject.objection is None and translator(subject.form).has_checker


def _heeding(after: Subject, verdict: Verdict, before: Program, backend: NativeBackend | None) -> Verdict:
    """What the compiler's checker accepts is ill-formed only if its backend refuses it."""
    if (
        verdict.reason == Reason.ILL_FORMED
        and _is_accepted(after)
        and not (backend and refuses_after(before, backend))
    ):
        return _our_gap(verdict.detail)
    return verdict


def _bad_before(before: Subject, defect: BadBefore) -> Verdict:
    if defect.reason == Reason.ILL_FORMED and _is_accepted(before):
        return _our_gap(defect.detail)
    raise defect


def _our_gap(detail: str) -> Verdict:
    return Verdict(
        "unknown", Reason.NOT_MODELLED, f"the compiler accepts what fusionverify cannot read: {detail}"
    )
