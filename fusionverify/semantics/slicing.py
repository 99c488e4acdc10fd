"""The part of a large loop program that computes one element, found by walking the program backwards.

`live` always holds the cells whose values the kept stores still need. A store is dropped only if it writes none of
them, and a range of iterations only if no index in it can reach one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.indices import Index, Interval, Ranges, interval, is_static, loop_range, value_of
from fusionverify.ir.loops import Block, Const, Expr, For, If, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.walk import all_buffers, buffers_written, children, loads


def sliced(program: Loops, buffer: str, index: Index, budget: int) -> Loops:
    """A straight-line program that gives this element the same value. Raises `Unsupported` past the budget."""
    slicer = _Slicer(buffers_written(program.body), budget)
    if buffer in slicer.live:
        slicer.live[buffer].add(index)
    slicer.body(program.body, {})
    allocs = tuple(all_buffers(program).values())[len(program.params) :]
    return Loops(program.params, allocs, tuple(reversed(slicer.kept)))


def _fixed(expr: Expr, env: Mapping[str, int]) -> Expr:
    match expr:
        case Var(name, dtype):
            return Const(env[name], dtype)
        case Load(buffer, indices, dtype):
            return Load(buffer, tuple(Const(value_of(index, env)) for index in indices), dtype)
        case Op("if" | "select", (condition, then, otherwise)) if is_static(condition):
            return _fixed(then if value_of(condition, env) else otherwise, env)
        case Op(op, args, dtype):
            return Op(op, tuple(_fixed(arg, env) for arg in args), dtype)
    return expr


def _written_boxes(body: Iterable[Stmt], ranges: Ranges) -> Iterator[tuple[str, list[Interval]]]:
    for stmt in body:
        inner = ranges
        if isinstance(stmt, Store):
            yield stmt.buffer, [interval(index, ranges) for index in stmt.indices]
        elif isinstance(stmt, For):
            inner = {**ranges, stmt.var.name: loop_range(stmt.start, stmt.extent, ranges)}
        elif isinstance(stmt, Block):
            inner = {**ranges, **{axis.var.name: interval(axis.binding, ranges) for axis in stmt.axes}}
        yield from _written_boxes(children(stmt), inner)


class _Slicer:
    def __init__(self, written: Iterable[str], budget: int) -> None:
        self.live: dict[str, set[Index]] = {name: set() for name in written}
        self.kept: list[Store] = []
        self._budget = budget

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise Unsupported("an element that depends on so many steps")

    def body(self, body: Sequence[Stmt], env: Mapping[str, int]) -> None:
        for stmt in reversed(body):
            match stmt:
                case Store():
                    self._store(stmt, env)
                case For():
                    first = value_of(stmt.start, env)
                    self._iterations(stmt, first, first + value_of(stmt.extent, env) - 1, env)
                case If(condition, then, otherwise):
                    self.body(then if value_of(condition, env) else otherwise, env)
                case Block() if stmt.where is None or value_of(stmt.where, env):
                    inner = {**env, **{axis.var.name: value_of(axis.binding, env) for axis in stmt.axes}}
                    starting = all(
                        inner[a.var.name] == value_of(a.start, env) for a in stmt.axes if a.kind == "reduce"
                    )
                    self.body(stmt.init * starting + stmt.body, inner)

    def _store(self, store: Store, env: Mapping[str, int]) -> None:
        index = tuple(value_of(each, env) for each in store.indices)
        if index in self.live[store.buffer]:
            self.live[store.buffer].remove(index)
            self.kept.append(Store(store.buffer, tuple(map(Const, index)), _fixed(store.value, env)))
            for load in loads(self.kept[-1].value):
                if load.buffer in self.live:
                    self.live[load.buffer].add(tuple(map(value_of, load.indices)))

    def _iterations(self, loop: For, low: int, high: int, env: Mapping[str, int]) -> None:
        """Halve the range, and skip each part that can write nothing that is still needed."""
        if low > high:
            return
        self._spend(1 + sum(map(len, self.live.values())) // 50)
        if low == high:
            self.body(loop.body, {**env, loop.var.name: low})
            return
        ranges = {**{name: (value, value) for name, value in env.items()}, loop.var.name: (low, high)}
        if any(
            all(a <= at <= b for at, (a, b) in zip(index, box, strict=True))
            for buffer, box in _written_boxes(loop.body, ranges)
            for index in self.live[buffer]
        ):
            middle = (low + high) // 2
            self._iterations(loop, middle + 1, high, env)
            self._iterations(loop, low, middle, env)
