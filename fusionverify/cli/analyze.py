"""`fusionverify analyze`."""

from typing import TYPE_CHECKING

from typer import Context

from fusionverify.cli.models import (
    Activations,
    Batch,
    Dims,
    Inputs,
    Measure,
    Source,
    given_model,
    is_whole_model,
    show_result,
)
from fusionverify.cli.options import Json, Reports

if TYPE_CHECKING:
    from fusionverify.linear.records import Study, Survey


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
    from fusionverify.linear.study import as_graph, study, survey
    from fusionverify.report.folder import claimed

    context.with_resource(claimed(out))
    model, arrays = given_model(source, dims, activations), read_arrays(inputs)[0] if inputs else None
    result: Study | Survey
    if is_whole_model(source):
        result = survey(str(source), as_graph(model.program), "always", batch, arrays, measure)
        studies = result.studies
    else:
        result = study(source or "--dims", model, "always", batch, arrays, measure)[1]
        studies = {result.name: result}
    if out is not None:
        from fusionverify.api.reporting import write_reports
        from fusionverify.findings.finding import versions
        from fusionverify.findings.run import Run

        write_reports(Run(versions=versions()), out, studies)
    show_result(result, json)
    return result.exit_code
