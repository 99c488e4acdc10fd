"""Where a program rounds to 16 bits: its results, and the running totals of its sums.

A product or a reduction of narrow floats has a wide accumulator, in PyTorch as in onnxruntime. Its terms are the
same as those of a chain of narrow additions, so no rung sees the difference. This does.
"""

from collections.abc import Sequence
from contextlib import suppress

from fusionverify.ir.dtypes import FLOATS, Array, Number, is_narrow
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.inference import tensor_of, typing_of, walk
from fusionverify.ir.loops import Load, Loops, Store
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.programs import Program, dtypes_in, outline
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.ir.walk import statements, subexpressions

# Fewer additions than this, such as of a few partial sums, only round more often.
_LONG_CHAIN = 8


class _Chains:
    """An engine whose data is the number of rounded additions in a row behind a tensor, and whether one is pending.

    An addition in a wide type is pending until its sum is cast to a narrow one.
    """

    def __init__(self) -> None:
        self.longest = 0

    def literal(self, values: Array | Number, dtype: str) -> tuple[int, bool]:
        return 0, False

    const = literal

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> tuple[int, bool]:
        if op not in ("add", "sub", "mul", "cast", "select"):
            return 0, False
        length, is_pending = max(arg.data for arg in args)
        is_pending |= op in ("add", "sub")
        if not (is_pending and is_narrow(dtype)):
            return length, is_pending
        self.longest = max(self.longest, length + 1)
        return length + 1, False

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> tuple[int, bool]:
        found: tuple[int, bool] = max(arg.data for arg in args)
        return found

    def matmul(self, *args: object) -> tuple[int, bool]:
        return 0, False

    reduce = gather = matmul

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[tuple[int, bool]]:
        return [(0, False)] * len(results)


def _longest_chain(graph: Graph) -> int:
    engine, types = _Chains(), typing_of(graph).types

    def unmodelled(node: Node, gap: Unsupported) -> list[Maybe]:
        return [types[name]._replace(data=(0, False)) if name in types else None for name in node.outputs]

    given = {port.name: tensor_of(port)._replace(data=(0, False)) for port in graph.inputs}
    with suppress(Unsupported):
        for _ in walk(graph, Tensors(engine), given, unmodelled):
            pass
    return engine.longest


def accumulates_narrowly(before: Program, after: Program) -> bool:
    """Whether *after* keeps a long running total in a narrow type, and *before* does not.

    A loop program declares its accumulators, so the rungs see them.
    """
    if not (isinstance(before, Graph) and isinstance(after, Graph) and any(map(is_narrow, dtypes_in(after)))):
        return False
    longest = 0 if before.opaque or after.opaque else _longest_chain(after)
    return longest >= _LONG_CHAIN and longest > 2 * _longest_chain(before)


def has_narrow_total(program: Loops) -> bool:
    """Whether it updates an element of a narrow buffer from that same element."""
    return any(
        isinstance(part, Load)
        and (part.buffer, part.indices) == (stmt.buffer, stmt.indices)
        and is_narrow(part.dtype)
        for stmt in statements(program.body)
        if isinstance(stmt, Store)
        for part in subexpressions(stmt.value)
    )


def excused_types(program: Program) -> list[frozenset[str]]:
    """For each output, the 16-bit type to which it is rounded anyway, so that a rewrite may round to it more often.

    A cast to a wider type at the end does not undo that rounding. With a wide input there is no such type, since
    its digits would be lost before they cancel.
    """
    inputs, outputs, *_ = outline(program)
    if any(port.dtype in FLOATS and not is_narrow(port.dtype) for port in inputs):
        return [frozenset()] * len(outputs)
    sources = {}
    if isinstance(program, Graph):
        types = typing_of(program).types
        casts = (node for node in program.nodes if node.op == "cast" and node.inputs[0] in types)
        sources = {node.output: types[node.inputs[0]].dtype for node in casts}
    return [
        frozenset(filter(is_narrow, (port.dtype, sources.get(port.name, "")) if port.dtype in FLOATS else ()))
        for port in outputs
    ]
