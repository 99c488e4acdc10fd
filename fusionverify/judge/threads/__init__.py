"""Loops that are bound to GPU threads. Once no two threads race, any one order of them gives the values.

The order taken here is that of threads in step, which keeps every barrier. The rungs then see a serial program.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from fusionverify.ir.build import nest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.indices import value_of
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, If, Load, Loops, Stmt, Store, Var, is_bound
from fusionverify.ir.programs import Program, loop_programs
from fusionverify.ir.reasons import Reason
from fusionverify.ir.sizes import bound_sizes, loop_sizes, specialise_loops
from fusionverify.ir.walk import (
    all_buffers,
    buffers_read,
    buffers_written,
    children,
    expressions,
    fresh,
    loads,
    local_buffers,
    map_expressions,
    map_statements,
    rewrite,
    statements,
)
from fusionverify.ir.wellformed import check_loops
from fusionverify.judge.effort import Effort
from fusionverify.judge.obligations.memory import newly_uncovered
from fusionverify.judge.pair import blaming_before
from fusionverify.judge.places import Place, negated, within
from fusionverify.judge.threads.kernels import BLOCKS, Kernel, memory_of
from fusionverify.judge.threads.races import Races


def has_threads(program: Program) -> bool:
    return any(is_bound(stmt) for each in loop_programs(program) for stmt in statements(each.body))


def serial_pair(before: Program, after: Program, effort: Effort) -> tuple[Program, Program]:
    """Raises `Malformed` for a fault of *after*, `BadBefore` for one of *before*, and `Unsupported`."""
    with blaming_before():
        old = serial(before, effort)
    new = serial(after, effort)
    is_changed = old is not before or new is not after
    if (
        is_changed
        and isinstance(before, Loops)
        and isinstance(after, Loops)
        and not (old.opaque or new.opaque)
    ):
        with suppress(Unsupported):  # An index from data is checked when the pair is traced.
            if uncovered := newly_uncovered(before, after, effort):
                raise Malformed(Reason.REGIONS, uncovered[0])
    return old, new


def serial(program: Program, effort: Effort) -> Program:
    """With open sizes, the threads must keep apart at all of them."""
    if not has_threads(program):
        return program
    if isinstance(program, Loops):
        return _Host(program, effort).serial()
    return replace(program, nodes=tuple(_with_serial_callee(program, node, effort) for node in program.nodes))


def _with_serial_callee(graph: Graph, node: Node, effort: Effort) -> Node:
    if node.program is None or not has_threads(callee := node.program):
        return node
    with suppress(Unsupported, KeyError):
        sizes = bound_sizes(callee, [typing_of(graph).types[name].shape for name in node.inputs], {})
        if all(isinstance(each, int) for each in sizes.values()) and not dict(node.attrs).get("shape"):
            callee = specialise_loops(callee, sizes)
    return replace(node, program=_Host(callee, effort).serial())


class _Host:
    """The statements outside the kernels run in order."""

    def __init__(self, program: Loops, effort: Effort) -> None:
        check_loops(program)
        self._program, self._effort, self._buffers = program, effort, all_buffers(program)
        self._taken, self._unread = set(self._buffers), list(program.unread)
        self._on_host, self._in_kernels = set[str](), set[str]()

    def serial(self) -> Loops:
        sizes = (within(Var(name), Const(0), Const(2**31 - 1)) for name in loop_sizes(self._program))
        body = tuple(self._body(self._program.body, Place().given(*sizes)))
        if both := sorted(self._in_kernels & {*self._on_host, *(each.name for each in self._program.params)}):
            raise Unsupported(
                f"the {self._buffers[both[0]].scope} buffer {both[0]}, in a kernel and outside it,"
            )
        if scoped := sorted(name for name in self._on_host if memory_of(self._buffers[name]) == "shared"):
            raise Unsupported(f"the shared buffer {scoped[0]} outside any kernel")
        allocs = tuple(each for each in self._program.allocs if each.name not in self._in_kernels)
        return replace(self._program, allocs=allocs, body=body, unread=tuple(dict.fromkeys(self._unread)))

    def _body(self, body: Iterable[Stmt], place: Place) -> Iterator[Stmt]:
        for stmt in body:
            if isinstance(stmt, For) and is_bound(stmt):
                kernel = Kernel(stmt, self._buffers, place.bindings)
                self._unread += Races(kernel, place, self._effort).check()
                yield from self._in_step(kernel)
                self._in_kernels |= kernel.varying.keys()
                continue
            if not any(map(is_bound, statements(children(stmt)))):
                self._on_host |= buffers_read([stmt]) | buffers_written([stmt])
                yield stmt
                continue
            self._on_host |= {each.buffer for expr in expressions(stmt) for each in loads(expr)}
            match stmt:
                case For() if stmt.kind in ("serial", "unrolled"):
                    yield replace(stmt, body=tuple(self._body(stmt.body, place.inside(stmt))))
                case If(condition, then, otherwise):
                    ways = ((then, condition), (otherwise, negated(condition)))
                    yield If(condition, *(tuple(self._body(part, place.given(c))) for part, c in ways))
                case Block(init=()):
                    inner = tuple(self._body(stmt.body, place.entered(stmt)))
                    yield replace(stmt, body=inner, reads=None, writes=None)
                case _:
                    raise Unsupported("a kernel that is launched from a parallel loop or a reduction")

    def _in_step(self, kernel: Kernel) -> tuple[Stmt, ...]:
        """Each block gets its own shared and local memory. That of each thread lies along new axes in front."""
        own, copies = local_buffers(kernel.body), dict[str, Buffer]()
        for name, axes in kernel.varying.items():
            old, extents = self._buffers[name], (kernel.extents[axis] for axis in sorted(axes))
            sizes = (value_of(each) if isinstance(each, Const) else each for each in extents)
            is_again = name not in own and (name in self._in_kernels or old not in self._program.allocs)
            copies[name] = replace(
                old, name=fresh(name, self._taken) if is_again else name, shape=(*sizes, *old.shape)
            )
            self._taken.add(copies[name].name)
        stretches = {id(each.stmt) for each in kernel.stretches}

        def over(axes: Iterable[str], body: Iterable[Stmt]) -> tuple[Stmt, ...]:
            extents = ((axis, kernel.extents[axis]) for axis in sorted(axes, reverse=True))
            return nest([(Var(axis, n.dtype), n) for axis, n in extents], tuple(body))

        def sunk(body: Iterable[Stmt]) -> Iterator[Stmt]:
            for stmt in body:
                if id(stmt) in stretches:
                    yield from over(kernel.axes_of(stmt), [stmt])
                elif isinstance(stmt, If):
                    yield If(stmt.condition, tuple(sunk(stmt.then)), tuple(sunk(stmt.otherwise)))
                elif isinstance(stmt, For | Block):
                    yield replace(stmt, body=tuple(sunk(stmt.body)))

        body = _privately(tuple(sunk(kernel.body)), copies, kernel.varying)
        outer = tuple(each for name, each in copies.items() if name not in own)
        return over(BLOCKS & kernel.extents.keys(), [Block("kernel", (), body, allocs=outer)])


def _privately(
    body: tuple[Stmt, ...], copies: Mapping[str, Buffer], varying: Mapping[str, frozenset[str]]
) -> tuple[Stmt, ...]:
    def moved(access: Load | Store) -> Load | Store:
        if access.buffer not in copies:
            return access
        indices = (*map(Var, sorted(varying[access.buffer])), *access.indices)
        return replace(access, buffer=copies[access.buffer].name, indices=indices)

    def in_load(expr: Expr) -> Expr:
        return moved(expr) if isinstance(expr, Load) else expr  # type: ignore[return-value]

    def in_statement(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Block):
            return [
                replace(stmt, allocs=tuple(copies[each.name] for each in stmt.allocs if each.name in copies))
            ]
        return [moved(stmt) if isinstance(stmt, Store) else stmt]  # type: ignore[list-item]

    return map_statements(map_expressions(body, lambda expr: rewrite(expr, in_load)), in_statement)
