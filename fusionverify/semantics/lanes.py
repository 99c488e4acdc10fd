"""The evaluator of large loop programs. It runs each statement for all iterations at once, as tensor operations.

That reorders the program, so a dry run first checks it by timestamps: every access carries the time that it has in the
program's own order, and none may overtake one that it depends on. A loop that fails this gets private copies of
its scratch buffer, and failing that runs step by step.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fusionverify.ir.dtypes import INTEGERS, Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.indices import Ranges, interval, loop_range, value_of
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, If, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.printing import show_element
from fusionverify.ir.scalars import DIVISIONS, compute
from fusionverify.ir.tensors import Tensor, Tensors, broadcast
from fusionverify.ir.walk import (
    all_buffers,
    buffers_written,
    children,
    expressions,
    loads,
    local_buffers,
    may_trap,
    statements,
    subexpressions,
    variables,
)
from fusionverify.semantics.accesses import is_concurrent
from fusionverify.semantics.frames import Frame, Memory, Overtaken, folded

T = TypeVar("T")
_WIDEST = 2**23
_MOST_STEPS, _MOST_LOGGED = 30_000, 2**25


class Race(Unsupported):
    pass


class _LanePlan(NamedTuple):
    """Loops are known by their `id`, since two may be equal."""

    serial: frozenset[int] = frozenset()
    private: frozenset[tuple[int, str]] = frozenset()


class _Running(NamedTuple):
    """A loop that has been entered. `log` holds (buffer, cells, iterations, is a write) if it is concurrent."""

    loop: For
    start: int
    stride: int
    extent: int
    log: list[tuple[str, Array, Array, bool]] | None


class _Replan(Exception):
    pass


def run_lanes(program: Loops, t: Tensors, given: Sequence[Tensor], wanted: Iterable[int]) -> list[Tensor]:
    """The parameters at the `wanted` positions, after a run in which the first ones are `given`.

    Whatever is out of order raises `Unsupported`, since other checks say better what is wrong with it.
    """
    if isinstance(planned := _planned(program, len(given)), Unsupported):
        raise planned
    return _LaneRun(*planned, t, False).results(given, wanted)


def is_stepwise(program: Loops) -> bool:
    planned = _planned(program, len(program.params))
    return isinstance(planned, Unsupported) or bool(planned[1].serial)


def race_in(program: Loops) -> str | None:
    planned = (
        _planned(program, len(program.params))
        if any(isinstance(s, For) and is_concurrent(s) for s in statements(program.body))
        else None
    )
    return str(planned) if isinstance(planned, Race) else None


@lru_cache(64)
def _planned(program: Loops, count: int) -> tuple[Loops, _LanePlan] | Unsupported:
    plan, given = (
        _LanePlan(),
        [Tensor(tuple(map(value_of, b.shape)), b.dtype) for b in program.params[:count]],
    )
    while True:
        try:
            _LaneRun(program, plan, Tensors(), True).results(given, ())
            return program, plan
        except _Replan as request:
            plan = request.args[0]
        except Unsupported as gap:
            return gap.with_traceback(None)


def _accesses(body: Iterable[Stmt]) -> Counter[str]:
    every = list(statements(body))
    read = (load.buffer for stmt in every for expr in expressions(stmt) for load in loads(expr))
    return Counter([*read, *(stmt.buffer for stmt in every if isinstance(stmt, Store))])


def _operands(expr: Expr, op: str) -> Iterator[Expr]:
    if isinstance(expr, Op) and expr.op == op:
        yield from (operand for arg in expr.args for operand in _operands(arg, op))
    else:
        yield expr


def as_update(store: Store) -> tuple[str, list[Expr]] | None:
    """For `X[i] = X[i] + a + b` and its like: the operator, and the other operands."""
    if not isinstance(store.value, Op) or store.value.op not in ("add", "mul", "min", "max"):
        return None
    own, parts = (
        Load(store.buffer, store.indices, store.value.dtype),
        list(_operands(store.value, store.value.op)),
    )
    is_read_once = sum(load.buffer == store.buffer for load in loads(store.value)) == 1
    return (
        (store.value.op, [part for part in parts if part != own]) if is_read_once and own in parts else None
    )


def _groups(cells: Array) -> Array | None:
    """For each cell, the flat positions at which it stands. None unless all stand equally often."""
    order = np.argsort(cells, axis=None, kind="stable")
    counts = np.unique(cells.ravel()[order], return_counts=True)[1]
    return order.reshape(len(counts), -1) if counts.min() == counts.max() else None


class _LaneRun:
    def __init__(self, program: Loops, plan: _LanePlan, t: Tensors, is_dry: bool) -> None:
        self._program, self._plan, self._t, self._is_dry = program, plan, t, is_dry
        self._buffers, self._written = all_buffers(program), buffers_written(program.body)
        self._memory: dict[str, Memory] = {}
        self._loops: list[_Running] = []
        self._spans: dict[int, int] = {}
        self._logged = 0
        self._is_static = lru_cache(None)(lambda expr: not loads(expr))
        self._update, self._latest = (
            lru_cache(None)(as_update),
            dict[Hashable, tuple[Sequence[object], Any]](),
        )
        self._variables = lru_cache(None)(
            lambda name, indices: [f"copy of {name}", *set().union(*map(variables, indices))]
        )
        if self._measure(program.body, {}) > 2**60:
            raise Unsupported("a loop program of so many steps")

    def _measure(self, body: Iterable[Stmt], ranges: Ranges) -> int:
        """The time that these statements take. A store takes two ticks: it reads, and then it writes."""
        total = 0
        for stmt in body:
            if isinstance(stmt, For):
                inner = {**ranges, stmt.var.name: loop_range(stmt.start, stmt.extent, ranges)}
                span = max(interval(stmt.extent, ranges)[1], 1) * max(self._measure(stmt.body, inner), 1)
            else:
                axes = {axis.var.name: interval(axis.binding, ranges) for axis in getattr(stmt, "axes", ())}
                span = 2 if isinstance(stmt, Store) else self._measure(children(stmt), {**ranges, **axes})
            self._spans[id(stmt)] = max(span, self._spans.get(id(stmt), 0))
            total += self._spans[id(stmt)]
        return total

    def results(self, given: Sequence[Tensor], wanted: Iterable[int]) -> list[Tensor]:
        params, t = self._program.params, self._t
        for buffer in (*params, *self._program.allocs):
            self._allocate(buffer, Frame())
        for buffer, value in zip(params, given, strict=False):
            self._memory[buffer.name].fill(t.reshape(value, (value.size,)))
        self._body(self._program.body, Frame())
        whole = [self._memory[params[at].name] for at in wanted]
        return [memory.read(t, np.arange(memory.size).reshape(memory.shape)) for memory in whole]

    def _allocate(self, buffer: Buffer, frame: Frame) -> Frame:
        """Each lane of the frame gets a copy of its own."""
        shape = tuple(map(value_of, buffer.shape))
        if frame.size * math.prod(shape) > 4 * _WIDEST:
            raise self._too_wide()
        self._memory[buffer.name] = Memory(
            buffer, shape, frame.size, self._is_dry and buffer.name in self._written
        )
        return frame.binding({f"copy of {buffer.name}": self._remembered(frame.shape, [None], frame.lanes)})

    def _too_wide(self) -> Exception:
        wide = [
            each.loop for each in self._loops if id(each.loop) not in self._plan.serial and each.extent > 1
        ]
        return (
            self._serially(wide[0]) if wide and self._is_dry else Unsupported("a buffer of so many elements")
        )

    def _serially(self, loop: For) -> _Replan:
        private = frozenset(each for each in self._plan.private if each[0] != id(loop))
        return _Replan(_LanePlan(self._plan.serial | {id(loop)}, private))

    def _conflict(self, name: str, times: Sequence[int]) -> Exception:
        """The outermost loop in which the two times differ carries the dependence."""
        wide = [each for each in self._loops if id(each.loop) not in self._plan.serial]
        rest, guilty = list(times), None
        for each in self._loops:
            (a, early), (b, late) = (divmod(time - each.start, each.stride) for time in rest)
            rest = [early + each.start, late + each.start]
            if a != b:
                guilty = None if id(each.loop) in self._plan.serial else each
                break
        if not wide or not self._is_dry:
            return Unsupported(f"the order of the accesses to {name}")
        loop = (guilty or wide[0]).loop
        is_scratch = (
            self._buffers[name] not in self._program.params
            and _accesses(loop.body)[name] == _accesses(self._program.body)[name]
        )
        if is_scratch and (id(loop), name) not in self._plan.private:
            return _Replan(self._plan._replace(private=self._plan.private | {(id(loop), name)}))
        return self._serially(loop)

    def _body(self, body: Iterable[Stmt], frame: Frame | None) -> None:
        for stmt in body if frame else ():
            assert frame is not None
            match stmt:
                case Store():
                    self._store(stmt, frame)
                case For():
                    self._loop(stmt, frame)
                case If(condition, then, otherwise):
                    self._body(then, self._where(condition, frame))
                    later = frame.later(sum(self._spans[id(each)] for each in then))
                    self._body(
                        otherwise, self._where(Op("not", (condition,), "bool"), later) if otherwise else None
                    )
                case Block():
                    self._block(stmt, self._where(stmt.where, frame) if stmt.where else frame)
            frame = frame.later(self._spans[id(stmt)])

    def _where(self, condition: Expr, frame: Frame | None) -> Frame | None:
        for part in _operands(condition, "and"):
            frame = frame and frame.where(self._index(part, frame))
        return frame

    def _block(self, block: Block, frame: Frame | None) -> None:
        if frame is None:
            return
        frame = frame.binding({axis.var.name: self._index(axis.binding, frame) for axis in block.axes})
        for axis in block.axes if self._is_dry else ():
            at = frame.env[axis.var.name] - self._index(axis.start, frame)
            if ((at < 0) | (at >= self._index(axis.extent, frame))).any():
                raise Unsupported(f"an axis of block {block.name} that leaves its declared range")
        for buffer in block.allocs:
            frame = self._allocate(buffer, frame)
        starting: Frame | None = frame
        for axis in (axis for axis in block.axes if axis.kind == "reduce" and block.init):
            starting = starting and starting.where(
                starting.env[axis.var.name] == self._index(axis.start, starting)
            )
        self._body(block.init, starting)
        self._body(block.body, frame.later(sum(self._spans[id(each)] for each in block.init)))

    def _loop(self, loop: For, frame: Frame) -> None:
        first, extent = (self._index(each, frame).astype(np.int64) for each in (loop.start, loop.extent))
        count, stride = max(int(extent.max()), 0), max(sum(self._spans[id(each)] for each in loop.body), 1)
        is_serial = id(loop) in self._plan.serial
        if (
            is_serial
            and count * math.prod(e.extent for e in self._loops if id(e.loop) in self._plan.serial)
            > _MOST_STEPS
        ):
            raise Unsupported("a loop program of so many dependent steps")
        log: list[tuple[str, Array, Array, bool]] | None = (
            [] if self._is_dry and is_concurrent(loop) else None
        )
        frame = frame.binding({f"around {id(loop)}": frame.lanes()}) if log is not None else frame
        self._loops.append(_Running(loop, frame.offset, stride, count, log))
        if count > _WIDEST and not is_serial:
            raise self._too_wide()
        shape = (count, *[1] * len(frame.shape))
        steps, values = self._remembered(
            (id(loop), shape),
            [loop if isinstance(loop.start, Const) else first],
            lambda: (each := np.arange(count).reshape(shape), first + each),
        )
        for step in map(np.asarray, range(count)) if is_serial else [steps] * bool(count):
            inner = frame.entered(step, stride).binding(
                {loop.var.name: first + step if is_serial else values}
            )
            if (kept := inner.where(step < extent)) is not None:
                for name in (name for at, name in self._plan.private if at == id(loop)):
                    kept = self._allocate(self._buffers[name], kept)
                self._body(loop.body, kept)
        self._loops.pop()
        if log:
            self._check_races(loop, log)

    def _check_races(self, loop: For, log: Sequence[tuple[str, Array, Array, bool]]) -> None:
        for name in {name for name, _, _, is_write in log if is_write}.difference(local_buffers(loop.body)):
            cells, steps, writes = (
                np.concatenate([np.broadcast_to(e[k], e[1].shape) for e in log if e[0] == name])
                for k in (1, 2, 3)
            )
            order = np.argsort(cells, kind="stable")
            starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
            low, high = (fold.reduceat(steps[order], starts) for fold in (np.minimum, np.maximum))
            if (shared := (low != high) & np.logical_or.reduceat(writes[order], starts)).any():
                memory = self._memory[name]
                index = np.unravel_index(cells[order][starts][shared][0] % memory.size, memory.shape)
                raise Race(
                    f"a {loop.kind} loop whose iterations share {show_element(name, tuple(map(int, index)))}"
                )

    def _index(self, expr: Expr, frame: Frame) -> Array:
        match expr:
            case Var(name):
                return frame.env[name]
            case Const(value, dtype):
                return np.asarray(value, dtype)
            case Op(op, args, dtype):
                operands = [self._index(arg, frame).astype(arg.dtype, copy=False) for arg in args]
                if math.prod(np.broadcast_shapes(*(each.shape for each in operands))) > _WIDEST:
                    raise self._too_wide()
                if op in DIVISIONS and dtype in INTEGERS and not (operands[1] > 0).all():
                    raise Unsupported("an index that is divided by what may not be positive")
                return compute("select" if op == "if" else op, dtype, operands)
        raise Unsupported("an extent, a condition or an index that depends on data")

    def _remembered(self, key: Hashable, sources: Sequence[object], make: Callable[[], T]) -> T:
        """Under a loop that runs step by step, most accesses go to the same cells each time."""
        old, value = self._latest.get(key, ((), None))
        if not old or any(a is not b for a, b in zip(old, sources, strict=True)):
            self._latest[key] = sources, (value := make())
        return value  # type: ignore[no-any-return]

    def _cells(self, access: Load | Store, frame: Frame, active: Array | None = None) -> Array:
        key = (access.buffer, access.indices, len(frame.shape))
        sources = [active, *map(frame.env.get, self._variables(access.buffer, access.indices))]
        return self._remembered(key, sources, lambda: self._located(access, frame, active))

    def _located(self, access: Load | Store, frame: Frame, active: Array | None) -> Array:
        """Where an access goes in the buffer's memory. A lane that is not `active` goes where some other does."""
        memory, indices = self._memory[access.buffer], [self._index(each, frame) for each in access.indices]
        copy = frame.env.get(f"copy of {access.buffer}", np.zeros((), np.int64))
        if math.prod(np.broadcast_shapes(copy.shape, *(each.shape for each in indices))) > _WIDEST:
            raise self._too_wide()
        cells = np.zeros((), np.int64)
        for index, size in zip(indices, memory.shape, strict=True):
            outside = (index < 0) | (index >= size)
            if (outside if active is None else outside & active).any():
                raise Unsupported(f"an access outside {access.buffer}")
            cells = cells * size + index
        cells = np.asarray(cells + copy * memory.size)
        if active is not None:
            cells, active = np.broadcast_arrays(cells, active)
            cells = np.where(active, cells, cells[active][0])
        return frame.aligned(cells)

    def _touch(self, name: str, cells: Array, frame: Frame, is_write: bool) -> None:
        if not (self._is_dry and name in self._written):
            return
        memory = self._memory[name]
        try:
            first, last = frame.times(cells.shape)
            memory.order(cells, first + is_write, last + is_write, is_write)
        except Overtaken as conflict:
            raise self._conflict(name, conflict.args) from None
        for each in self._loops:
            if each.log is not None:
                keys = cells % memory.size + frame.env[f"around {id(each.loop)}"] * memory.size
                for step in frame.extremes(frame.env[each.loop.var.name], keys.shape):
                    self._logged += keys.size
                    if self._logged > _MOST_LOGGED:
                        raise Race("a parallel loop of so many accesses")
                    each.log.append((name, keys.ravel(), np.broadcast_to(step, keys.shape).ravel(), is_write))

    def _read(self, name: str, cells: Array) -> Tensor:
        try:
            return self._memory[name].read(self._t, cells)
        except Unsupported:
            private = [each.loop for each in self._loops if (id(each.loop), name) in self._plan.private]
            wide = private[::-1] or [
                each.loop for each in self._loops if id(each.loop) not in self._plan.serial
            ]
            if wide and self._is_dry:
                raise self._serially(wide[0]) from None
            raise

    def _value(
        self, expr: Expr, frame: Frame, known: dict[Expr, Tensor], active: Array | None = None
    ) -> Tensor:
        if expr not in known:
            known[expr] = self._computed(expr, frame, known, active)
        return known[expr]

    def _computed(self, expr: Expr, frame: Frame, known: dict[Expr, Tensor], active: Array | None) -> Tensor:
        t = self._t
        if isinstance(expr, Const):
            return t.const(expr.value, expr.dtype)
        if expr.dtype in INTEGERS and self._is_static(expr):
            return t.literal(self._index(expr, frame).astype(expr.dtype), expr.dtype)
        if isinstance(expr, Load):
            self._touch(expr.buffer, cells := self._cells(expr, frame, active), frame, False)
            return self._read(expr.buffer, cells)
        assert isinstance(expr, Op)
        if expr.op == "if" and self._is_static(expr.args[0]):
            holds = self._index(expr.args[0], frame)
            masks = [each if active is None else each & active for each in (holds, ~holds)]
            taken = [
                self._value(arg, frame, {}, None if mask.all() else mask)
                for arg, mask in zip(expr.args[1:], masks, strict=True)
                if mask.any()
            ]
            return t.merge(holds, taken[0], taken[-1]) if taken[1:] else taken[0]
        if expr.op == "if" and any(isinstance(part, Op) and may_trap(part) for part in subexpressions(expr)):
            raise Unsupported("a division that only a condition on data guards")
        operands = [self._value(arg, frame, known, active) for arg in expr.args]
        if self._is_dry and math.prod(broadcast(*(each.shape for each in operands))) > _WIDEST:
            raise self._too_wide()
        return t.map("select" if expr.op == "if" else expr.op, *operands, dtype=expr.dtype)

    def _store(self, store: Store, frame: Frame) -> None:
        t, cells, known = self._t, self._cells(store, frame), dict[Expr, Tensor]()
        repeated = [axis for axis, size in enumerate(frame.shape) if size > cells.shape[axis]]
        groups = self._remembered((id(store), "groups"), [cells], lambda: _groups(cells))
        if not repeated and groups is not None and groups.shape[1] == 1:
            value = t.expand(self._value(store.value, frame, known), cells.shape)
            self._touch(store.buffer, cells, frame, True)
        elif groups is not None and (update := self._update(store)):
            op, parts = update
            terms = (
                [self._value(f, frame, known) for f in (_operands(part, "mul") if op == "add" else [part])]
                for part in parts
            )
            try:
                sums = [
                    t.expand(folded(t, op, factors, frame.shape, repeated, _WIDEST), cells.shape)
                    for factors in terms
                ]
            except MemoryError:
                raise self._too_wide() from None
            value = reduce(partial(t.map, op), sums)
            self._touch(store.buffer, cells, frame, True)
            if groups.shape[1] > 1:
                value, cells = (
                    t.reduce(op, t.choose(t.reshape(value, (cells.size,)), 0, groups), [1]),
                    cells.ravel()[groups[:, :1]],
                )
            value = t.map(op, self._read(store.buffer, cells), value)
        else:
            busiest = cells == np.bincount(cells.ravel()).argmax()
            first, last = (np.broadcast_to(time, cells.shape)[busiest] for time in frame.times(cells.shape))
            raise self._conflict(store.buffer, (int(first.min()), int(last.max())))
        self._memory[store.buffer].write(t, cells, value)
