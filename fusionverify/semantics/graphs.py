"""Evaluating a program on whole tensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph
from fusionverify.ir.indices import value_of
from fusionverify.ir.inference import specialise_graph, tensor_of, walk
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Engine, Tensor, Tensors
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.lanes import run_lanes


def evaluate(
    graph: Graph, engine: Engine, given: Mapping[str, Tensor], wanted: Collection[str]
) -> dict[str, Tensor]:
    """The wanted values. `given` holds the inputs, and may override any other value."""
    with np.errstate(all="ignore"):
        return {name: value for name, value in walk(graph, Tensors(engine), given) if name in wanted}


def run(graph: Program, engine: Engine, inputs: Sequence[Any]) -> list[Any]:
    """The data of the outputs, from that of the inputs."""
    if isinstance(graph, Loops):
        params = [
            Tensor(tuple(map(value_of, b.shape)), b.dtype, x)
            for b, x in zip(graph.params, inputs, strict=True)
        ]
        with np.errstate(all="ignore"):
            return [each.data for each in run_lanes(graph, Tensors(engine), params, range(len(params)))]
    given = {
        port.name: tensor_of(port)._replace(data=data)
        for port, data in zip(graph.inputs, inputs, strict=True)
    }
    found = evaluate(graph, engine, given, graph.outputs)
    return [found[name].data for name in graph.outputs]


def run_machine(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The inputs give their values to any symbolic sizes."""
    dimensions = (
        pair
        for port, x in zip(graph.inputs, inputs, strict=True)
        for pair in zip(port.shape, x.shape, strict=False)
    )
    if sizes := {size: value for size, value in dimensions if isinstance(size, str)}:
        graph = specialise_graph(graph, sizes)
    return [np.asarray(output) for output in run(graph, MachineEngine(), inputs)]
