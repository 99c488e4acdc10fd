"""Chains of Linear layers as files of named arrays: .npz and .safetensors."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fusionverify.adapters.arrays import METADATA, read_arrays, write_arrays
from fusionverify.ir import storage
from fusionverify.ir.assembly import chain_of
from fusionverify.ir.dtypes import FLOATS, Array, holds, numpy_type
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph, Origin
from fusionverify.ir.ops.elementwise import ACTIVATIONS

SUFFIXES = (".npz", ".safetensors")
Naming = Literal["plain", "torch"]
_PLAIN = re.compile(r"(?P<role>w|b)_?(?P<layer>\d*)", re.IGNORECASE)
_TORCH = re.compile(r"(?P<layer>.*?)\.?(?P<role>weight|bias)")


class _Remembered(Struct):
    """What we store beside the arrays. `origins` is by layer number."""

    activations: list[str] = []
    origins: dict[int, Origin] = {}


class WeightsFile(NamedTuple):
    graph: Graph
    naming: Naming
    notes: list[str]


def read_weights(path: Path, activations: Sequence[str] = ()) -> WeightsFile:
    arrays, text = read_arrays(path)
    remembered: _Remembered = (
        storage.loads(text, _Remembered, f"{path}: {METADATA}") if text else _Remembered()
    )
    try:
        naming, names = _layer_names(list(arrays))
        layers = checked_layers(
            [[(name, arrays[name]) for name in layer] for layer in names], naming == "torch"
        )
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    graph = chain_of(layers, activations or remembered.activations)
    numbers = {node.output: k for k, node in enumerate((n for n in graph.nodes if n.op == "linear"), 1)}
    nodes = tuple(
        replace(node, origin=remembered.origins.get(numbers.get(node.output, 0))) for node in graph.nodes
    )
    notes = []
    if len(layers) > 1 and not activations and not text:
        notes.append(
            "a weights file does not record activations, so a plain chain is assumed; name any with --activations"
        )
        order = [_numbers(layer[0]) for layer in names]
        if any(b[-1] - a[-1] > 1 for a, b in itertools.pairwise(order)):
            notes.append("the layer numbers have gaps, which is where a Sequential has its activations")
    return WeightsFile(replace(graph, nodes=nodes), naming, notes)


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def _layer_names(names: Sequence[str]) -> tuple[Naming, list[list[str]]]:
    """For each layer in order, the name of its weight and then that of its bias."""
    if not names:
        raise UsageError("holds no arrays")
    naming: Naming = "plain" if any(map(_PLAIN.fullmatch, names)) else "torch"
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        if not (match := (_PLAIN if naming == "plain" else _TORCH).fullmatch(name)):
            raise UsageError(
                f"the array {name!r} fits no layer: name all of them W1, b1, W2, … or all N.weight and N.bias"
            )
        key = re.sub(r"\d+", lambda digits: str(int(digits[0])), match["layer"])
        if (other := layers.setdefault(key, {}).setdefault(match["role"][0].lower(), name)) != name:
            raise UsageError(f"the layer order is ambiguous: {other!r} and {name!r} name the same array")
    for layer in layers.values():
        if "w" not in layer:
            raise UsageError(f"the bias {layer['b']!r} has no weight")
    if len({re.sub(r"\d+", "#", key) for key in layers}) > 1:
        listed = ", ".join(repr(layer["w"]) for layer in list(layers.values())[:6])
        raise UsageError(
            f"the layer order is ambiguous: {listed} differ in more than a number; rename them 0.weight, 1.weight, …"
        )
    keys = sorted(layers, key=_numbers)
    for a, b in itertools.pairwise(keys):
        if naming == "plain" and int(b) != int(a) + 1:
            raise UsageError(f"W{int(a) + 1} is missing between {layers[a]['w']!r} and {layers[b]['w']!r}")
    return naming, [[layers[key][role] for role in "wb" if role in layers[key]] for key in keys]


def _common_type(arrays: Sequence[tuple[str, Array]]) -> str:
    for name, values in arrays:
        if values.dtype.name not in FLOATS and values.dtype.kind not in "iu":
            raise UsageError(f"the array {name!r} holds {values.dtype}, not real numbers")
        if not np.isfinite(values).all():
            at = list(map(int, np.argwhere(~np.isfinite(values))[0]))
            raise UsageError(
                f"the array {name!r} holds {'NaN' if np.isnan(values[tuple(at)]) else 'an infinity'} at {at}"
            )
    floats = {values.dtype.name for _, values in arrays} & FLOATS.keys() or {"float32"}
    largest = max(
        (np.abs(values.astype(float)).max(initial=0) for _, values in arrays if values.dtype.kind in "iu"),
        default=0,
    )
    wide_enough = (
        t for t in FLOATS if all(holds(t, each) for each in floats) and largest <= 2 ** FLOATS[t].precision
    )
    return next(wide_enough, "float64")


def checked_layers(
    layers: Sequence[Sequence[tuple[str, Array]]], transposed: bool = False
) -> list[tuple[Array, Array | None]]:
    """(weight, bias) in one float type, from named arrays whose widths must chain."""
    dtype = numpy_type(_common_type([each for layer in layers for each in layer]))
    result: list[tuple[Array, Array | None]] = []
    for k, ((name, weight), *rest) in enumerate(layers):
        if weight.ndim != 2 or not weight.size:
            raise UsageError(
                f"the weight {name!r} has the shape {weight.shape}, and a Linear layer needs a matrix"
            )
        weight = weight.T if transposed else weight
        if result and (given := result[-1][0].shape[1]) != len(weight):
            raise UsageError(
                f"the widths do not chain: {layers[k - 1][0][0]!r} gives {given} features and {name!r} takes {len(weight)}"
            )
        for bias_name, bias in rest:
            if bias.shape not in (weight.shape[1:], (1, weight.shape[1])):
                raise UsageError(
                    f"the bias {bias_name!r} has the shape {bias.shape}, and {name!r} gives {weight.shape[1]} features"
                )
        result.append((weight.astype(dtype), rest[0][1].astype(dtype).ravel() if rest else None))
    return result


def write_weights(graph: Graph, suffix: str, naming: Naming) -> bytes:
    weights, arrays, remembered = graph.weights, dict[str, Array](), _Remembered()
    value, number = graph.inputs[0].name, 0
    for node in graph.nodes:
        is_gap = (
            node.op in (*ACTIVATIONS, "dropout")
            and not node.attrs
            and remembered.activations[-1:] == ["none"]
        )
        if node.inputs[0] != value or not (
            is_gap or (node.op == "linear" and weights.keys() >= set(node.inputs[1:]))
        ):
            raise UsageError(
                f"{suffix} holds only plain chains, and {node.output} = {node.op}(…) does not fit one; write .json"
            )
        value = node.output
        if is_gap:
            remembered.activations[-1] = node.op
            continue
        number += 1
        remembered.activations.append("none")
        remembered.origins |= {number: node.origin} if node.origin else {}
        names = (
            (f"W{number}", f"b{number}")
            if naming == "plain"
            else (f"{number - 1}.weight", f"{number - 1}.bias")
        )
        arrays |= {
            name: weights[source].T if naming == "torch" else weights[source]
            for name, source in zip(names, node.inputs[1:], strict=False)
        }
    if graph.outputs != (value,) or not number or remembered.activations.pop() != "none":
        raise UsageError(f"{suffix} holds only chains that end in one Linear layer; write .json")
    return write_arrays(arrays, suffix, storage.dumps(remembered, indent=None))
