"""What happens in the sandbox: emit a program, call the target on it, and lift the result."""

import inspect
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fusionverify.adapters.protocol import Native
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import LiftFailure, Subject, capture
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import rewrite_of
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.ir.steps import Step
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Limits
from fusionverify.trial.sandbox import failure_of

_REMEMBERED = 256


class Rewrite(NamedTuple):
    """`source` is a program to emit, a frozen one, or the result of an earlier call with its number."""

    number: int
    source: Program | Subject
    after: int | None = None
    step: Step | None = None
    without: tuple[str, ...] = ()


class SidesRequest(NamedTuple):
    """Asks for the two sides of a call in full. Printing and freezing cost more than judging, so they wait for this."""

    call: Rewrite
    result: Subject | None


class Sides(NamedTuple):
    before: Subject
    after: Subject | None


class Rewriter:
    def __init__(self, target: Target, limits: Limits) -> None:
        self._form, self._limits = target.form, limits
        self._name, self._takes_steps = target.name, bool(target.steps)
        self._tool, self._function = compiler(target.form), rewrite_of(target)
        self._calls: dict[int, tuple[Native, Native]] = {}

    def __call__(self, request: Rewrite | SidesRequest) -> Sides | Verdict:
        call = request if isinstance(request, Rewrite) else request.call
        try:
            original = (
                self._calls[call.number][0]
                if call.number in self._calls
                else self._native(call.source, call.after)
            )
        except Exception as error:
            return Verdict(
                "unknown",
                Reason.NOT_EMITTED,
                f"the program cannot be written as {self._form}: {one_line(error)}",
            )
        return (
            self._rewrite(call, original) if isinstance(request, Rewrite) else self._recall(request, original)
        )

    def _native(self, source: Program | Subject, after: int | None) -> Native:
        if after in self._calls:
            return self._calls[after][1]
        if isinstance(source, Subject):
            return self._tool.thaw(source.frozen) if source.frozen else self._tool.emit(source.program)  # type: ignore[arg-type]
        return self._tool.emit(source)

    def _recall(self, request: SidesRequest, original: Native) -> Sides:
        """*Before* is lifted back from what we emitted, so that a fault of our emitter is not blamed on the target."""
        call, result = request
        before = (
            call.source
            if isinstance(call.source, Subject) and call.source.text
            else capture(self._form, original)
        )
        return Sides(before, result and capture(self._form, self._native(result, call.number)))

    def _check_call(self, steps: int) -> None:
        """To call it with the wrong arguments is no crash of the target's."""
        try:
            inspect.signature(self._function).bind(*range(1 + steps))
        except TypeError as error:
            raise UsageError(
                f"{self._name} cannot be called with a program{' and a step' * steps}: {error}"
                + "; `fuzz --from` finds the steps that it can take" * self._takes_steps
            ) from None
        except ValueError:  # A built-in function has no signature.
            return

    def _rewrite(self, call: Rewrite, original: Native) -> Sides | Verdict:
        tool = self._tool
        given, steps = tool.copy(original), [msgspec.to_builtins(call.step)] if call.step else []
        try:
            result = tool.rewrite(
                self._function, given, *steps, **({"without": call.without} if call.without else {})
            )
        except BaseException as error:
            if isinstance(error, TypeError):
                self._check_call(len(steps))
            return failure_of(
                error, "the rewrite", self._limits, isinstance(error, Exception) and tool.declines(error)
            )
        native = tool.adopt(given if result is None else result)
        if native is None:
            return Verdict(
                "invalid", Reason.INTERFACE, f"the rewrite returned a {type(result).__name__}, not a program"
            )
        if tool.same(original, native):
            return Verdict("declined", Reason.UNCHANGED)
        self._calls[call.number] = (original, native)
        if len(self._calls) > _REMEMBERED:
            del self._calls[next(iter(self._calls))]
        after, objection = capture(self._form, native, whole=False), tool.objection(native)
        # The caller has the program already.
        before = Subject(
            self._form,
            capture(self._form, original, whole=False).program if tool.lifts_back else ELSEWHERE,
            interface=tool.interface(original),
            objection=objection and tool.objection(original),
        )
        if tool.is_quick:
            before, after = (
                replace(before, frozen=tool.freeze(original)),
                replace(after, frozen=tool.freeze(native)),
            )
        return Sides(before, replace(after, objection=objection))


ELSEWHERE = LiftFailure("unknown", Reason.NOT_EMITTED, "")
