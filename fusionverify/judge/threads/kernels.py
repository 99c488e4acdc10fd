"""A nest of thread loops as the GPU runs it: one piece of code, for each thread of each block.

This follows TVM. All loops on one axis share its index, and the first to end gives its extent. A statement beside such a
loop runs in every thread. A block with an init whose reduction is bound to threads is a reduction across them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.ir.dtypes import limits
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import (
    BARRIER,
    INNERMOST,
    UNREDUCED,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Op,
    Stmt,
    Store,
    Var,
    is_bound,
)
from fusionverify.ir.walk import (
    buffers_read,
    buffers_written,
    children,
    expressions,
    loads,
    statements,
    substitute,
    variables,
    without_temporaries,
)
from fusionverify.judge.places import all_of, negated
from fusionverify.semantics.accesses import is_concurrent
from fusionverify.semantics.lanes import as_update

BLOCKS, THREADS, VIRTUAL = (
    frozenset(f"{kind}.{d}" for d in "xyz") for kind in ("blockIdx", "threadIdx", "vthread")
)
VIRTUAL |= {"vthread"}


def memory_of(buffer: Buffer) -> str:
    """`global`, `shared` or `local`."""
    kind = {"value": "global", "size": "global", "shared.dyn": "shared"}.get(buffer.scope, buffer.scope)
    if kind not in ("global", "shared", "local"):
        raise Unsupported(f"the memory {buffer.scope}")
    return kind


class Stretch(NamedTuple):
    """A statement in which no barrier can stand: a store, or a branch or a loop on which threads part ways.

    `around` are the statements that enclose it, with the condition of each branch as it must hold.
    """

    stmt: Stmt
    around: tuple[Stmt, ...]


class Kernel:
    """In `body` each axis is a variable of its name, and blocks only name and allocate.

    `across` has the axes of each reduction across threads, by the `id` of its statement. `varying` has, for each
    buffer of which threads have their own copies, the axes along which those differ.
    """

    def __init__(self, root: For, buffers: Mapping[str, Buffer], bindings: Mapping[str, Expr]) -> None:
        self.buffers, self.extents = buffers, dict[str, Expr]()
        self.across: dict[int, frozenset[str]] = {}
        self._reduced: dict[str, frozenset[str]] = {}
        self._inner = {each.var.name for each in statements([root]) if isinstance(each, For)}
        self.body = tuple(self._flat([root], bindings, frozenset()))
        own = sorted(THREADS & self.extents.keys())
        self.innermost = own[0] if len(own) == 1 else dict(root.annotations).get(INNERMOST)
        used = buffers_read(self.body) | buffers_written(self.body)
        self.varying = {
            name: frozenset[str]() for name in sorted(used) if memory_of(buffers[name]) != "global"
        }
        while True:
            self.stretches, known = list(self._stretches(self.body, ())), dict(self.varying)
            for stmt, _ in self.stretches:
                axes = self.axes_of(stmt) - self.across.get(id(stmt), frozenset())
                for name in buffers_written([stmt]) & self.varying.keys():
                    self.varying[name] |= axes if memory_of(buffers[name]) == "local" else axes & VIRTUAL
            if self.varying == known:
                break

    def _flat(self, body: Iterable[Stmt], env: Mapping[str, Expr], bound: frozenset[str]) -> Iterator[Stmt]:
        for stmt in body:
            match stmt:
                case Store(buffer, indices, value):
                    yield Store(buffer, tuple(substitute(i, env) for i in indices), substitute(value, env))
                case For() if is_bound(stmt):
                    yield from self._bound(stmt, env, bound)
                case For():
                    start, extent = (substitute(each, env) for each in (stmt.start, stmt.extent))
                    yield For(stmt.var, extent, tuple(self._flat(stmt.body, env, bound)), start, stmt.kind)
                case If(condition, then, otherwise):
                    branches = (tuple(self._flat(each, env, bound)) for each in (then, otherwise))
                    yield If(substitute(condition, env), *branches)
                case Block():
                    yield stmt if stmt == BARRIER else self._block(stmt, env, bound)

    def _bound(self, loop: For, env: Mapping[str, Expr], bound: frozenset[str]) -> list[Stmt]:
        axis, extent = loop.kind, substitute(loop.extent, env)
        if axis not in BLOCKS | THREADS | VIRTUAL or (axis == "vthread" and axis in bound):
            raise Unsupported(f"a loop that is bound to {axis}")
        if loop.start != Const(0, loop.start.dtype) or variables(loop.extent) & self._inner or loads(extent):
            raise Unsupported(f"a loop on {axis} that does not run from 0 to one extent")
        body = list(self._flat(loop.body, {**env, loop.var.name: Var(axis, loop.var.dtype)}, bound | {axis}))
        self.extents.setdefault(axis, extent)
        return body

    def _block(self, block: Block, env: Mapping[str, Expr], bound: frozenset[str]) -> Stmt:
        if any(memory_of(each) == "global" for each in block.allocs):
            raise Unsupported("global memory that a kernel allocates")
        inner = {**env, **{axis.var.name: substitute(axis.binding, env) for axis in block.axes}}
        steps = [axis for axis in block.axes if axis.kind == "reduce"]
        is_first = all_of(Op("eq", (inner[axis.var.name], axis.start), "bool") for axis in steps)
        init, body = (
            tuple(self._flat(each, inner, bound)) for each in (block.init, without_temporaries(block.body))
        )
        flat: Stmt = Block(block.name, (), (*[If(is_first, init)] * bool(init), *body), allocs=block.allocs)
        conditions = [substitute(block.where, env)] if block.where else []
        # One thread alone passes on the result of a reduction across threads.
        if block.axes and all(memory_of(self.buffers[name]) != "local" for name in buffers_written(body)):
            idle = {axis for name in buffers_read(body) for axis in self._reduced.get(name, ())} - bound
            conditions += (Op("eq", (Var(axis), Const(0)), "bool") for axis in sorted(idle))
        flat = If(all_of(conditions), (flat,)) if conditions else flat
        across = THREADS & {name for axis in steps for name in variables(inner[axis.var.name])}
        if init and across and UNREDUCED not in block.annotations:
            _check_reduction(block.name, init, body, across)
            self.across[id(flat)] = across
            self._reduced |= dict.fromkeys(buffers_written(body), across)
        return flat

    def _parting(self, exprs: Iterable[Expr]) -> frozenset[str]:
        """The axes within a block on which these depend."""
        names = (
            name
            for expr in exprs
            for name in variables(expr).union(*(self.varying.get(each.buffer, ()) for each in loads(expr)))
        )
        return (THREADS | VIRTUAL).intersection(names)

    def axes_of(self, stmt: Stmt) -> frozenset[str]:
        """Along any other axis, the threads of a block all do the same here."""
        axes = self._parting(expr for each in statements([stmt]) for expr in expressions(each))
        return axes.union(*(self.varying.get(name, ()) for name in buffers_written([stmt])))

    def _stretches(self, body: Iterable[Stmt], around: tuple[Stmt, ...]) -> Iterator[Stretch]:
        for stmt in body:
            is_whole = isinstance(stmt, Store) or (isinstance(stmt, For) and is_concurrent(stmt))
            if is_whole or stmt == BARRIER or id(stmt) in self.across or self._parting(expressions(stmt)):
                if any(id(each) in self.across for each in statements(children(stmt))):
                    raise Unsupported("a reduction across threads that only some of them reach")
                yield Stretch(stmt, around)
            elif isinstance(stmt, If):
                yield from self._stretches(stmt.then, (*around, stmt))
                opposite = replace(stmt, condition=negated(stmt.condition))
                yield from self._stretches(stmt.otherwise, (*around, opposite))
            else:
                yield from self._stretches(children(stmt), (*around, stmt))


def _check_reduction(name: str, init: Sequence[Stmt], body: Sequence[Stmt], across: frozenset[str]) -> None:
    """Each thread starts from the init, so that must change nothing."""
    stores = [each for each in (*init, *body) if isinstance(each, Store)]
    starts = {each.buffer: each.value for each in stores[: len(init)]}

    def is_plain(store: Store) -> bool:
        update, start, (low, high) = as_update(store), starts.get(store.buffer), limits(store.value.dtype)
        if not (update and isinstance(start, Const)) or any(variables(i) & across for i in store.indices):
            return False
        value = start.value
        return {"add": value == 0, "mul": value == 1, "max": value <= low, "min": value >= high}[update[0]]

    if len(stores) != len(init) + len(body) or not all(map(is_plain, stores[len(init) :])):
        raise Unsupported(f"the reduction across threads in block {name}, which is no plain sum or extremum,")
