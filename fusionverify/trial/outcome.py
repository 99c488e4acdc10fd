"""What a trial is given, and what it gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fusionverify.adapters.subject import Subject
from fusionverify.ir.steps import Step
from fusionverify.judge.effort import Effort
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.supplied import Supplied


@dataclass(frozen=True)
class Limits:
    """Seconds for one call of the rewrite and for one check, and how the two are run."""

    rewrite: float = 10.0
    check: float = 60.0
    strict_ieee: bool = False
    strict_stability: bool = True
    in_process: bool = False
    by_position: bool = False
    supplied: Supplied = field(default_factory=Supplied)
    vary: int = 0

    def effort(self, patient: bool, deadline: float) -> Effort:
        flags = {name: getattr(self, name) for name in ("strict_ieee", "strict_stability", "by_position")}
        return Effort(patient=patient, deadline=deadline, **flags)


class Outcome(NamedTuple):
    verdict: Verdict
    before: Subject | None = None
    after: Subject | None = None
    step: Step | None = None
