"""Checking every step that existing code makes."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fusionverify.adapters.importing import once_imported
from fusionverify.adapters.loading import load_object
from fusionverify.adapters.protocol import Adapter, Call
from fusionverify.adapters.registry import adapters
from fusionverify.adapters.target import Target
from fusionverify.findings.baseline import Baseline
from fusionverify.findings.finding import Evidence, Finding, evidence
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.run import Run, Tally
from fusionverify.findings.text import as_line, show_finding
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.reasons import Reason
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.isolated import check_pair
from fusionverify.trial.outcome import Limits, Outcome

STEP_SECONDS = 10.0
_REMEMBERED: dict[tuple[bytes, bytes], Outcome] = {}


class Watch:
    """`verdicts` counts the steps, `undecided` says what stopped some, and `findings` holds the wrong ones.

    `varied` has a run for each program that was edited.
    """

    def __init__(
        self, label: str, out: Path | None, timeout: float, vary: int = 0, baseline: Baseline | None = None
    ) -> None:
        self._vary, self.varied = vary, list[Run]()
        self._of_edits: list[Finding] = []
        self._label, self._limits, self.recorder = label, Limits(check=timeout), Recorder(out, baseline)

    @property
    def findings(self) -> list[Finding]:
        return [*self.recorder.findings.values(), *self._of_edits]

    @property
    def verdicts(self) -> Counter[str]:
        return sum((Counter(target.verdicts) for target in self.recorder.targets.values()), Counter())

    @property
    def undecided(self) -> Counter[str]:
        return sum((Counter(target.undecided) for target in self.recorder.targets.values()), Counter())

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.verdicts.items()) or "none"
        reasons = (as_line(f"{count} undecided: {why}") for why, count in self.undecided.items())
        return "\n".join(
            [f"fusionverify watched these steps: {counts}", *reasons, *map(show_finding, self.findings)]
        )

    def _watching(self, adapter: Adapter) -> AbstractContextManager[object]:
        """A compiler that cannot be watched costs only its own steps, and the summary says why."""
        stack, name = ExitStack(), next(iter(adapter.forms))
        try:
            stack.enter_context(load_object(adapter.watcher)(partial(self._see, adapter)))
        except Exception as error:
            self.recorder.target(name).add(Tally(undecided={f"{name} is not watched: {one_line(error)}": 1}))
        return stack

    def _judge(self, adapter: Adapter, call: Call) -> Outcome:
        try:
            key = (adapter.compiler.freeze(call.before), adapter.compiler.freeze(call.after))
            if key not in _REMEMBERED:
                if len(_REMEMBERED) > 200:
                    _REMEMBERED.clear()
                _REMEMBERED[key] = check_pair(call.before, call.after, self._limits, keep=True, briefly=True)
            return _REMEMBERED[key]
        except UsageError as error:
            return Outcome(Verdict("unknown", Reason.BAD_BEFORE, str(error)))
        except Exception as error:  # Watching must never change the outcome of what it watches.
            return Outcome(
                Verdict("unknown", Reason.INTERNAL_ERROR, f"an error in fusionverify: {one_line(error)}")
            )

    def _evidence(self, call: Call, outcome: Outcome) -> Evidence | None:
        if not (outcome.verdict.failed and outcome.before):
            return None
        where, target = (
            f"{self._label} step {self.verdicts.total() + 1}",
            Target(call.name, outcome.before.form, call.rewrite),
        )
        found = evidence(target, outcome.before, outcome._replace(step=call.step), {where: True}, "watched")
        return found._replace(finding=replace(found.finding, id=f"{call.name}/{where.replace('/', '.')}"))

    def _see(self, adapter: Adapter, call: Call) -> None:
        if call.outcome:
            self.recorder.target(call.name).add(Tally(1, verdicts={call.outcome: 1}))
        else:
            outcome = self._judge(adapter, call)
            self.recorder.record(call.name, outcome.verdict, self._evidence(call, outcome))
            # A program that was too large to judge in time is cut down before it is edited.
            if (
                self._vary
                and call.again
                and (outcome.verdict.passed or outcome.verdict.reason == Reason.TIMEOUT)
            ):
                with suppress(UsageError):  # Not every program can be edited.
                    self._edit(call, call.again)

    def _edit(self, call: Call, again: Callable[[Any], Any]) -> None:
        """The target is named after its test, so that the causes of two tests differ."""
        from fusionverify.campaign.batch import Job
        from fusionverify.campaign.cutting import with_small_examples
        from fusionverify.campaign.executors import Inline
        from fusionverify.campaign.fuzzing import Fuzzing
        from fusionverify.strategies.nearby import example_of, near

        example, where = (
            example_of(call.before),
            f"{self._label} step {self.verdicts.total()}".replace("/", "."),
        )
        target = with_small_examples(
            Target(f"{call.name} in {where}", example.form, again, near(example)), self._limits
        )
        fuzzing = Fuzzing(
            job := Job((target,), 0, self._vary + 1, limits=self._limits),
            Recorder(self.recorder.out, self.recorder.baseline),
        )
        self.varied.append(fuzzing.run(Inline(job)))
        self._of_edits += fuzzing.findings.values()


@contextmanager
def watching(
    label: str, out: Path | None, timeout: float, vary: int = 0, baseline: Baseline | None = None
) -> Iterator[Watch]:
    """Each compiler is watched from the moment that it is imported."""
    result = Watch(label, out, timeout, vary, baseline)
    with ExitStack() as stack:
        for adapter in adapters():
            start = partial(result._watching, adapter)
            if adapter.watcher and not adapter.missing():
                stack.enter_context(
                    once_imported(adapter.packages[0], start) if adapter.packages else start()
                )
        yield result


@contextmanager
def watch(
    *,
    strict: bool = False,
    out: str | os.PathLike[str] | None = "reports/watch",
    timeout: float = STEP_SECONDS,
) -> Iterator[Watch]:
    """Check each step of a compiler that is called inside, in at most `timeout` seconds.

    Prints a summary at the end. With `strict`, a wrong step raises `AssertionError` then.
    """
    with watching("watched", None if out is None else Path(out), timeout) as result:
        yield result
    if strict and result.findings:
        raise AssertionError(str(result))
    print(result, file=sys.stderr)
