"""Running a stored finding again. It may come from anywhere, so nothing that it names is imported or run."""

import shlex
from dataclasses import replace
from pathlib import Path

from fusionverify.adapters.registry import adapter_of
from fusionverify.adapters.target import Target, location_of
from fusionverify.adapters.targets import registered, resolve_one
from fusionverify.api.auditing import analyzer_target
from fusionverify.campaign.trials import check_target
from fusionverify.findings.finding import Finding
from fusionverify.ir.errors import UsageError
from fusionverify.ir.steps import Scheduled
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.outcome import Limits


def _installed_target(finding: Finding) -> Target | None:
    """The finding's names are only compared with those of the registered targets."""
    known = registered()
    if isinstance(named := known.get(finding.target), str):
        raise UsageError(f"{finding.target} is unavailable: {named}")
    if named and not isinstance(finding.program, Scheduled):
        return named
    # A watched step has a name of its own, and is made by the function of some target.
    for target in known.values() if finding.rewrite else ():
        if isinstance(target, Target) and (target.form, location_of(target.rewrite)) == (
            finding.form,
            finding.rewrite,
        ):
            return replace(target, name=finding.target)
    return None


def _suggested(finding: Finding) -> str:
    """Where the user's code was, or how they had named it if it has moved."""
    if finding.rewrite is None:
        return "FILE.py:NAME"
    source = Path(finding.rewrite.rpartition(":")[0])
    if source.is_absolute() and source.is_relative_to(Path.cwd()):
        return finding.rewrite.removeprefix(f"{Path.cwd()}/")
    has_moved = source.suffix == ".py" and not source.exists() and ".py:" in finding.target
    return (
        finding.target if has_moved and "::" not in finding.target and not finding.fusion else finding.rewrite
    )


def _ask_for(folder: Path, *options: str) -> UsageError:
    command = shlex.join(["fusionverify", "replay", str(folder), *options])
    return UsageError(
        f"{folder}: names code that is no installed target. If you trust that code, run: {command}"
    )


def _audited_target(finding: Finding, folder: Path, analyzer: str | None, fusion: str | None) -> Target:
    ours, options = analyzer_target(None, None), list[str]()
    if analyzer or finding.rewrite != ours.rewrite:
        options += ["--target", analyzer or _suggested(finding)]
    if fusion or finding.fusion != ours.fusion:
        options += ["--fusion", fusion or str(finding.fusion)]
    if ("--target" in options and not analyzer) or ("--fusion" in options and not fusion):
        raise _ask_for(folder, *options)
    return analyzer_target(analyzer, fusion)


def target_of(finding: Finding, folder: Path, name: str | None = None, fusion: str | None = None) -> Target:
    """`name` and `fusion` are what the user gave."""
    if finding.fusion:
        return _audited_target(finding, folder, name, fusion)
    if name:
        return resolve_one(name, finding.form)
    if (target := _installed_target(finding)) is None:
        raise _ask_for(folder, "--target", _suggested(finding))
    return target


def _stored_program(finding: Finding, folder: Path, target: Target) -> Path:
    """The file of a program that is too large for the record."""
    path = folder / f"before{adapter_of(finding.form).suffix}"
    if not path.is_file() or path.is_symlink():
        raise UsageError(f"{folder}: holds no program to replay")
    if path.suffix == ".py":
        command = shlex.join(["fusionverify", "check", str(path), "--target", target.name])
        raise UsageError(f"{path}: is TVMScript, and reading it runs it. If you trust it, run: {command}")
    return path


def replay(finding: Finding, folder: Path, target: Target, limits: Limits) -> Verdict:
    """Call the target on the stored program, and judge what it gives today."""
    program = finding.program or _stored_program(finding, folder, target)
    return check_target(program, target, limits, finding).verdict
