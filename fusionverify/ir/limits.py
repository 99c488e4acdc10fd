"""The limits on what is read. Each is checked before the work that it would make long."""

import math
from collections.abc import Iterator

from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Block, Buffer, Load, Loops, Op, Region, Stmt
from fusionverify.ir.walk import children, expressions

MAX_TEXT_BYTES = 256 * 2**20
MAX_BINARY_BYTES = 2**31
MAX_DEPTH = 500
MAX_NODES = 200_000
MAX_ELEMENTS = 2**31
# Python's frames for a program of the greatest depth, with room to spare.
RECURSION_LIMIT = 12 * MAX_DEPTH


def too_deep(source: object) -> UsageError:
    return UsageError(f"{source}: past the nesting depth limit of {MAX_DEPTH}")


def check_count(count: int, source: object) -> None:
    if count > MAX_NODES:
        raise UsageError(f"{source}: past the node count limit of {MAX_NODES:,}")


def check_size(name: str, shape: tuple[object, ...], source: object) -> None:
    if math.prod(size for size in shape if isinstance(size, int) and size) > MAX_ELEMENTS:
        raise UsageError(f"{source}: {name} is past the tensor size limit of {MAX_ELEMENTS:,} elements")


def check_limits(program: Loops | Graph, source: object) -> None:
    if isinstance(program, Graph):
        check_count(len(program.nodes), source)
        for port in program.inputs:
            check_size(port.name, port.shape, source)
        for node in program.nodes:
            if node.program is not None:
                check_limits(node.program, source)
        return
    count, level = 0, list(_parts(program))
    for _ in range(MAX_DEPTH):
        check_count(count := count + len(level), source)
        for each in level:
            if isinstance(each, Buffer):
                check_size(each.name, each.shape, source)
        if not (level := [part for each in level for part in _parts(each)]):
            return
    raise too_deep(source)


def _parts(node: object) -> Iterator[object]:
    """Declarations too, since they may hold any expression."""
    if isinstance(node, Op | Load):
        yield from node.args if isinstance(node, Op) else node.indices
    elif isinstance(node, Buffer):
        yield from (size for size in node.shape if not isinstance(size, int))
    elif isinstance(node, Region):
        yield from (bound for span in node.ranges for bound in span)
    elif isinstance(node, Loops):
        yield from (*node.params, *node.allocs, *node.body)
    elif isinstance(node, Stmt):
        yield from (*expressions(node), *children(node))
        if isinstance(node, Block):
            yield from (*node.allocs, *(node.reads or ()), *(node.writes or ()))
