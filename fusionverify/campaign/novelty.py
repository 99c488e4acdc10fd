"""What a rewrite has brought into a program, so that each kind of result is run natively once."""

from collections.abc import Iterator

from fusionverify.adapters.subject import LiftFailure
from fusionverify.campaign.batch import digest
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import For, Op
from fusionverify.ir.programs import Program
from fusionverify.ir.walk import expressions, statements, subexpressions


def _features(program: Program | LiftFailure) -> Iterator[str]:
    if isinstance(program, Graph):
        for node in program.nodes:
            yield f"{node.op}{[name for name, _ in node.attrs]}"
            yield from _features(node.program) if node.program else ()
    elif not isinstance(program, LiftFailure):
        yield from (f"{each.scope} buffer of rank {len(each.shape)}" for each in program.allocs)
        for stmt in statements(program.body):
            kind = stmt.kind if isinstance(stmt, For) else type(stmt).__name__
            yield f"{kind}{sorted({type(inner).__name__ for inner in getattr(stmt, 'body', ())})}"
            parts = (part for expr in expressions(stmt) for part in subexpressions(expr))
            yield from (f"{part.op} {part.dtype}" for part in parts if isinstance(part, Op))


def kind_of_result(before: Program | LiftFailure, after: Program | LiftFailure) -> int:
    return digest(sorted(set(_features(after)).difference(_features(before))))
