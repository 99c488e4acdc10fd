"""Checking every step that existing code makes."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.protocol import Adapter, Call
from fusionverify.adapters.registry import adapters
from fusionverify.adapters.target import Target
from fusionverify.findings.finding import Evidence, Finding, evidence
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.run import Tally
from fusionverify.findings.text import harmless, show_finding
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.isolated import check_pair
from fusionverify.trial.outcome import Limits, Outcome

STEP_SECONDS = 10.0
_REMEMBERED: dict[tuple[bytes, bytes], Outcome] = {}


class Watch:
    """`verdicts` counts the steps, `undecided` says what stopped some, and `findings` holds the wrong ones."""

    def __init__(self, label: str, out: Path | None, timeout: float) -> None:
        self._label, self._limits, self.recorder = label, Limits(check=timeout), Recorder(out)

    @property
    def findings(self) -> list[Finding]:
        return list(self.recorder.findings.values())

    @property
    def verdicts(self) -> Counter[str]:
        return sum((Counter(target.verdicts) for target in self.recorder.targets.values()), Counter())

    @property
    def undecided(self) -> Counter[str]:
        return sum((Counter(target.undecided) for target in self.recorder.targets.values()), Counter())

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.verdicts.items()) or "none"
        reasons = (harmless(f"{count} undecided: {why}") for why, count in self.undecided.items())
        return "\n".join(
            [f"fusionverify watched these steps: {counts}", *reasons, *map(show_finding, self.findings)]
        )

    def _judge(self, adapter: Adapter, call: Call) -> Outcome:
        try:
            key = (adapter.compiler.write(call.before), adapter.compiler.write(call.after))
            if key not in _REMEMBERED:
                if len(_REMEMBERED) > 200:
                    _REMEMBERED.clear()
                _REMEMBERED[key] = check_pair(call.before, call.after, self._limits, keep=True, briefly=True)
            return _REMEMBERED[key]
        except UsageError as error:
            return Outcome(Verdict("unknown", "bad-before", str(error)))
        except Exception as error:  # Watching must never change the outcome of what it watches.
            return Outcome(
                Verdict("unknown", "internal-error", f"an error in fusionverify: {one_line(error)}")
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


@contextmanager
def watching(label: str, out: Path | None, timeout: float) -> Iterator[Watch]:
    """A compiler that is an extra is watched only if it has been imported, since that can take seconds."""
    result = Watch(label, out, timeout)
    with ExitStack() as stack:
        for adapter in adapters():
            if (
                adapter.watcher
                and not adapter.missing()
                and (not adapter.extra or adapter.packages[0] in sys.modules)
            ):
                stack.enter_context(load_object(adapter.watcher)(partial(result._see, adapter)))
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
