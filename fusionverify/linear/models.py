"""Chains of Linear layers from arrays, files and compilers, and back to files."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusionverify.adapters.checkpoints import holds_weights
from fusionverify.adapters.registry import form_of_file, form_of_object, serializer, translator
from fusionverify.adapters.sources import load as load_subject
from fusionverify.adapters.subject import LiftFailure
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.files import write_file
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.programs import Program, check_program
from fusionverify.ir.scratch import scratch_folder
from fusionverify.judge.verdict import Verdict
from fusionverify.linear import weights as weight_files
from fusionverify.linear.gaps import chain_with_gaps, has_gaps, pieces


class Model(NamedTuple):
    """`has_weights` is False if the weights were made up to stand for any."""

    program: Program
    notes: Sequence[str] = ()
    has_weights: bool = True


def linear_chain(
    weights: Sequence[Any], biases: Sequence[Any] | None = None, activations: str | Sequence[str] = ()
) -> Graph:
    """`y = x @ W + b` for each matrix. A bias may be None. `activations` names what stands in the gaps."""
    if not len(weights) or (biases is not None and len(biases) != len(weights)):
        raise UsageError(
            f"expected one or more weights and as many biases, and got {len(weights)} and {len(biases or ())}"
        )
    layers = [
        [(f"W{k}", np.asarray(weight)), *([] if bias is None else [(f"b{k}", np.asarray(bias))])]
        for k, (weight, bias) in enumerate(
            zip(weights, [None] * len(weights) if biases is None else biases, strict=True), 1
        )
    ]
    return chain_with_gaps(
        weight_files.checked_layers(layers), [activations] if isinstance(activations, str) else activations
    )


def of_widths(widths: Sequence[int], activations: Sequence[str] = ()) -> Model:
    random = np.random.default_rng(0)
    shapes = list(itertools.pairwise(widths))
    matrices = [random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5) for shape in shapes]
    graph = linear_chain(
        matrices, [random.standard_normal(shape[1], np.float32) for shape in shapes], activations
    )
    return Model(
        graph,
        ["there are no weights, so the checks use seeded random ones and nothing is observed"],
        has_weights=False,
    )


def check_modelled(program: Program, partial: bool) -> None:
    """With `partial`, a graph may hold operators and sizes that only its compiler understands."""
    if partial and isinstance(program, Graph) and not program.opaque:
        typing_of(program)
    elif isinstance(program, Graph) and has_gaps(program):
        for piece in pieces(program):
            check_program(piece)
    else:
        check_program(program)


def read_model(source: object, activations: Sequence[str] = (), partial: bool = False) -> Model:
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike) and holds_weights(Path(source)):
        return Model(*weight_files.read_weights(Path(source), activations))
    if activations:
        raise UsageError("activations can be named only for widths or a weights file; a program has its own")
    name = source if is_path else "the program"
    program = load_subject(source, whole=False).program
    try:
        if isinstance(program, LiftFailure):
            raise UsageError(f"{name}: {program.detail}")
        check_modelled(program, partial)
    except Malformed as defect:
        raise UsageError(f"{name} is malformed: {defect}") from None
    except Unsupported as gap:
        raise UsageError(f"{name}: {gap} is not modelled") from None
    return Model(program)


def load(path: str | os.PathLike[str], activations: str | Sequence[str] = ()) -> Program:
    """Read a program or a weights file as one of our programs."""
    return read_model(path, [activations] if isinstance(activations, str) else activations).program


def encode(program: Any, path: Path) -> bytes:
    """One of our programs or a compiler's, in the format that the file's name asks for."""
    source = translator(form_of_object(program))
    native = source.adopt(program)
    if path.suffix.lower() in weight_files.SUFFIXES:
        if not isinstance(graph := source.lift(native), Graph):
            raise UsageError(f"{path}: a loop program cannot be written as weights")
        return weight_files.write_weights(graph, path.suffix.lower())
    if has_gaps(program) and path.suffix.lower() != ".json":
        raise UsageError(
            f"{path}: this format cannot hold the unknown function in a gap; "
            "name it with --activations, or write .safetensors, .npz or .json"
        )
    form = form_of_file(path)
    tool = translator(form)
    try:
        made = native if tool is source else tool.emit(source.lift(native))
        content = serializer(form).write_as(made, path.suffix.lower())
    except Unsupported as gap:
        raise UsageError(f"{path}: {gap} cannot be written in this format") from None
    if not content:
        raise UsageError(f"{path}: the compiler cannot save this program")
    return content


def save(program: Any, path: str | os.PathLike[str]) -> None:
    """Write a program in the format that the file's name asks for. The rank metadata goes with it."""
    write_file(Path(path), encode(program, Path(path)))


def write_verified(content: bytes, out: Path, verify: Callable[[Path], Verdict]) -> Verdict:
    """Judge the very bytes that will be written, and write them only if they pass."""
    with scratch_folder() as scratch:
        draft = Path(scratch) / f"fused{out.suffix}"
        write_file(draft, content)
        verdict = verify(draft)
    if verdict.verdict not in ("proved", "tested", "declined"):
        return verdict.noting("nothing was written")
    write_file(out, content)
    return verdict
