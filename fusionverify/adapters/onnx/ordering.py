"""The order in which nodes run.

The standard asks for a sorted list. onnxruntime sorts the main graph itself, though not the subgraphs.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fusionverify.adapters.onnx.functions import copied
from fusionverify.adapters.onnx.protos import captured


def _order(nodes: list[Any]) -> list[int]:
    """Kahn's algorithm, always taking the first node that is ready, so that a sorted list stays as it is.

    The nodes on a cycle never become ready. They go last, where they still use a value before it is defined.
    """
    makers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            makers.setdefault(name, at)
    waiting = [{makers[name] for name in (*node.input, *captured(node)) if name in makers} for node in nodes]
    users = defaultdict(list)
    for at, needed in enumerate(waiting):
        for maker in needed:
            users[maker].append(at)
    ready, order = [at for at, needed in enumerate(waiting) if not needed], []
    while ready:
        order.append(maker := heapq.heappop(ready))
        for user in users[maker]:
            waiting[user].remove(maker)
            if not waiting[user]:
                heapq.heappush(ready, user)
    return order + [at for at, needed in enumerate(waiting) if needed]


def sorted_nodes(nodes: Iterable[Any]) -> list[Any]:
    """Each node after those whose results it uses."""
    given = list(nodes)
    return [given[at] for at in _order(given)]


def sorted_model(model: Any) -> Any:
    """The model itself if its nodes are in order, and otherwise a copy in which they are."""
    nodes = list(model.graph.node)
    if (order := _order(nodes)) == list(range(len(nodes))):
        return model
    copy = copied(model)
    copy.graph.ClearField("node")
    copy.graph.node.extend(nodes[at] for at in order)
    return copy
