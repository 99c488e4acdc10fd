"""What Linear layers cost, and which of them are worth fusing."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import types_of

# A nominal CPU core. Only the ratios matter, and only to choose among groupings that save work.
_SECONDS_PER_LAUNCH, _FLOPS_PER_SECOND, _BYTES_PER_SECOND = 1e-6, 5e10, 1e10


class Cost(NamedTuple):
    """`memory_traffic` counts each operand and each result of each kernel once, in bytes."""

    parameters: int = 0
    flops: int = 0
    memory_traffic: int = 0
    kernel_launches: int = 0

    @property
    def seconds(self) -> float:
        moving = self.flops / _FLOPS_PER_SECOND + self.memory_traffic / _BYTES_PER_SECOND
        return self.kernel_launches * _SECONDS_PER_LAUNCH + moving


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def layer_cost(inputs: int, outputs: int, bias: bool, rows: int, itemsize: int) -> Cost:
    parameters = (inputs + bias) * outputs
    return Cost(
        parameters,
        rows * outputs * (2 * inputs + bias),
        itemsize * (parameters + rows * (inputs + outputs)),
        1,
    )


def graph_cost(graph: Graph, batch: int) -> Cost:
    """The cost for `batch` rows of input. Each node is one kernel."""
    types, costs = types_of(graph), [Cost()]
    for node in graph.nodes:
        result = types[node.output]
        itemsize = numpy_type(result.dtype).itemsize
        if node.op == "linear":
            inputs, outputs = types[node.inputs[1]].shape
            costs.append(layer_cost(inputs, outputs, len(node.inputs) > 2, batch, itemsize))
        else:
            widths = [(types[name].shape or (1,))[-1] for name in (node.output, *node.inputs) if name]
            costs.append(Cost(0, batch * widths[0], itemsize * batch * sum(widths), 1))
    return total(costs)._replace(parameters=sum(constant.size for constant in graph.constants))


def best_grouping(
    widths: Sequence[int],
    biases: Sequence[bool],
    batch: int,
    itemsize: int,
    allowed: Callable[[int, int], bool],
) -> list[tuple[int, int]]:
    """The quickest split of a chain into groups [start, stop) of which none needs more multiplications fused."""

    def pays(start: int, stop: int) -> bool:
        return widths[start] * widths[stop] <= sum(widths[k] * widths[k + 1] for k in range(start, stop))

    def seconds(start: int, stop: int) -> float:
        return layer_cost(widths[start], widths[stop], any(biases[start:stop]), batch, itemsize).seconds

    return cheapest_split(
        len(biases), seconds, lambda start, stop: pays(start, stop) and allowed(start, stop)
    )


def cheapest_split(
    count: int, price: Callable[[int, int], float], allowed: Callable[[int, int], bool]
) -> list[tuple[int, int]]:
    """`allowed` may be slow, so it is asked only about groups that would be chosen."""
    allowed = cache(allowed)
    best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])]
    for stop in range(1, count + 1):
        options = sorted((best[start][0] + price(start, stop), start) for start in range(stop))
        cost, start = next(
            (cost, start) for cost, start in options if stop - start == 1 or allowed(start, stop)
        )
        best.append((cost, [*best[start][1], (start, stop)]))
    return best[-1][1]
