"""From traits to a graph: the layer, then each stage of the epilogue that a trait asks for."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from fusionverify.ir.graph import Graph
from fusionverify.strategies.onnx_models import activations, affine, branches, layout
from fusionverify.strategies.onnx_models.draft import ModelDraft
from fusionverify.strategies.onnx_models.layer import first_layer, second_layer
from fusionverify.strategies.onnx_models.norms import norm
from fusionverify.strategies.onnx_models.reductions import reductions

_STAGES = (
    layout.reshape,
    affine.batch_norm,
    affine.scale,
    affine.shift,
    affine.neutral,
    affine.nearly_neutral,
    layout.no_op,
    layout.cast,
    activations.clips,
    activations.activation,
    activations.gelu,
    layout.stacked,
    layout.copied_dimension,
    second_layer,
    norm,
    reductions,
)


def build_model(traits: Mapping[str, Any]) -> Graph:
    d = ModelDraft(traits)
    layer = first_layer(d)
    for _ in range(1 + (traits.get("second-consumer") == "same-epilogue")):
        d.outputs.append(reduce(lambda value, stage: stage(d, value), _STAGES, layer))
    chain = d.values()
    d.outputs += [*branches.parallel(d), *branches.twins(d, layer), *branches.exposed(d, chain)]
    return d.graph()
