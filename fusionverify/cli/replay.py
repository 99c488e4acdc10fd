"""`fusionverify replay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusionverify.cli.options import Json, Timeout, seconds
from fusionverify.cli.output import complain, say_verdict
from fusionverify.ir.errors import UsageError


def replay(
    folders: Annotated[list[Path], Argument(help="Finding folders, or folders that hold some.")],
    target: Annotated[
        str | None,
        Option(metavar="T", help="Call this target. Without it, only an installed target is called."),
    ] = None,
    fusion: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="For a finding of `audit`: your own fusion.")
    ] = None,
    timeout: Timeout = "60s",
    json: Json = False,
) -> int:
    """Call the target again on stored findings. Exits 1 while any still fails."""
    from fusionverify.api import replaying
    from fusionverify.findings.folders import finding_folders, read_finding
    from fusionverify.judge.verdict import exit_code
    from fusionverify.trial.outcome import Limits
    from fusionverify.trial.sandbox import CONFIRMING

    limit = seconds(timeout, "--timeout")
    found = [folder for root in folders for folder in finding_folders(root)]
    if not found:
        raise UsageError(f"no finding.json in {', '.join(map(str, folders))}")
    verdicts, bad_input = [], False
    for folder in found:
        try:
            finding = read_finding(folder)
            limits = Limits(
                min(Limits.rewrite, limit / 2 / CONFIRMING),
                limit,
                strict_ieee=finding.reason == "ieee",
            )
            verdict = replaying.replay(
                finding, folder, replaying.target_of(finding, folder, target, fusion), limits
            )
        except UsageError as error:
            bad_input = bool(complain(str(error)))
            continue
        say_verdict(finding.id, verdict, json)
        verdicts.append(verdict.verdict)
    return 2 if bad_input else exit_code(verdicts)
