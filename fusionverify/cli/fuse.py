"""`fusionverify fuse`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from fusionverify.cli.merge import AdapterPath, fuse_adapter, refuse_beside_adapter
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
from fusionverify.cli.options import Json, Shapes, shapes
from fusionverify.cli.output import say, say_verdict
from fusionverify.ir.errors import Declined
from fusionverify.ir.reasons import Reason

if TYPE_CHECKING:
    from fusionverify.linear.models import Model
    from fusionverify.trial.supplied import Supplied


class When(StrEnum):
    always = "always"
    pays = "pays"


def _fuse_model(
    source: str,
    model: "Model",
    out: Path,
    when: Literal["always", "pays"],
    batch: int,
    given: "Supplied",
    measure: bool,
    json: bool,
) -> int:
    from fusionverify.api.fusing import write_fused_model
    from fusionverify.judge.verdict import Verdict, exit_code
    from fusionverify.linear.study import as_graph
    from fusionverify.linear.survey import survey

    graph = as_graph(model.program)
    chains = survey(source, model, when, batch, given.inputs or None, measure)
    verdict = Verdict("unknown", Reason.NOT_CHECKED, "a check of a chain did not pass; nothing was written")
    try:
        if chains.exit_code == 0:
            verdict = write_fused_model(Path(source), graph, out, when, batch, given)
    except Declined as refusal:
        verdict = Verdict("declined", Reason.REFUSED, f"{refusal}; nothing was written")
    show_result(chains, json, verdict)
    if not json:
        say()
        say_verdict(str(out), verdict, json)
    return chains.exit_code or exit_code([verdict.verdict])


def fuse(
    out: Annotated[
        Path, Option("--out", "-o", metavar="OUT", help="The file to write; its name gives the format.")
    ],
    source: Source = None,
    adapter: AdapterPath = None,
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
    from fusionverify.adapters.sources import files_of
    from fusionverify.api import fusing
    from fusionverify.ir.destinations import check_destination
    from fusionverify.ir.loops import Loops
    from fusionverify.judge.verdict import Verdict, exit_code
    from fusionverify.linear.study import study
    from fusionverify.trial.supplied import Supplied

    if adapter is not None:
        refuse_beside_adapter(dims=dims, activations=activations, when=when, shape=shape, inputs=inputs)
        refuse_beside_adapter(reduction=reduction, epilogue=epilogue, measure=measure)
        return fuse_adapter(source, adapter, out, json)
    reads = [*(files_of(source) if source and out.exists() else ()), *([inputs] if inputs else ())]
    check_destination(out, reads)
    keeps_the_rest = fusing.keeps_the_rest(source, out)
    model = given_model(source, dims, activations, partial=keeps_the_rest)
    if isinstance(model.program, Loops):
        try:
            verdict = fusing.write_fused_loops(str(source), model.program, reduction, epilogue, out)
        except Declined as refusal:
            verdict = Verdict("declined", Reason.REFUSED, f"{refusal}; nothing was written")
        say_verdict(str(out), verdict, json)
        return exit_code([verdict.verdict])
    arrays = read_arrays(inputs)[0] if inputs else None
    policy: Literal["always", "pays"] = when.value if when else "pays" if is_whole_model(source) else "always"
    if source is not None and keeps_the_rest:
        return _fuse_model(
            source, model, out, policy, batch, Supplied(shapes(shape or ()), arrays or {}), measure, json
        )
    fused, result = study(source or "--dims", model, policy, batch, arrays, measure)
    if result.exit_code == 0:
        fusing.write_fused_graph(fused, out)
    result.notes.append("nothing was written" if result.exit_code else f"written to {out}")
    show_result(result, json)
    return result.exit_code
