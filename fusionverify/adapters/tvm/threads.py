"""Two choices that TVM makes while it lowers a kernel, and that no rule foretells. So its passes are asked."""

from typing import Any

import tvm
import tvm_ffi
from msgspec.structs import replace

from fusionverify.adapters.tvm.versions import SBlock
from fusionverify.ir.errors import Unsupported, one_line
from fusionverify.ir.loops import INNERMOST, UNREDUCED, Block, For, If, Stmt, Store, is_bound
from fusionverify.ir.walk import children, statements, variables


def _nodes(lowering: Any, function: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(lowering(tvm.IRModule({"main": function}))["main"].body, (kind, found.append))
    return found


def _kernels(body: tuple[Stmt, ...]) -> list[For]:
    inner = (
        [stmt] if isinstance(stmt, For) and is_bound(stmt) else _kernels(children(stmt)) for stmt in body
    )
    return [kernel for each in inner for kernel in each]


def _innermost_axes(function: Any) -> list[str]:
    """Of each kernel, in order. Once they are lifted, its loops on threads lie one within the other."""
    loops = [
        x
        for x in _nodes(tvm.s_tir.transform.LiftThreadBinding(), function, tvm.tirx.For)
        if x.thread_binding is not None
    ]
    real = [each for each in loops if not str(each.thread_binding.thread_tag).startswith("vthread")]

    def is_last(loop: Any) -> bool:
        inside: list[Any] = []
        tvm_ffi.structural_walk(loop.body, (tvm.tirx.For, inside.append))
        return not any(each.same_as(other) for each in inside for other in real)

    return [str(each.thread_binding.thread_tag) for each in real if is_last(each)]


def as_lowered(function: Any, body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
    """With the marks `INNERMOST` and `UNREDUCED`."""
    if not (kernels := _kernels(body)):
        return body
    try:
        blocks = _nodes(tvm.s_tir.transform.LowerCrossThreadReduction(), function, SBlock)
        axes = _innermost_axes(function)
    except Exception as error:
        raise Unsupported(f"a kernel that TVM refuses ({one_line(error)[:120]})") from None
    reduced = {
        str(each.name_hint).removesuffix("_cross_thread")
        for each in blocks
        if str(each.name_hint).endswith("_cross_thread")
    }
    bound = {each.var.name for each in statements(body) if isinstance(each, For) and is_bound(each)}
    innermost = dict(zip(map(id, kernels), axes, strict=True)) if len(axes) == len(kernels) else {}

    def marked(stmt: Stmt) -> Stmt:
        if isinstance(stmt, If):
            return If(stmt.condition, tuple(map(marked, stmt.then)), tuple(map(marked, stmt.otherwise)))
        if isinstance(stmt, Store):
            return stmt
        marks = [each for each in stmt.annotations if each[0] not in (INNERMOST, UNREDUCED[0])]
        marks += [(INNERMOST, innermost[id(stmt)])] if id(stmt) in innermost else []
        if isinstance(stmt, Block) and stmt.init and stmt.name not in reduced:
            steps = (variables(axis.binding) for axis in stmt.axes if axis.kind == "reduce")
            marks += [UNREDUCED] * any(each & bound for each in steps)
        return replace(stmt, annotations=tuple(sorted(marks)), body=tuple(map(marked, stmt.body)))

    return tuple(map(marked, body))
