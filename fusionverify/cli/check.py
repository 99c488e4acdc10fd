"""`fusionverify check`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from fusionverify.cli.merge import AdapterPath, check_adapter, refuse_beside_adapter
from fusionverify.cli.options import (
    Form,
    Json,
    Reports,
    Shapes,
    StrictIeee,
    StrictStability,
    Timeout,
    seconds,
    shapes,
)
from fusionverify.cli.output import complain, say, say_verdict
from fusionverify.ir.errors import UsageError


def check(
    context: Context,
    paths: Annotated[list[str], Argument(help="BEFORE AFTER, or folders that hold before.* and after.*.")],
    target: Annotated[
        str | None, Option(metavar="T", help="Make AFTER by calling this target on BEFORE.")
    ] = None,
    adapter: AdapterPath = None,
    form: Form = None,
    shape: Shapes = None,
    inputs: Annotated[
        Path | None,
        Option(metavar="FILE", help="Inputs to run first, by name (.npz, .npy, .safetensors, .json)."),
    ] = None,
    vary: Annotated[
        int, Option(min=0, metavar="N", help="Also call two PyTorch callables on N other shapes and layouts.")
    ] = 0,
    timeout: Timeout = "60s",
    strict_ieee: StrictIeee = False,
    strict_stability: StrictStability = True,
    by_position: Annotated[
        bool, Option("--by-position", help="Match inputs and outputs by order, not by name.")
    ] = False,
    out: Reports = None,
    json: Json = False,
) -> int:
    """Judge whether two programs are equal."""
    from fusionverify.adapters.arrays import read_arrays
    from fusionverify.adapters.sources import form_of, pair_in
    from fusionverify.adapters.target import Target
    from fusionverify.adapters.targets import resolve_one
    from fusionverify.api.reporting import record_check, write_reports
    from fusionverify.campaign.trials import check_target, reduce_failure
    from fusionverify.findings.recorder import Recorder
    from fusionverify.findings.text import harmless, indent, show_finding
    from fusionverify.judge.verdict import exit_code
    from fusionverify.report.folder import claimed
    from fusionverify.trial.isolated import check_pair
    from fusionverify.trial.outcome import Limits
    from fusionverify.trial.sandbox import CONFIRMING
    from fusionverify.trial.supplied import Supplied

    if adapter is not None:
        refuse_beside_adapter(target=target, form=form, shape=shape, inputs=inputs, out=out, vary=vary)
        refuse_beside_adapter(
            strict_ieee=strict_ieee, no_strict_stability=not strict_stability, by_position=by_position
        )
        return check_adapter(paths, adapter, json)
    limit = seconds(timeout, "--timeout")
    supplied = Supplied(shapes(shape or ()), read_arrays(inputs)[0] if inputs else {})
    limits = Limits(
        limit / 2 / CONFIRMING,
        limit,
        strict_ieee,
        strict_stability,
        by_position=by_position,
        supplied=supplied,
        vary=vary,
    )
    if vary and target is not None:
        raise UsageError("--vary needs two PyTorch callables, and cannot go with --target")
    context.with_resource(claimed(out))
    two_files = target is None and len(paths) == 2 and not any(Path(path).is_dir() for path in paths)
    progress = partial(print, file=sys.stderr, flush=True)
    verdicts, bad_input, recorder = [], False, Recorder(out)
    for path in paths[:1] if two_files else paths:
        try:
            chosen = None if target is None else resolve_one(target, form or form_of(path))
            if chosen is not None:
                outcome = check_target(path, chosen, limits)
            elif two_files:
                outcome = check_pair(paths[0], paths[1], limits, out is not None, show=progress)
            elif Path(path).is_dir():
                outcome = check_pair(*pair_in(Path(path)), limits, out is not None, show=progress)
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
        say_verdict(name, outcome.verdict, json)
        verdicts.append(outcome.verdict.verdict)
        if out is not None:
            small, passes = (
                reduce_failure(outcome, chosen, limits)
                if chosen and outcome.verdict.failed
                else (outcome, ())
            )
            found = record_check(
                recorder,
                name,
                outcome.verdict,
                small,
                chosen or Target("check", "", ""),
                passes,
                paths * two_files,
            )
            if found and not json and (passes or small is not outcome):
                say(f"reduced: {show_finding(found)}\n{indent(harmless(found.before))}")
    if out is not None and verdicts:
        write_reports(recorder.run(), out)
    return 2 if bad_input else exit_code(verdicts)
