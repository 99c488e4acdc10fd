"""`fusionverify analyze`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from fusionverify.cli.models import (
    Activations,
    Batch,
    Dims,
    Inputs,
    Measure,
    Source,
    Verbose,
    given_model,
    show_result,
)
from fusionverify.cli.options import Json, Reports, seconds
from fusionverify.ir.errors import UsageError


def analyze(
    context: Context,
    source: Source = None,
    dims: Dims = None,
    activations: Activations = None,
    inputs: Inputs = None,
    batch: Batch = 1,
    measure: Measure = False,
    timeout: Annotated[
        str | None, Option(metavar="T", help="Stop after this long, and list the rest as undecided.")
    ] = None,
    thorough: Annotated[
        bool, Option("--thorough", help="Leave nothing out of a wide chain, however long it takes.")
    ] = False,
    verbose: Verbose = False,
    out: Reports = None,
    json: Json = False,
) -> int:
    """State and check what a chain of Linear layers guarantees once it is fused."""
    deadline = time.monotonic() + (float("inf") if timeout is None else seconds(timeout, "--timeout"))

    from fusionverify.adapters.arrays import read_arrays
    from fusionverify.linear.checkpoints import stored_chains
    from fusionverify.linear.survey import survey, survey_of_chains
    from fusionverify.report.folder import claimed

    context.with_resource(claimed(out))
    if source and not dims and (stored := stored_chains(Path(source))):
        if activations or inputs or measure:
            raise UsageError(
                f"{source}: is not one chain, so --activations, --inputs and --measure do not apply"
            )
        result = survey_of_chains(source, *stored, deadline)
    else:
        model = given_model(source, dims, activations, partial=True)
        arrays = read_arrays(inputs)[0] if inputs else None
        result = survey(source or "--dims", model, "always", batch, arrays, measure, deadline, thorough)
    if out is not None:
        from fusionverify.api.reporting import write_reports
        from fusionverify.findings.finding import versions
        from fusionverify.findings.run import Run

        write_reports(Run(versions=versions()), out, result)
    show_result(result, json, verbose=verbose)
    return result.exit_code
