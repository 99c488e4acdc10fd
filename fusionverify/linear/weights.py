"""Chains of Linear layers as files of named arrays."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fusionverify.adapters.arrays import METADATA, write_arrays
from fusionverify.adapters.checkpoints import Checkpoint, open_checkpoint
from fusionverify.ir import storage
from fusionverify.ir.dtypes import FLOATS, Array, holds, numpy_type
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph, Origin
from fusionverify.ir.ops.elementwise import ACTIVATIONS
from fusionverify.linear.gaps import UNKNOWN, chain_with_gaps
from fusionverify.linear.heads import attention_blocks
from fusionverify.linear.names import NamedLayers, bias_name, is_kernel, is_plain, named_layers
from fusionverify.linear.svd import factor_names, factors

SUFFIXES = (".npz", ".safetensors")
# A graph's habits keep, as JSON, the name of the weight that takes each value, since fusion keeps a run's input.
_TAKER, _LEFT_OUT = "weight_after_", "array_left_out"


class _WeightsMetadata(Struct):
    """What we store beside the arrays. `origins` is by the position of the layer, from 1."""

    activations: list[str] = []
    origins: dict[int, Origin] = {}


class WeightsFile(NamedTuple):
    graph: Graph
    notes: list[str]


def read_weights(path: Path, activations: Sequence[str] = ()) -> WeightsFile:
    arrays = open_checkpoint(path)
    text = arrays.metadata.get(METADATA)
    remembered = storage.loads(text, _WeightsMetadata, f"{path}: {METADATA}") if text else None
    try:
        arrays.require_all_shards()
        if group := lone_factors(list(arrays)):
            return _read_factors(arrays, group, activations)
        if attention_blocks(arrays) or factor_names(arrays):
            raise UsageError("is not one chain: it holds attention or factored layers, which `analyze` lists")
        return _read_layers(arrays, activations, remembered)
    except UsageError as error:
        raise UsageError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def lone_factors(names: Sequence[str]) -> Mapping[str, str] | None:
    """The names of a matrix's factors, if the file holds nothing else but a bias for the product."""
    for layer, group in factor_names(names).items():
        others = set(names) - set(group.values())
        biases = {"b", "bias", f"{layer}.bias", bias_name(group["u"])}
        if len(others) < 2 and others <= biases:
            return (group | {"b": others.pop()}) if others else group
    return None


def _read_factors(arrays: Checkpoint, group: Mapping[str, str], activations: Sequence[str]) -> WeightsFile:
    named, formula = factors(arrays, group)
    layers = [[each] for each in named]
    layers[-1] += [(group["b"], arrays[group["b"]])] if "b" in group else []
    return WeightsFile(
        chain_with_gaps(checked_layers(layers), activations), [f"the factors are read as {formula}"]
    )


def _read_layers(
    arrays: Checkpoint, given: Sequence[str], remembered: _WeightsMetadata | None
) -> WeightsFile:
    names = named_layers(arrays.shapes, bool(given or remembered))
    weights = [layer[0] for layer in names.layers]
    layers = checked_layers(
        [[(name, arrays[name]) for name in layer] for layer in names.layers], _is_transposed(weights[0])
    )
    between = remembered.activations if remembered else [UNKNOWN if gap else "none" for gap in names.gaps]
    if given:
        fills_gaps = UNKNOWN in between and len(given) in (1, between.count(UNKNOWN))
        filling = iter([*given] * len(between))
        between = [next(filling) if name == UNKNOWN else name for name in between] if fills_gaps else [*given]
    graph = chain_with_gaps(layers, between)
    linear = [node for node in graph.nodes if node.op == "linear"]
    origins = {node.output: remembered.origins.get(k) for k, node in enumerate(linear, 1) if remembered}
    habits = [
        (_TAKER + n.inputs[0], name) for n, name in zip(linear, weights, strict=True) if not is_plain(name)
    ]
    habits += [(_LEFT_OUT, name) for name in names.left_out[:1]]
    graph = replace(
        graph,
        nodes=tuple(replace(node, origin=origins.get(node.output)) for node in graph.nodes),
        habits=tuple((key, json.dumps(name, ensure_ascii=False)) for key, name in habits),
    )
    return WeightsFile(graph, _notes(names, between, bool(given or remembered)))


def _notes(names: NamedLayers, between: Sequence[str], is_declared: bool) -> list[str]:
    notes, weights = [], [layer[0] for layer in names.layers]
    places = [
        f"{weights[k]} and {weights[k + 1]}"
        for k, name in enumerate(between[: len(weights) - 1])
        if name == UNKNOWN
    ]
    if places:
        more = f", and in {len(places) - 1} more place{'s' * (len(places) > 2)}" * (len(places) > 1)
        notes.append(
            f"the file does not say what stood between {places[0]}{more}; "
            "nothing is fused across it until --activations names it, or says none"
        )
    if not is_declared and "none" in between:
        notes.append(
            "the layers are numbered one after another, so a plain chain is assumed"
            f"{' elsewhere' * bool(places)}; name any activation with --activations"
        )
    if names.left_out:
        notes.append(f"{names.left_out[0]} belongs to no Linear layer, and its layer is not modelled")
    return notes


def _is_transposed(weight: str) -> bool:
    return not is_plain(weight) and not is_kernel(weight)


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
        for label, bias in rest:
            if bias.shape not in (weight.shape[1:], (1, weight.shape[1])):
                raise UsageError(
                    f"the bias {label!r} has the shape {bias.shape}, and {name!r} gives {weight.shape[1]} features"
                )
        result.append((weight.astype(dtype), rest[0][1].astype(dtype).ravel() if rest else None))
    return result


def _names_to_write(graph: Graph) -> dict[str, tuple[str, str]]:
    """By each layer's output. A fused layer has the name of the first of its layers."""
    habits, layers = dict(graph.habits), [node for node in graph.nodes if node.op == "linear"]
    if _LEFT_OUT in habits:
        raise UsageError(f"{habits[_LEFT_OUT]} belongs to no Linear layer, and the file would lose it")
    own = {node.output: habits.get(_TAKER + node.inputs[0], "").strip('"') for node in layers}
    if all(own.values()):
        return {output: (name, bias_name(name)) for output, name in own.items()}
    return {node.output: (f"W{k}", f"b{k}") for k, node in enumerate(layers, 1)}


def write_weights(graph: Graph, suffix: str) -> bytes:
    weights, arrays, remembered = graph.weights, dict[str, Array](), _WeightsMetadata()
    value, number, names = graph.inputs[0].name, 0, _names_to_write(graph)
    for node in graph.nodes:
        is_gap = (
            node.op in (*ACTIVATIONS, "dropout", UNKNOWN)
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
        is_transposed = _is_transposed(names[node.output][0])
        arrays |= {
            name: weights[source].T if is_transposed else weights[source]
            for name, source in zip(names[node.output], node.inputs[1:], strict=False)
        }
    if graph.outputs != (value,) or not number or remembered.activations.pop() != "none":
        raise UsageError(f"{suffix} holds only chains that end in one Linear layer; write .json")
    return write_arrays(arrays, suffix, storage.dumps(remembered, indent=None))
