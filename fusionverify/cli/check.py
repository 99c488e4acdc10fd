"""`fusionverify check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusionverify.cli.options import Form, Json, Reports, Shapes, StrictIeee, Timeout, seconds, shapes
from fusionverify.cli.output import complain, say, say_json
from fusionverify.ir.errors import UsageError

if TYPE_CHECKING:
    from fusionverify.checks.verdict import Verdict


def check(
    paths: Annotated[list[str], Argument(help="BEFORE AFTER, or folders that hold before.* and after.*.")],
    target: Annotated[
        str | None, Option(metavar="T", help="Make AFTER by calling this target on BEFORE.")
    ] = None,
    form: Form = None,
    shape: Shapes = None,
    inputs: Annotated[
        Path | None,
        Option(metavar="FILE", help="Inputs to run first, by name (.npz, .npy, .safetensors, .json)."),
    ] = None,
    timeout: Timeout = "60s",
    strict_ieee: StrictIeee = False,
    by_position: Annotated[
        bool, Option("--by-position", help="Match inputs and outputs by order, not by name.")
    ] = False,
    out: Reports = None,
    json: Json = False,
) -> int:
    """Judge whether two programs are equal."""
    from fusionverify.adapters.arrays import read_arrays
    from fusionverify.api.reporting import record_check, write_reports
    from fusionverify.campaign.checking import check_pair, check_target, form_of, pair_in
    from fusionverify.campaign.comparing import Given
    from fusionverify.campaign.examine import Limits
    from fusionverify.campaign.finding import versions
    from fusionverify.campaign.targets import resolve_one
    from fusionverify.checks.verdict import exit_code
    from fusionverify.report.run import Run, TargetRun

    limit = seconds(timeout, "--timeout")
    limits = Limits(limit / 2, limit, strict_ieee, by_position=by_position)
    given = Given(shapes(shape or ()), read_arrays(inputs)[0] if inputs else {})
    if target is not None and any(given):
        raise UsageError("--shape and --inputs go with BEFORE AFTER, not with --target")
    two_files = target is None and len(paths) == 2 and not any(Path(path).is_dir() for path in paths)
    verdicts, bad_input, checked = [], False, TargetRun(name=target or "check")
    for path in paths[:1] if two_files else paths:
        try:
            chosen = None if target is None else resolve_one(target, form or form_of(path))
            if chosen is not None:
                outcome = check_target(path, chosen, limits)
            elif two_files:
                outcome = check_pair(paths[0], paths[1], limits, given, out is not None)
            elif Path(path).is_dir():
                outcome = check_pair(*pair_in(Path(path)), limits, given, out is not None)
            else:
                problem = (
                    "is a file: give BEFORE AFTER, folders, or --target"
                    if Path(path).exists()
                    else "no such folder"
                )
                raise UsageError(f"{path}: {problem}")
        except UsageError as error:
            bad_input = bool(complain(str(error)))
            continue
        place = Path(path).absolute()
        name = (
            place.resolve().name
            if place.is_dir()
            else place.parent.name
            if place.stem == "before"
            else place.name
        )
        show(name, outcome.verdict, json)
        verdicts.append(outcome.verdict.verdict)
        if out is not None:
            record_check(checked, name, outcome, chosen, out)
    if out is not None:
        write_reports(Run(versions=versions(), targets=[checked]), out)
    return 2 if bad_input else exit_code(verdicts)


def show(name: str, verdict: "Verdict", json: bool) -> None:
    from fusionverify.report.text import harmless, indent, show_verdict

    if json:
        fields = (
            "verdict",
            "scope",
            "reason",
            "detail",
            "modulo",
            "epsilon",
            "difference",
            "replayed",
            "notes",
            "nodes",
        )
        say_json(
            {
                "name": name,
                **{field: getattr(verdict, field) for field in (*fields, "generalised", "backend_fault")},
            }
        )
        return
    say(f"{harmless(name)}: {show_verdict(verdict)}")
    for side, text in zip(("before", "after"), verdict.generalised or (), strict=False):
        say(f"  {side}, for all sizes from 1 up:\n{indent(harmless(text))}")
