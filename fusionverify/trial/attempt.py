"""The trial of a rewrite: call it, and compare what it gives with what it got."""

import itertools
import time
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.subject import LiftFailure, Subject
from fusionverify.adapters.target import Target
from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case, Scheduled, Step
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.comparison import Comparison
from fusionverify.trial.outcome import Limits, Outcome
from fusionverify.trial.rewriter import ELSEWHERE, Rewrite, Rewriter, Sides, SidesRequest
from fusionverify.trial.sandbox import Sandbox

# Seconds for work of ours in the sandbox, which is not the target's to answer for.
_RECALLING = 120.0


class RewriteTrial:
    """A `patient` one spends more on each case, which suits a single check."""

    def __init__(self, target: Target, limits: Limits, native: NativeRunner, patient: bool = False) -> None:
        self.form, self.limits, self.native, self.patient = target.form, limits, native, patient
        self.sandbox = Sandbox(Rewriter, target, limits)
        self._numbers = itertools.count()
        self._ready: dict[int, tuple[Rewrite, Sides | Verdict]] = {}
        self._coming: dict[int, Program] = {}

    def restart(self) -> None:
        self._coming.clear()
        self._ready.clear()
        self.sandbox.restart()

    def prepare(self, cases: Sequence[Case]) -> None:
        self._coming = {id(case): case for case in cases if not isinstance(case, Scheduled)}
        self._ready.clear()

    def _look_ahead(self, deadline: float) -> None:
        calls = [Rewrite(next(self._numbers), case) for case in self._coming.values()]
        answers = self.sandbox.ask_several(calls, deadline)
        self._ready |= {id(calls[at].source): (calls[at], answer) for at, answer in answers.items()}
        self._coming = {key: case for key, case in self._coming.items() if answers and key not in self._ready}

    def result(
        self, program: Program, deadline: float, without: tuple[str, ...] = (), step: Step | None = None
    ) -> object:
        """What the target makes of a program, or how it fails, with nothing judged. None if it declines."""
        answer = self.sandbox.ask(Rewrite(next(self._numbers), program, None, step, without), deadline)
        if isinstance(answer, Verdict):
            return answer.reason if answer.failed else None
        return answer.after and answer.after.program

    def decide(
        self, case: Case | Subject, deadline: float, without: tuple[str, ...] = (), step: Step | None = None
    ) -> "Steps":
        """Of a schedule, each step is judged on its own, and the first that does not pass gives the verdict."""
        if id(case) in self._coming and not (without or step):
            self._look_ahead(deadline)
            self._coming.pop(id(case), None)
        if id(case) in self._ready and not (without or step):
            return Steps([_Rewritten(self, *self._ready.pop(id(case)), deadline)])
        source, steps = (case.program, case.steps) if isinstance(case, Scheduled) else (case, [step])
        calls: list[_Rewritten] = []
        for each in steps:
            call = Rewrite(
                next(self._numbers), source, calls[-1].request.number if calls else None, each, without
            )
            calls.append(_Rewritten(self, call, self.sandbox.ask(call, deadline), deadline))
            if len(calls) == len(steps) or calls[-1].after is None or not calls[-1].verdict.passed:
                break
            source = calls[-1].after
        return Steps(calls, len(calls) == len(steps))


class _Rewritten:
    """One call of the target. Its result is judged when the verdict is first asked for."""

    def __init__(
        self, trial: RewriteTrial, request: Rewrite, answer: Sides | Verdict, deadline: float
    ) -> None:
        self._trial, self.request, self._deadline = trial, request, deadline
        self.calls = trial.sandbox.calls
        self._comparison: Comparison | None = None
        self._answer, self._is_whole = answer, False
        self.after = None if isinstance(answer, Verdict) else answer.after

    @cached_property
    def verdict(self) -> Verdict:
        source, answer = self.request.source, self._answer
        if isinstance(answer, Verdict):
            return answer
        assert answer.after is not None
        if not isinstance(source, Subject):
            before = (
                replace(answer.before, program=source)
                if answer.before.program == ELSEWHERE
                else answer.before
            )
        else:
            before = source if source.frozen else replace(source, frozen=answer.before.frozen)
        return self._compare(before, answer.after, self._trial.patient)

    def _compare(self, before: Subject, after: Subject, patient: bool) -> Verdict:
        limits = self._trial.limits
        deadline = min(self._deadline, time.monotonic() + limits.check)
        effort = limits.effort(patient, deadline)
        frozen = None if before.frozen and after.frozen else self._frozen
        self._comparison = Comparison(before, after, self._trial.native, effort, limits.supplied, frozen)
        return self._comparison.decide()

    @cached_property
    def whole(self) -> Sides | Verdict:
        return self._trial.sandbox.ask(
            SidesRequest(self.request, self.after), time.monotonic() + _RECALLING, ""
        )

    def _frozen(self) -> tuple[Subject, Subject]:
        if isinstance(self.whole, Verdict) or self.whole.after is None:
            raise BackendFailure("unavailable", "the result cannot be handed to the backend")
        return self.whole.before, self.whole.after

    def confirm(self) -> Verdict:
        decided = self.verdict
        self.verdict = self._comparison.confirm() if self._comparison else decided
        return self.verdict

    def explain(self) -> Outcome:
        """A failure is judged once more, from the compiler's own two programs."""
        if isinstance(whole := self.whole, Verdict):
            return Outcome(self.verdict if self.confirm().failed else whole, step=self.request.step)
        was_emitted = not (isinstance(self.request.source, Subject) and self.request.source.text)
        if whole.after is not None and was_emitted and not self._is_whole:
            self._is_whole, self.verdict = True, self._compare(whole.before, whole.after, patient=True)
        self.confirm()
        if self._comparison:
            self.verdict = self._comparison.explain()
        return Outcome(self.verdict, *whole, self.request.step)


class Steps:
    """The `Attempt` of a rewrite: its one call, or one for each step of a schedule."""

    def __init__(self, calls: Sequence[_Rewritten], is_whole: bool = True) -> None:
        self._calls, self._is_whole = calls, is_whole

    @property
    def _decisive(self) -> _Rewritten:
        return next((call for call in self._calls[:-1] if not call.verdict.passed), self._calls[-1])

    @property
    def verdict(self) -> Verdict:
        return self._decisive.verdict

    @property
    def programs(self) -> Sequence[Program | LiftFailure]:
        source, after = self._calls[0].request.source, self._calls[-1].after
        return (source.program if isinstance(source, Subject) else source, after.program) if after else ()

    @property
    def last_call(self) -> Case | None:
        """The program that the earlier steps made, with the last step, if that gives the verdict."""
        source, step = self._decisive.request.source, self._decisive.request.step
        program = source.program if isinstance(source, Subject) else source
        is_last = self._decisive is self._calls[-1] and self._is_whole
        return Scheduled(program, (step,)) if is_last and step and isinstance(program, Loops) else None

    @property
    def history(self) -> Sequence[Case]:
        first = self._calls[0]
        calls = itertools.takewhile(lambda call: call is not first.request, first.calls)
        return [
            Scheduled(program, (call.step,)) if call.step and isinstance(program, Loops) else program
            for call in calls
            if isinstance(call, Rewrite)
            and not isinstance(
                program := call.source.program if isinstance(call.source, Subject) else call.source,
                LiftFailure,
            )
        ]

    def hold(self) -> None:
        _ = self._decisive.whole

    def confirm(self) -> Verdict:
        for call in self._calls:
            if not call.confirm().passed:
                break
        return self.verdict

    def explain(self) -> Outcome:
        return next(
            (call for call in self._calls[:-1] if not call.confirm().passed), self._calls[-1]
        ).explain()
