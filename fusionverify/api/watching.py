"""Checking every step that existing code makes."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fusionverify.adapters.form import adapter
from fusionverify.adapters.target import Target
from fusionverify.adapters.tvm.targets import TARGETS
from fusionverify.campaign.checking import check_pair
from fusionverify.campaign.examine import Limits, Outcome
from fusionverify.campaign.finding import Finding, evidence
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.report.folders import save_finding
from fusionverify.report.run import Entry, TargetRun
from fusionverify.report.text import harmless, show_finding

if TYPE_CHECKING:
    from fusionverify.adapters.tvm.watch import Call

STEP_SECONDS = 10.0
_REMEMBERED: dict[tuple[bytes, bytes], Outcome] = {}


class Watch:
    """`verdicts` counts the steps, `undecided` says what stopped some, and `findings` holds the wrong ones."""

    def __init__(self, label: str, out: Path | None, timeout: float) -> None:
        self._label, self._out, self._limits = label, out, Limits(check=timeout)
        self.targets: dict[str, TargetRun] = {}
        self.findings: list[Finding] = []

    @property
    def verdicts(self) -> Counter[str]:
        return sum((Counter(target.verdicts) for target in self.targets.values()), Counter())

    @property
    def undecided(self) -> Counter[str]:
        return sum((Counter(target.undecided) for target in self.targets.values()), Counter())

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.verdicts.items()) or "none"
        reasons = (harmless(f"{count} undecided: {why}") for why, count in self.undecided.items())
        return "\n".join(
            [f"fusionverify watched these steps: {counts}", *reasons, *map(show_finding, self.findings)]
        )

    def _judge(self, call: "Call") -> Outcome:
        tool = adapter("tir")
        try:
            key = (tool.write(call.before), tool.write(call.after))
            if key not in _REMEMBERED:
                if len(_REMEMBERED) > 200:
                    _REMEMBERED.clear()
                _REMEMBERED[key] = check_pair(call.before, call.after, self._limits, keep=True)
            return _REMEMBERED[key]
        except UsageError as error:
            return Outcome(Verdict("unknown", "bad-before", str(error)))
        except Exception as error:  # Watching must never change the outcome of what it watches.
            return Outcome(
                Verdict("unknown", "internal-error", f"an error in fusionverify: {one_line(error)}")
            )

    def _see(self, call: "Call") -> None:
        name = f"tvm.{call.name}"
        target = self.targets.setdefault(name, TargetRun(name=name))
        outcome = None if call.outcome else self._judge(call)
        verdict = outcome.verdict.verdict if outcome else call.outcome
        target.cases += 1
        target.verdicts[verdict] = target.verdicts.get(verdict, 0) + 1
        if outcome and verdict == "unknown":
            target.undecided[outcome.verdict.detail] = target.undecided.get(outcome.verdict.detail, 0) + 1
        if outcome and outcome.verdict.failed and outcome.before:
            known = next(
                (str(each.rewrite) for each in TARGETS if each.name == name and each.form == "relax"), ""
            )
            rewrite = "fusionverify.adapters.tvm.rewrites:apply_step" if call.step else known
            where = f"{self._label} step {self.verdicts.total()}"
            found = evidence(
                Target(name, "tir", rewrite),
                outcome.before,
                outcome._replace(step=call.step),
                {where: True},
                "watched",
            )
            found = found._replace(finding=replace(found.finding, id=f"{name}/{where.replace('/', '.')}"))
            self.findings.append(found.finding)
            target.findings.append(
                Entry.of(found.finding, self._out and save_finding(self._out / "findings", found))
            )


@contextmanager
def watching(label: str, out: Path | None, timeout: float) -> Iterator[Watch]:
    from fusionverify.adapters.tvm import watch as tvm_watch

    result = Watch(label, out, timeout)
    with tvm_watch.watching(result._see):
        yield result


@contextmanager
def watch(
    *,
    strict: bool = False,
    out: str | os.PathLike[str] | None = "reports/watch",
    timeout: float = STEP_SECONDS,
) -> Iterator[Watch]:
    """Check each TVM schedule primitive and Relax pass that is called inside, in at most `timeout` seconds.

    Prints a summary at the end. With `strict`, a wrong step raises `AssertionError` then.
    """
    with watching("watched", None if out is None else Path(out), timeout) as result:
        yield result
    if strict and result.findings:
        raise AssertionError(str(result))
    print(result, file=sys.stderr)
