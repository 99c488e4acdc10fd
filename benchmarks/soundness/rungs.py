"""The rungs against each other, and a pair against itself at a size that takes the other path. Neither needs a label."""

import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import LiftFailure, Subject, capture
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Malformed, Unsupported, one_line
from fusionverify.ir.graph import Graph, Input, Node
from fusionverify.ir.loops import Axis, Block, Buffer, Const, Expr, For, Load, Loops, Region, Stmt, Store, Var
from fusionverify.ir.programs import Program, matching_sizes, specialise, symbolic_sizes
from fusionverify.ir.reasons import Reason
from fusionverify.ir.walk import all_buffers, map_expressions, map_statements, rewrite
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.inquiry import decide_part
from fusionverify.judge.ladder import RUNGS, Rung, climb
from fusionverify.judge.native.runs import Runs
from fusionverify.judge.obligations.interface import lined_up, within_ranges
from fusionverify.judge.obligations.memory import check_concurrency, check_memory
from fusionverify.judge.pair import UNROLLING_BUDGET, BadBefore, Pair
from fusionverify.judge.problem import Problem, Undecided
from fusionverify.judge.verdict import Equal, Verdict
from fusionverify.semantics.graphs import run_machine
from fusionverify.trial.comparison import Comparison

# Each rung gets a share of the time, so a tight limit would make a verdict depend on the load.
_AMPLE = 1000
_NO_ANSWER = (Malformed, Unsupported, BadBefore, OutOfTime)


def concrete(before: Subject, after: Subject) -> tuple[Program, Program] | None:
    """The two programs at small sizes, as the ladder gets them. None unless they make a pair that is modelled."""
    old, new = before.program, after.program
    if isinstance(old, LiftFailure) or isinstance(new, LiftFailure):
        return None
    with suppress(*_NO_ANSWER):
        if isinstance(old, Graph) and isinstance(new, Graph):
            old, new = lined_up(old, new, before.form == "onnx")
        sizes = dict.fromkeys(symbolic_sizes(old), 2)
        if sizes and isinstance(old, Loops):  # Its sizes are parameters too.
            return None
        old = specialise(old, sizes)
        new = specialise(new, matching_sizes(new, old, sizes))
        check_concurrency(pair := Pair(old, new, {}))
        return None if pair.gap else (old, new)
    return None


def _alone(rung: Rung, problem: Problem) -> str | None:
    """`equal`, `witness` or None. A searching rung gets every element, and not only those that the forms doubt."""
    pair, effort = problem.pair, problem.effort
    if rung.name == "trials":
        _ = problem.is_narrowed, problem.coarsened
        problem.doubtful = [*problem.expansion.changed, *pair.traps]
    for answer in climb(problem, [rung._replace(is_worth=lambda _: True)]):
        if isinstance(answer, Equal):
            check_memory(pair, effort)
            return None if pair.unread else "equal"
        if not isinstance(answer, Undecided):
            shown = answer if isinstance(answer, Verdict) else answer.confirmed(Runs(pair, None, effort))
            if shown is not None and shown.failed:
                return "witness"
    return None


def answers(before: Program, after: Program, seconds: float) -> dict[str, str]:
    """What each rung finds alone, whatever the size of the pair, in this much time."""
    if isinstance(before, Graph) and isinstance(after, Graph):
        before, after = within_ranges(before, after)

    def fresh() -> Problem:
        effort = Effort(patient=False, deadline=time.monotonic() + seconds)
        return Problem(Pair(before, after, {}), None, effort, decide_part)

    # The rungs on scalars share one trace.
    found, traced = {}, None
    for rung in {rung.name: rung for rung in RUNGS if isinstance(before, rung.form)}.values():
        problem = (traced := traced or fresh()) if rung.needs_trace else fresh()
        if problem.pair.is_small or not rung.needs_trace:
            with suppress(*_NO_ANSWER), np.errstate(all="ignore"):
                if answer := _alone(rung, problem):
                    found[rung.name] = answer
    return found


def contradict(found: dict[str, str]) -> bool:
    return len(set(found.values())) > 1


def tiled(before: Program, after: Program) -> tuple[Program, Program]:
    """The pair past the size that is unrolled. A graph that cannot take a batch axis gets a large shared part."""
    count = 2 * UNROLLING_BUDGET // max(Pair(before, after, {}).work, 1) + 2
    if isinstance(before, Loops) and isinstance(after, Loops):
        return _repeated(before, count), _repeated(after, count)
    assert isinstance(before, Graph) and isinstance(after, Graph)
    if all(_takes_a_batch(graph) for graph in (before, after)):
        with suppress(*_NO_ANSWER):
            if not Pair(old := _batched(before, count), new := _batched(after, count), {}).is_small:
                return old, new
    return _with_ballast(before), _with_ballast(after)


def _repeated(program: Loops, count: int) -> Loops:
    """Once for each position along a new first axis of every buffer."""
    tile = Var("tile")
    names = {
        name for name, buffer in all_buffers(program).items() if buffer in (*program.params, *program.allocs)
    }
    names -= {buffer.name for buffer in program.params if buffer.scope in ("value", "size")}

    def load(expr: Expr) -> Expr:
        return (
            replace(expr, indices=(tile, *expr.indices))
            if isinstance(expr, Load) and expr.buffer in names
            else expr
        )

    def regions(declared: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        wider = (
            replace(r, ranges=((tile, Const(1)), *r.ranges)) if r.buffer in names else r
            for r in declared or ()
        )
        return declared and tuple(wider)

    def statement(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Store) and stmt.buffer in names:
            stmt = replace(stmt, indices=(tile, *stmt.indices))
        yield (
            replace(stmt, reads=regions(stmt.reads), writes=regions(stmt.writes))
            if isinstance(stmt, Block)
            else stmt
        )

    def buffers(listed: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
        return tuple(replace(b, shape=(count, *b.shape)) if b.name in names else b for b in listed)

    body = map_statements(map_expressions(program.body, lambda expr: rewrite(expr, load)), statement)
    block = Block("tile", (Axis(var=tile, kind="spatial", extent=Const(count), binding=Var("tiles")),), body)
    return replace(
        program,
        params=buffers(program.params),
        allocs=buffers(program.allocs),
        body=(For(Var("tiles"), Const(count), (block,)),),
    )


def _batched(graph: Graph, count: int) -> Graph:
    return replace(graph, inputs=tuple(replace(port, shape=(count, *port.shape)) for port in graph.inputs))


def _takes_a_batch(graph: Graph) -> bool:
    """Whether a new first axis on every input only stacks the results."""
    random, count = np.random.default_rng(0), 7
    inputs = [random.integers(1, 3, (count, *p.shape)).astype(numpy_type(p.dtype)) for p in graph.inputs]
    with suppress(*_NO_ANSWER, ValueError), np.errstate(all="ignore"):
        together = run_machine(_batched(graph, count), inputs)
        apart = zip(*(run_machine(graph, [x[k] for x in inputs]) for k in range(count)), strict=True)
        stacked = [np.stack(each) for each in apart]
        return not graph.defaults and all(
            a.shape == b.shape and np.allclose(a.astype(float), b.astype(float), 1e-2, equal_nan=True)
            for a, b in zip(together, stacked, strict=True)
        )
    return False


def _with_ballast(graph: Graph) -> Graph:
    return replace(
        graph,
        inputs=(*graph.inputs, Input("ballast", (48, 48), "float32")),
        nodes=(*graph.nodes, Node("matmul", ("ballast", "ballast"), "squared_ballast")),
        outputs=("squared_ballast", *graph.outputs),
    )


def judged(form: str, before: Program, after: Program, native: NativeRunner) -> Verdict:
    """Written in the compiler's own form, and run on its backend."""
    try:
        sides = [capture(form, compiler(form).emit(side)) for side in (before, after)]
    except Exception as error:
        return Verdict("unknown", Reason.NOT_EMITTED, one_line(error))
    comparison = Comparison(*sides, native, Effort(deadline=time.monotonic() + _AMPLE))
    comparison.decide()
    return comparison.confirm()


def keeps(small: Verdict, large: Verdict) -> bool:
    """More elements may show a fault that few did not, and a proof may become a test."""
    return large.failed if small.failed else large.passed or small.verdict != "proved"
