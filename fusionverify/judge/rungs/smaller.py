"""A large pair at sizes that can be unrolled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from fusionverify.ir.dtypes import INTEGERS, Array, Number
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Buffer, Const, Expr, For, Loops, Stmt
from fusionverify.ir.programs import Program
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import buffers_written, map_expressions, map_statements, rewrite, statements
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.pair import Pair
from fusionverify.judge.problem import Problem, Undecided
from fusionverify.judge.run_comparison import replayed, tiled
from fusionverify.judge.verdict import Equal, Obligation, Verdict
from fusionverify.semantics import graphs
from fusionverify.semantics.domain import Element

_SMALL = 4


class _OnlyMaps:
    """An engine that refuses whatever lets one element of an input meet another."""

    def literal(self, values: Array, dtype: str) -> None:
        if values.size > 1:
            raise Unsupported("a tensor of constants")

    def const(self, value: Number, dtype: str) -> None: ...

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> None: ...

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> None:
        if len(args) > 1 or not args[0].fixed:
            raise Unsupported("a move")

    def __getattr__(self, name: str) -> object:
        raise AttributeError(name) if name == "guards" else Unsupported(name)


def _decided(problem: Problem, before: Program, after: Program) -> Verdict:
    """A witness of the smaller pair is kept as a hint for the runs of the large one."""
    try:
        verdict = problem.decide(
            before, after, replace_fields(problem.effort.share(0.2), examples=(), patient=False)
        )
    except OutOfTime:
        return Verdict("unknown")
    problem.hints += [verdict.witness] if verdict.verdict == "refuted" and verdict.witness else []
    return verdict


def at_one_element(problem: Problem) -> Iterator[Equal | Verdict]:
    """If each result depends only on the inputs at its own position, one position stands for all."""

    def shrunk(graph: Graph) -> Graph:
        graphs.run(graph, _OnlyMaps(), [None] * len(graph.inputs))  # type: ignore[arg-type]
        small = replace(
            graph, inputs=tuple(replace(each, shape=(1,) * len(each.shape)) for each in graph.inputs)
        )
        old, new = (
            {name: t.fixed().tobytes() for name, t in typing_of(g).complete().items() if t.fixed}
            for g in (graph, small)
        )
        if old != new or any(typing_of(small).types[name].size != 1 for name in graph.outputs):
            raise Unsupported("a graph that reads its sizes")
        return small

    before, after = problem.pair.before, problem.pair.after
    assert isinstance(before, Graph) and isinstance(after, Graph)
    try:
        old, new = shrunk(before), shrunk(after)
    except (Unsupported, Malformed):
        return
    if (verdict := _decided(problem, old, new)).verdict == "proved":
        yield Equal(verdict.detail, frozenset({Obligation.DEFINED, Obligation.EXACT}), verdict.epsilon or 0.0)
    elif verdict.difference and verdict.witness:
        pair, position = problem.pair, verdict.difference.position
        inputs = [tiled(verdict.witness[port.name], port.shape) for port in pair.inputs]
        found = replayed(problem, inputs, (position, (0,) * len(pair.outputs[position].shape)), verdict)
        yield from () if found is None else [found]


def at_small_extents(problem: Problem) -> Iterator[Undecided]:
    """Each long dimension of the parameters becomes a short one, wherever that number stands. This is only a guess."""
    before, after = problem.pair.before, problem.pair.after
    assert isinstance(before, Loops) and isinstance(after, Loops)
    long = sorted(
        {n for buffer in before.params for n in buffer.shape if isinstance(n, int) and n > 2 * _SMALL}
    )
    sizes: dict[float, int] = {n: _SMALL + k for k, n in enumerate(long)}
    extents = {
        s.extent.value
        for p in (before, after)
        for s in statements(p.body)
        if isinstance(s, For) and isinstance(s.extent, Const)
    }
    if not long or not all(n in sizes or n <= 2 * _SMALL for n in extents):
        return

    def number(expr: Expr) -> Expr:
        if isinstance(expr, Const) and expr.value in sizes:
            return Const(
                sizes[expr.value] if expr.dtype in INTEGERS else float(sizes[expr.value]), expr.dtype
            )
        return expr

    def resized(buffers: Sequence[Buffer]) -> tuple[Buffer, ...]:
        return tuple(
            replace(b, shape=tuple(sizes.get(n, n) if isinstance(n, int) else n for n in b.shape))
            for b in buffers
        )

    def with_allocs(stmt: Stmt) -> list[Stmt]:
        return [replace(stmt, allocs=resized(stmt.allocs)) if hasattr(stmt, "allocs") else stmt]

    old, new = (
        replace(
            p,
            params=resized(p.params),
            allocs=resized(p.allocs),
            body=map_statements(map_expressions(p.body, lambda e: rewrite(e, number)), with_allocs),
        )
        for p in (before, after)
    )
    if (verdict := _decided(problem, old, new)).passed:
        yield Undecided(f"the same pair at small extents is {verdict.verdict}")


def corners(pair: Pair) -> Iterator[Element]:
    """The first and the last element of each output of a loop program, and one off the diagonal."""
    sides = [side for side in (pair.before, pair.after) if isinstance(side, Loops)]
    for k, port in enumerate(pair.outputs):
        if all(port.shape) and any(side.params[k].name in buffers_written(side.body) for side in sides):
            inner = tuple(size * (axis + 1) // (len(port.shape) + 1) for axis, size in enumerate(port.shape))
            yield from ((k, (0,) * len(port.shape)), (k, inner), (k, tuple(size - 1 for size in port.shape)))
