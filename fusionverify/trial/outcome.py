"""What a trial is given, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fusionverify.adapters.subject import Obstacle, Subject
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case, Step
from fusionverify.judge.effort import Effort
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.supplied import Supplied

if TYPE_CHECKING:
    from fusionverify.trial.sandbox import Sandbox


@dataclass(frozen=True)
class Limits:
    """Seconds for one call of the rewrite and for one check, and how the two are run."""

    rewrite: float = 10.0
    check: float = 60.0
    strict_ieee: bool = False
    strict_stability: bool = False
    in_process: bool = False
    by_position: bool = False
    supplied: Supplied = field(default_factory=Supplied)

    def effort(self, patient: bool, deadline: float) -> Effort:
        flags = {name: getattr(self, name) for name in ("strict_ieee", "strict_stability", "by_position")}
        return Effort(patient=patient, deadline=deadline, **flags)


class Outcome(NamedTuple):
    verdict: Verdict
    before: Subject | None = None
    after: Subject | None = None
    step: Step | None = None


class Attempt(Protocol):
    """One case that has been decided. Each further step costs more, and may change the `verdict`."""

    @property
    def verdict(self) -> Verdict: ...

    @property
    def programs(self) -> Sequence[Program | Obstacle]:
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
    def sandbox(self) -> "Sandbox[Any, Any]": ...

    def prepare(self, cases: Sequence[Case]) -> None:
        """A hint that these cases, 255 at most, are decided next."""

    def decide(self, case: Case | Subject, deadline: float, without: tuple[str, ...] = ()) -> Attempt:
        """Call the target, with these of its passes switched off, and judge what it gives."""

    def restart(self) -> None:
        """The next case starts from a fresh process."""
