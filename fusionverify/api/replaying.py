"""Running a stored finding again."""

from pathlib import Path

from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import locate, registered, resolve
from fusionverify.campaign.trials import check_target
from fusionverify.findings.finding import Finding
from fusionverify.ir.errors import UsageError
from fusionverify.ir.steps import Scheduled
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Limits


def target_of(finding: Finding, folder: Path) -> Target:
    if finding.fusion and finding.rewrite:
        return Target(finding.target, finding.form, locate(finding.rewrite), fusion=locate(finding.fusion))
    if finding.target in registered() and not isinstance(finding.program, Scheduled):
        return resolve([finding.target])[0]
    if finding.rewrite is None:
        raise UsageError(f"{folder}: its rewrite cannot be imported by name; give it with --target")
    path = Path(finding.rewrite.rpartition(":")[0])
    moved = path.suffix == ".py" and not path.exists() and ":" in finding.target
    return resolve([finding.target if moved else finding.rewrite], finding.form)[0]


def replay(finding: Finding, folder: Path, target: Target | None, limits: Limits) -> Verdict:
    """Call the target on the stored program, and judge what it gives today."""
    program = finding.program or next(folder.glob("before.*"), None)
    if program is None:
        raise UsageError(f"{folder}: holds no program to replay")
    return check_target(program, target or target_of(finding, folder), limits, finding).verdict
