"""`fusionverify analyze`."""

from typer import Context

from fusionverify.cli.models import (
    Activations,
    Batch,
    Dims,
    Inputs,
    Measure,
    Source,
    given_model,
    show_result,
)
from fusionverify.cli.options import Json, Reports


def analyze(
    context: Context,
    source: Source = None,
    dims: Dims = None,
    activations: Activations = None,
    inputs: Inputs = None,
    batch: Batch = 1,
    measure: Measure = False,
    out: Reports = None,
    json: Json = False,
) -> int:
    """State and check what a chain of Linear layers guarantees once it is fused."""
    from fusionverify.adapters.arrays import read_arrays
    from fusionverify.linear.survey import survey
    from fusionverify.report.folder import claimed

    context.with_resource(claimed(out))
    model, arrays = (
        given_model(source, dims, activations, partial=True),
        read_arrays(inputs)[0] if inputs else None,
    )
    result = survey(source or "--dims", model, "always", batch, arrays, measure)
    studies = result.studies
    if out is not None:
        from fusionverify.api.reporting import write_reports
        from fusionverify.findings.finding import versions
        from fusionverify.findings.run import Run

        write_reports(Run(versions=versions()), out, studies)
    show_result(result, json)
    return result.exit_code
