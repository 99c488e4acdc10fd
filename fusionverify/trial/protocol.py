"""What the search needs from a trial, whether of a rewrite or of an analyzer."""

from collections.abc import Sequence
from typing import Any, Protocol

from fusionverify.adapters.subject import LiftFailure, Subject
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Outcome
from fusionverify.trial.sandbox import Sandbox


class Attempt(Protocol):
    """One case that has been decided. Each further step costs more, and may change the `verdict`."""

    @property
    def verdict(self) -> Verdict: ...

    @property
    def programs(self) -> Sequence[Program | LiftFailure]:
        """*Before* and *after*, if there is a pair that a backend can run."""

    @property
    def history(self) -> Sequence[Case]:
        """The cases on which the target was called before, in the same process."""

    def hold(self) -> None:
        """Fetch what the next steps need from the target's process, which may then be restarted."""

    def confirm(self) -> Verdict:
        """Run it on the backend."""

    def explain(self) -> Outcome:
        """Confirm it, and gather all that a finding keeps."""


class Trial(Protocol):
    @property
    def sandbox(self) -> Sandbox[Any, Any]: ...

    def prepare(self, cases: Sequence[Case]) -> None:
        """A hint that these cases, 255 at most, are decided next."""

    def decide(self, case: Case | Subject, deadline: float, without: tuple[str, ...] = ()) -> Attempt:
        """Call the target, with these of its passes switched off, and judge what it gives."""

    def restart(self) -> None:
        """The next case starts from a fresh process."""
