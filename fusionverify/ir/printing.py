"""Programs as readable text."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from fusionverify.ir.dtypes import DTYPES, FLOATS, Number, stored, widest
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.loops import (
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Load,
    Loops,
    Op,
    Region,
    Stmt,
    Store,
    Var,
)
from fusionverify.ir.scalars import SCALARS

_MOST_SHOWN = 36


def show_number(value: Number, dtype: str) -> str:
    """The shortest text that stands for this value in its type."""
    if dtype not in FLOATS or not math.isfinite(value):
        return str(value)
    if abs(value) < 1e7 and value == int(value):
        return f"{value:.0f}"
    texts = (f"{value:.{digits}g}" for digits in range(1, 18))
    return next((text for text in texts if stored(float(text), dtype) == value), repr(value))


def show_element(name: str, index: Iterable[object]) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def show_expr(expr: int | Expr, context: int = 0) -> str:
    match expr:
        case int():
            return str(expr)
        case Const(value, dtype):
            return show_number(value, dtype)
        case Var(name):
            return name
        case Load(buffer, indices):
            return show_element(buffer, map(show_expr, indices))
        case Op(name, args, dtype):
            _, _, symbol, level = SCALARS[name]
            if symbol is None:
                return f"{dtype if name == 'cast' else name}({', '.join(map(show_expr, args))})"
            text = f"{show_expr(args[0], level)} {symbol} {show_expr(args[1], level + 1)}"
            return f"({text})" if level < context else text


def show_buffer(buffer: Buffer) -> str:
    return f"{buffer.name}: {show_element(buffer.dtype, map(show_expr, buffer.shape))}"


def _show_region(region: Region) -> str:
    spans = (
        show_expr(start) + ("" if isinstance(size, Const) and size.value == 1 else f" +: {show_expr(size)}")
        for start, size in region.ranges
    )
    return show_element(region.buffer, spans)


def _show_range(start: Expr, extent: Expr) -> str:
    from_zero = isinstance(start, Const) and start.value == 0
    return show_expr(extent) if from_zero else f"{show_expr(start)} +: {show_expr(extent)}"


def _indented(body: Iterable[Stmt]) -> Iterator[str]:
    return (f"  {line}" for stmt in body for line in _lines(stmt))


def _lines(stmt: Stmt) -> Iterator[str]:
    match stmt:
        case Store(buffer, indices, value):
            yield f"{show_element(buffer, map(show_expr, indices))} = {show_expr(value)}"
        case For():
            kind = "range" if stmt.kind == "serial" else stmt.kind
            yield f"for {stmt.var.name} in {kind}({_show_range(stmt.start, stmt.extent)}):"
            yield from _indented(stmt.body)
        case If(condition, then, otherwise):
            yield f"if {show_expr(condition)}:"
            yield from _indented(then)
            if otherwise:
                yield "else:"
                yield from _indented(otherwise)
        case Block():
            yield from _block_lines(stmt)


def _block_lines(block: Block) -> Iterator[str]:
    axes = ", ".join(
        f"{a.var.name} = {a.kind}({_show_range(a.start, a.extent)}, {show_expr(a.binding)})"
        for a in block.axes
    )
    yield f"block {block.name}({axes})" + (f" where {show_expr(block.where)}:" if block.where else ":")
    for word, regions in (("reads", block.reads), ("writes", block.writes)):
        if regions:
            yield f"  {word} {', '.join(map(_show_region, regions))}"
    yield from (f"  alloc {show_buffer(buffer)}" for buffer in block.allocs)
    if block.init:
        yield "  init:"
        yield from (f"  {line}" for line in _indented(block.init))
    yield from _indented(block.body)


def show_loops(program: Loops) -> str:
    header = f"loops({', '.join(map(show_buffer, program.params))}):"
    allocs = (f"  alloc {show_buffer(buffer)}" for buffer in program.allocs)
    return "\n".join([header, *allocs, *_indented(program.body)])


def _show_constant(constant: Constant) -> str:
    text = f"{constant.name}: {show_element(constant.dtype, constant.shape)}"
    if constant.size > _MOST_SHOWN or constant.dtype not in DTYPES:
        return text
    values = [show_number(value, constant.dtype) for value in widest(constant.array).ravel().tolist()]
    return f"{text} = " + str(np.array(values, object).reshape(constant.shape).tolist()).replace("'", "")


def _node_lines(node: Node) -> Iterator[str]:
    operands = [name or "none" for name in node.inputs] + [f"{key}={value}" for key, value in node.attrs]
    origin = node.origin
    remark = (
        f"  # fused from {origin.source_linear_count}, rank ≤ {origin.structural_rank_upper_bound}"
        if origin
        else ""
    )
    yield f"{', '.join(name or '_' for name in node.outputs)} = {node.op}({', '.join(operands)}){remark}"
    if node.program is not None:
        yield from (f"  {line}" for line in show_loops(node.program).splitlines())


def show_graph(graph: Graph) -> str:
    inputs = ", ".join(f"{each.name}: {show_element(each.dtype, each.shape)}" for each in graph.inputs)
    lines = [
        *map(_show_constant, graph.constants),
        *(line for node in graph.nodes for line in _node_lines(node)),
    ]
    return "\n  ".join([f"graph({inputs}):", *lines, f"return {', '.join(graph.outputs)}"])
