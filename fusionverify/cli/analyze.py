"""`fusionverify analyze` and `fusionverify fuse`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fusionverify.cli.options import Json, Reports, Shapes, shapes
from fusionverify.cli.output import say, say_json
from fusionverify.ir.errors import Declined, UsageError

if TYPE_CHECKING:
    from fusionverify.api.models import Model
    from fusionverify.campaign.comparing import Given
    from fusionverify.checks.verdict import Verdict
    from fusionverify.report.study import Study
    from fusionverify.report.survey import Survey

_MOST_WEIGHTS = 2**27


class When(StrEnum):
    always = "always"
    pays = "pays"


Source = Annotated[
    str | None,
    Argument(
        metavar="MODEL", help="An .onnx model, a Relax function, our .json, or .npz or .safetensors weights."
    ),
]
Dims = Annotated[str | None, Option(metavar="4,2,4", help="The widths of a chain, instead of MODEL.")]
Activations = Annotated[
    str | None,
    Option(
        "--activations",
        "--activation",
        metavar="relu,none",
        help="What stands between the layers: one name for all gaps, or one for each.",
    ),
]
Inputs = Annotated[
    Path | None, Option(metavar="FILE", help="Show each layer's output on these inputs (.npy, .npz, .json).")
]
Batch = Annotated[int, Option(min=1, metavar="N", help="The number of rows for the cost model.")]
Measure = Annotated[bool, Option("--measure", help="Also time both sides with NumPy.")]


def _model(source: str | None, dims: str | None, activations: str | None) -> "Model":
    from fusionverify.api.models import of_widths, read_model

    gaps = [name.strip().lower() for name in activations.split(",")] if activations else []
    if (source is None) == (dims is None):
        raise UsageError("give either a MODEL or --dims")
    if dims is None:
        return read_model(source, gaps, partial=_is_onnx(source))
    parts = re.split(r"\s*(?:,|x|×|→|->|\s)\s*", dims.strip())
    if len(parts) < 2 or not all(part.isdecimal() and len(part) < 12 and int(part) for part in parts):
        raise UsageError(f"--dims: expected two or more positive widths such as 4,2,4, and got {dims!r}")
    widths = list(map(int, parts))
    if max(a * b for k, a in enumerate(widths[:-1]) for b in widths[k + 1 :]) > _MOST_WEIGHTS:
        raise UsageError(
            f"--dims: a matrix is past the tensor size limit of {_MOST_WEIGHTS:,} elements for drawn weights"
        )
    return of_widths(widths, gaps)


def _is_onnx(path: object) -> bool:
    return str(path).lower().endswith(".onnx")


def _show(result: "Study | Survey", json: bool, verdict: "Verdict | None" = None) -> None:
    from fusionverify.ir import storage
    from fusionverify.report.study import Study, show_study
    from fusionverify.report.survey import as_json, show_survey

    if json:
        data = storage.plain(result) if isinstance(result, Study) else as_json(result)
        say_json({"format": storage.FORMAT, **data, **({"verdict": verdict.verdict} if verdict else {})})
    else:
        say(show_study(result) if isinstance(result, Study) else show_survey(result))


def analyze(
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
    from fusionverify.api.analyzing import as_graph, study
    from fusionverify.api.surveying import survey

    model, arrays = _model(source, dims, activations), read_arrays(inputs)[0] if inputs else None
    result: Study | Survey
    if _is_onnx(source):
        result = survey(str(source), as_graph(model.program), "always", batch, arrays, measure)
        studies = result.studies
    else:
        result = study(source or "--dims", model, "always", batch, arrays, measure)[1]
        studies = {result.name: result}
    if out is not None:
        from fusionverify.api.reporting import write_reports
        from fusionverify.campaign.finding import versions
        from fusionverify.report.run import Run

        write_reports(Run(versions=versions()), out, studies)
    _show(result, json)
    return result.exit_code


def _fuse_model(
    source: str,
    model: "Model",
    out: Path,
    when: Literal["always", "pays"],
    batch: int,
    given: "Given",
    measure: bool,
    json: bool,
) -> int:
    from fusionverify.api.analyzing import as_graph
    from fusionverify.api.surveying import survey, write_fused_model
    from fusionverify.checks.verdict import Verdict, exit_code
    from fusionverify.cli.check import show

    graph = as_graph(model.program)
    chains = survey(source, graph, when, batch, given.inputs or None, measure)
    verdict = Verdict("unknown", "not-checked", "a check of a chain did not pass; nothing was written")
    try:
        if chains.exit_code == 0:
            verdict = write_fused_model(Path(source), graph, out, when, batch, given)
    except Declined as refusal:
        verdict = Verdict("declined", "refused", f"{refusal}; nothing was written")
    _show(chains, json, verdict)
    if not json:
        say()
        show(str(out), verdict, json)
    return chains.exit_code or exit_code([verdict.verdict])


def fuse(
    out: Annotated[
        Path, Option("--out", "-o", metavar="OUT", help="The file to write; its name gives the format.")
    ],
    source: Source = None,
    dims: Dims = None,
    activations: Activations = None,
    when: Annotated[
        When | None, Option(help="Fuse Linear layers always, or where it pays (the default for ONNX models).")
    ] = None,
    reduction: Annotated[
        str | None, Option(metavar="BLOCK", help="For a loop program: the reduction's block.")
    ] = None,
    epilogue: Annotated[
        str | None, Option(metavar="BLOCK", help="For a loop program: the epilogue's block.")
    ] = None,
    shape: Shapes = None,
    inputs: Inputs = None,
    batch: Batch = 1,
    measure: Measure = False,
    json: Json = False,
) -> int:
    """Fuse Linear layers, or a reduction and its epilogue, and verify the file before it is written."""
    from fusionverify.adapters.arrays import read_arrays
    from fusionverify.api import fusing
    from fusionverify.api.analyzing import study
    from fusionverify.api.models import read_model
    from fusionverify.campaign.comparing import Given
    from fusionverify.checks.verdict import Verdict, exit_code
    from fusionverify.cli.check import show
    from fusionverify.ir.loops import Loops

    if source is not None and out.exists() and Path(source).exists() and out.samefile(source):
        raise UsageError(f"{out}: is the input too, which would be lost; choose another name")
    model = _model(source, dims, activations)
    if isinstance(model.program, Loops):
        try:
            verdict = fusing.write_fused_loops(str(source), model.program, reduction, epilogue, out)
        except Declined as refusal:
            verdict = Verdict("declined", "refused", f"{refusal}; nothing was written")
        show(str(out), verdict, json)
        return exit_code([verdict.verdict])
    arrays = read_arrays(inputs)[0] if inputs else None
    policy: Literal["always", "pays"] = when.value if when else "pays" if _is_onnx(source) else "always"
    if source is not None and _is_onnx(source) and _is_onnx(out):
        return _fuse_model(
            source, model, out, policy, batch, Given(shapes(shape or ()), arrays or {}), measure, json
        )
    if _is_onnx(source):
        model = read_model(source)
    fused, result = study(source or "--dims", model, policy, batch, arrays, measure)
    if result.exit_code == 0:
        fusing.write_fused_graph(fused, model, out)
    result.notes.append("nothing was written" if result.exit_code else f"written to {out}")
    _show(result, json)
    return result.exit_code
