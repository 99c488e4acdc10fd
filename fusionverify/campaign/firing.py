"""Which of a tool's passes change a program."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from fusionverify.ir.graph import Graph


def essence(program: object) -> object:
    """What is left of a result without its names, which a tool may number differently on each call."""
    if not isinstance(program, Graph):
        return program
    nodes = Counter((node.op, node.attrs, len(node.inputs)) for node in program.nodes)
    return nodes, Counter((each.shape, each.data) for each in program.constants), len(program.inputs)


def fired_passes(
    passes: Sequence[str], seen: Collection[str], result_without: Callable[[tuple[str, ...]], object]
) -> list[str]:
    """Of those not yet `seen`, each that changes the result when it is switched on after the ones before it."""
    unseen = [name for name in passes if name not in seen]

    def between(start: int, stop: int, low: object, high: object) -> list[str]:
        if low == high or stop - start == 1:
            return unseen[start:stop] if low != high else []
        middle = (start + stop) // 2
        result = result_without(tuple(unseen[middle:]))
        return between(start, middle, low, result) + between(middle, stop, result, high)

    return between(0, len(unseen), result_without(tuple(unseen)), result_without(())) if unseen else []
