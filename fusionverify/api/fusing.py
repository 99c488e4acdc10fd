"""Our own fusions, for our programs and for a compiler's alike."""

from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from fusionverify import epilogue as epilogue_fusion
from fusionverify.adapters.protocol import LayerReader
from fusionverify.adapters.registry import (
    adapters,
    form_of_file,
    form_of_object,
    layer_reader,
    loaded_compilers,
    serializer,
    translator,
)
from fusionverify.adapters.sources import form_of, split_entry
from fusionverify.ir.errors import Declined, Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.layers import as_layers
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import judge
from fusionverify.judge.verdict import Verdict
from fusionverify.linear import weights as weight_files
from fusionverify.linear.branches import fuse_layers
from fusionverify.linear.cost import Cost, graph_cost
from fusionverify.linear.gaps import pieces
from fusionverify.linear.models import check_modelled, encode, read_model, write_verified
from fusionverify.linear.study import as_graph
from fusionverify.trial.isolated import check_pair
from fusionverify.trial.outcome import Limits
from fusionverify.trial.supplied import Supplied


def _lifted(program: object, partial: bool = False) -> Program:
    tool = translator(form_of_object(program))
    try:
        lifted = tool.lift(tool.adopt(program))
        check_modelled(lifted, partial)
    except Unsupported as gap:
        raise Declined(f"modelled: {gap} is not modelled") from None
    except Malformed as defect:
        raise UsageError(f"the program is malformed: {defect}") from None
    return lifted


def fuse_reduction_epilogue(program: Any, reduction: str = "reduce", epilogue: str = "epilogue") -> Any:
    """Fuse the two blocks of these names in a loop program, a PrimFunc or an IRModule.

    Returns a new program of the same kind, or raises `Declined` with the condition that does not hold.
    """
    lifted = _lifted(program)
    if not isinstance(lifted, Loops):
        raise UsageError("fuse_reduction_epilogue takes a loop program or a PrimFunc, and got a graph")
    fused = epilogue_fusion.fuse_reduction_epilogue(lifted, reduction, epilogue)
    return translator(form_of_object(program)).replace_entry(program, fused)


def fuse_linear(graph: Any, *, when: Literal["always", "pays"] = "always", batch: int = 1) -> Any:
    """Merge low-rank branches and compose runs of Linear layers: always, or where that pays for `batch` rows.

    For an `nn.Module`, with or without inputs, the result is a new module.
    Raises `Declined` if there are layers to fuse and every product would overflow or flush to zero.
    """
    for tool in loaded_compilers():
        if outline := tool.outline(graph):
            return outline.rebuilt(fuse_layers(outline.graph, when, batch))
    lifted = as_graph(_lifted(graph, partial=True))
    fused = fuse_layers(lifted, when, batch)
    return graph if fused is lifted else translator(form_of_object(graph)).replace_entry(graph, fused)


def cost(graph: Any, batch: int = 1) -> Cost:
    """Parameters, FLOPs, bytes moved and kernel launches for `batch` rows."""
    return graph_cost(as_graph(_lifted(graph)), batch)


def write_fused_loops(
    source: str, program: Loops, reduction: str | None, epilogue: str | None, out: Path
) -> Verdict:
    native = serializer(form_of(source)).read(*split_entry(source))
    fused = fuse_reduction_epilogue(native, *epilogue_fusion.block_names(program, reduction, epilogue))
    return write_verified(encode(fused, out), out, lambda draft: check_pair(source, draft, Limits()).verdict)


def keeps_the_rest(source: str | None, out: Path) -> bool:
    """Whether both are files of one compiler that can change the layers of a model and nothing else."""
    for adapter in adapters():
        if {Path(source or "").suffix.lower(), out.suffix.lower()} <= set(adapter.suffixes):
            return adapter.whole_models or type(adapter.compiler).file_outline is not LayerReader.file_outline
    return False


def write_fused_model(
    source: Path, graph: Graph, out: Path, when: Literal["always", "pays"], batch: int, given: Supplied
) -> Verdict:
    """Every node outside the fused chains is kept as it is. With nothing to fuse, the model is copied."""
    form = form_of_file(source)
    outline = layer_reader(form).file_outline(source)
    layers = outline.graph if outline else as_layers(graph)
    fused = fuse_layers(layers, when, batch)
    if outline:
        content = outline.rebuilt(fused)
    else:
        original = serializer(form).read(source)
        content = encode(
            original if fused is layers else translator(form).replace_entry(original, fused), out
        )

    def verify(draft: Path) -> Verdict:
        if fused is layers:
            why = "no two Linear layers follow one another" if when == "always" else "no fusion pays"
            return Verdict("declined", Reason.UNCHANGED, why)
        stored = layer_reader(form).file_outline(draft)
        read_back = stored.graph if stored else as_graph(read_model(draft, partial=True).program)
        if read_back.origins() != fused.origins():
            return Verdict("invalid", Reason.INTERFACE, "the rank metadata is lost")
        return check_pair(source, draft, Limits(check=600, supplied=given)).verdict

    return write_verified(content, out, verify)


def write_fused_graph(fused: Graph, out: Path) -> None:
    def reads_back(draft: Path) -> Verdict:
        stored = as_graph(read_model(draft).program)
        if list(stored.origins().values()) != list(fused.origins().values()):
            return Verdict("invalid", Reason.INTERFACE, "the rank metadata is lost")
        if out.suffix.lower() in weight_files.SUFFIXES:  # Such a file does not record the batch.
            batch = fused.inputs[0].shape[:-1]
            stored = replace(
                stored, inputs=tuple(replace(i, shape=(*batch, i.shape[-1])) for i in stored.inputs)
            )
        pairs = zip(pieces(fused), pieces(stored), strict=True)
        verdicts = [judge(ours, theirs, None, Effort()) for ours, theirs in pairs]
        return next((each for each in verdicts if each.verdict not in ("proved", "tested")), verdicts[0])

    verdict = write_verified(encode(fused, out), out, reads_back)
    if verdict.verdict not in ("proved", "tested"):
        raise UsageError(f"{out}: not written, since it does not read back as the fused model: {verdict}")
