"""The evaluator of the graph form."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph
from fusionverify.ir.shapes import input_types, walk
from fusionverify.ir.tensors import Engine, Tensor, Tensors
from fusionverify.semantics.engines import MachineEngine


def evaluate(
    graph: Graph, engine: Engine, given: Mapping[str, Tensor], wanted: Collection[str]
) -> dict[str, Tensor]:
    """The wanted values. `given` holds the inputs, and may override any other value."""
    with np.errstate(all="ignore"):
        return {name: value for name, value in walk(graph, Tensors(engine), given) if name in wanted}


def run(graph: Graph, engine: Engine, inputs: Sequence[Any]) -> list[Any]:
    """The data of the outputs, from that of the inputs."""
    types = input_types(graph).items()
    given = {name: tensor._replace(data=data) for (name, tensor), data in zip(types, inputs, strict=True)}
    found = evaluate(graph, engine, given, graph.outputs)
    return [found[name].data for name in graph.outputs]


def run_machine(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    return [np.asarray(output) for output in run(graph, MachineEngine(), inputs)]
