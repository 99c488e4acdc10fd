"""The formulas of a loop program. Each loop's body runs once, for a general iteration.

A buffer is the list of the stores to it, each over the loops that have ended. A read solves those for its own index.
That takes all iterations of one store to come before any of the next, so each loop first shows that this changes nothing.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from fusionverify.ir.dtypes import INTEGERS, holds, stored
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, If, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.walk import (
    all_buffers,
    buffers_written,
    expressions,
    statements,
    subexpressions,
    without_temporaries,
)
from fusionverify.judge.rungs.indexed.indices import Conditions, Points, Position, lone_name, named, opposite
from fusionverify.judge.rungs.indexed.terms import ZERO, Formula, Formulas, added, expanded, factors_of
from fusionverify.semantics.accesses import is_concurrent
from fusionverify.semantics.lanes import as_update

Contents: TypeAlias = Callable[[Sequence[Position], Conditions], Formula]
Ways: TypeAlias = list[Conditions]
"""A condition, as ways in which it holds. No two of them overlap."""


class _Write(NamedTuple):
    """With an `op`, the value is folded into what is there. Without a value, this is a read."""

    at: tuple[Position, ...]
    conditions: Conditions
    value: Formula | None = None
    op: str = ""
    over: tuple[str, ...] = ()


class _Entered(NamedTuple):
    """Marks where a loop that is still running began. Its `reads` went on to what was there before."""

    reads: list[_Write]


_History: TypeAlias = list[_Write | _Entered | Contents]


def _out_of_order(at: Sequence[Position], given: Conditions) -> Formula:
    raise Unsupported("a buffer whose stores depend on the order of iterations")


def _both(a: Ways, b: Ways) -> Ways:
    return [x + y for x in a for y in b]


def _neither(ways: Ways) -> Ways:
    each_fails = ([(*way[:k], opposite(way[k])) for k in range(len(way))] for way in ways)
    return reduce(_both, each_fails, [()])


class LoopFormulas:
    """The first parameters start as the `given` contents. Raises `Unsupported` also where an access may be out of bounds."""

    def __init__(
        self, program: Loops, formulas: Formulas, sizes: Mapping[str, Position], given: Sequence[Contents]
    ) -> None:
        self._formulas, self._space, self._buffers = formulas, formulas.space, all_buffers(program)
        self._env = dict(sizes)
        self._size_types = {
            part.dtype
            for stmt in statements(program.body)
            for expr in expressions(stmt)
            for part in subexpressions(expr)
            if isinstance(part, Var) and not isinstance(sizes.get(part.name, 0), int)
        }
        self._histories: dict[str, _History] = {}
        self._allocate([*program.params, *program.allocs])
        self._histories |= {buffer.name: [each] for buffer, each in zip(program.params, given, strict=False)}
        self._body(program.body, ())

    def _allocate(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            garbage = partial(self._formulas.leaf, ("unwritten", object()))
            self._histories[buffer.name] = [lambda at, given, garbage=garbage: garbage(at)]  # type: ignore[misc]

    def shape(self, buffer: Buffer) -> list[Position]:
        return [size if isinstance(size, int) else self._index(size, ()) for size in buffer.shape]

    def result(self, buffer: Buffer) -> Formula:
        shape, history = self.shape(buffer), self._histories[buffer.name]
        return ZERO if 0 in shape else self._read(buffer, history, tuple(self._space.axes(shape)), ())

    def _index(self, expr: Expr, given: Conditions) -> Position:
        space = self._space
        if isinstance(expr, Var):
            return self._env[expr.name]
        if isinstance(expr, Const):
            return int(expr.value)
        if isinstance(expr, Load) or not is_static(expr) or "bool" in (expr.dtype, expr.args[-1].dtype):
            raise Unsupported("an index that depends on data")
        a, b = (self._index(each, given) for each in (expr.args[0], expr.args[-1]))
        match expr.op:
            case "cast":
                result = a
            case "add" | "sub" | "mul":
                result = a + b if expr.op == "add" else a - b if expr.op == "sub" else a * b
            case "floordiv" | "floormod" | "div" | "mod" if expr.op.startswith("floor") or space.holds(
                a, given
            ):
                result = space.quotient(a, b, given)
                result = result if expr.op.endswith("div") else a - result * b
            case "min" | "max" if space.holds(a - b, given) or space.holds(b - a, given):
                result = a if space.holds(a - b, given) == (expr.op == "max") else b
            case _:
                raise Unsupported(f"{expr.op} in an index")
        (low, high), types = INTEGERS[expr.dtype], self._size_types
        is_assumed = types and all(holds(expr.dtype, each) for each in (*types, "int32"))
        if not (is_assumed or (space.holds(result - low, given) and space.holds(high - result, given))):
            raise Unsupported(f"an index that may not fit {expr.dtype}")
        return result

    def _ways(self, condition: Expr, given: Conditions) -> Ways:
        match condition:
            case Const(value):
                return [()] * bool(value)
            case Op("and", (a, b)):
                return [x + y for x in self._ways(a, given) for y in self._ways(b, given + x)]
            case Op("or", (a, b)):
                return (first := self._ways(a, given)) + _both(_neither(first), self._ways(b, given))
            case Op("not", (a,)):
                return _neither(self._ways(a, given))
            case Op("eq" | "ne" | "lt" | "le" | "gt" | "ge", (a, b)):
                gap = self._index(a, given) - self._index(b, given)
                ways: dict[str, Ways] = {"eq": [(gap, -gap)], "ne": [(gap - 1,), (-gap - 1,)]}
                ways |= {"lt": [(-gap - 1,)], "le": [(-gap,)], "gt": [(gap - 1,)], "ge": [(gap,)]}
                return [
                    tuple(c for c in way if not self._space.holds(c, given)) for way in ways[condition.op]
                ]
        raise Unsupported("a condition on data")

    def _possible(self, ways: Ways, given: Conditions) -> Ways:
        return [
            way
            for way in ways
            if not any(self._space.holds(opposite(each), given + way[:k]) for k, each in enumerate(way))
        ]

    def _branch(self, ways: Ways, run: Callable[[Conditions], None], given: Conditions) -> None:
        for way in self._possible(ways, given):
            run(given + way)

    def _body(self, body: Iterable[Stmt], given: Conditions) -> None:
        for stmt in body:
            match stmt:
                case Store():
                    self._store(stmt, given)
                case For():
                    self._loop(stmt, given)
                case If(condition, then, otherwise):
                    self._branch(ways := self._ways(condition, given), partial(self._body, then), given)
                    self._branch(_neither(ways) if otherwise else [], partial(self._body, otherwise), given)
                case Block():
                    self._branch(self._ways(stmt.where or Const(1), given), partial(self._block, stmt), given)

    def _block(self, block: Block, given: Conditions) -> None:
        self._env |= {axis.var.name: self._index(axis.binding, given) for axis in block.axes}
        first = []
        for axis in block.axes:
            at = self._env[axis.var.name] - self._index(axis.start, given)
            self._require_within([at], [self._index(axis.extent, given)], given)
            first += [-at] * (axis.kind == "reduce")
        self._allocate(block.allocs)
        self._branch([tuple(first)] * bool(block.init), partial(self._body, block.init), given)
        self._body(without_temporaries(block.body), given)
        for buffer in block.allocs:
            del self._histories[buffer.name]

    def _require_within(self, at: Sequence[Position], shape: Sequence[Position], given: Conditions) -> None:
        limits = (each for index, size in zip(at, shape, strict=True) for each in (index, size - 1 - index))
        if not all(self._space.holds(each, given) for each in limits):
            raise Unsupported("an access that may be out of bounds")

    def _locate(self, access: Load | Store, given: Conditions) -> tuple[Position, ...]:
        at = tuple(self._index(each, given) for each in access.indices)
        self._require_within(at, self.shape(self._buffers[access.buffer]), given)
        return at

    def _store(self, store: Store, given: Conditions) -> None:
        op, parts = as_update(store) or ("", [store.value])
        value = reduce(lambda a, b: Op(op, (a, b), store.value.dtype), parts)
        write = _Write(self._locate(store, given), given, self._value(value, given), op)
        self._histories[store.buffer].append(write)

    def _value(self, expr: Expr, given: Conditions) -> Formula:
        formulas = self._formulas
        match expr:
            case Const(value, dtype):
                return formulas.constant(stored(value, dtype))
            case Load(name):
                return self._read(
                    self._buffers[name], self._histories[name], self._locate(expr, given), given
                )
            case Op("if" | "select", (condition, *branches)) if is_static(condition):
                ways = self._ways(condition, given)
                for each in branches if expr.op == "select" else ():
                    self._value(each, given)
                return added(
                    *(
                        expanded(formulas.where(way, given), self._value(branch, given + way))
                        for branch, own in zip(branches, (ways, _neither(ways)), strict=True)
                        for way in self._possible(own, given)
                    )
                )
            case Op(op, args, dtype) if not is_static(expr):
                return formulas.apply(op, dtype, [self._value(each, given) for each in args], args[-1].dtype)
        if expr.dtype == "bool":
            return added(*(formulas.where(way, given) for way in self._ways(expr, given)))
        return formulas.index(self._index(expr, given), expr.dtype)

    def _read(
        self, buffer: Buffer, history: _History, at: tuple[Position, ...], given: Conditions
    ) -> Formula:
        formulas, (*earlier, last) = self._formulas, history
        if isinstance(last, _Entered):
            last.reads.append(_Write(at, given))
            return self._read(buffer, earlier, at, given)
        if not isinstance(last, _Write):
            return last(at, given)
        assert last.value is not None
        indices = (index for each in factors_of(last.value) for index in each.indices)
        points = Points(self._space, last.over, last.conditions, (*last.at, *indices), given)
        points.solve(at)
        if not self._possible([tuple(points.conditions)], given):
            return self._read(buffer, earlier, at, given)
        if last.op:
            value = formulas.put(last.value, points.changes, given)
            folded = formulas.fold(last.op, points.over, tuple(points.conditions), value, given)
            old = self._read(buffer, earlier, at, given)
            return formulas.apply(last.op, buffer.dtype, [old, folded], buffer.dtype)
        self._take_one(points)
        hit = tuple(each for each in dict.fromkeys(points.conditions) if not self._space.holds(each, given))
        misses = self._possible(_neither([hit]), given)
        parts = [
            expanded(formulas.where(way, given), self._read(buffer, earlier, at, given + way))
            for way in misses
        ]
        value = formulas.put(last.value, points.changes, given + hit)
        return added(expanded(formulas.where(hit, given), value), *parts)

    def _take_one(self, points: Points) -> None:
        """Of the iterations that store to one cell, the first must do, since it is the only one or they are all alike."""
        space = self._space
        for name in list(points.over):
            known = tuple(points.conditions)
            is_alike = not any(name in space.names(each) for each in points.indices) and all(
                space.holds(space.put(each, {name: 0}), known) for each in known
            )
            if not (is_alike or space.holds(-named(name), known)):
                raise Unsupported("a cell that several iterations overwrite")
            points.fix(name, 0)

    def _loop(self, loop: For, given: Conditions) -> None:
        space, extent = self._space, self._index(loop.extent, given)
        if space.holds(-extent, given):
            return
        outer = set(space.extents)
        self._env[loop.var.name] = self._index(loop.start, given) + (step := space.variable(extent))
        if (name := lone_name(step)) is None:
            self._body(loop.body, given)
            return
        marks = {x: _Entered([]) for x in sorted(buffers_written(loop.body) & self._histories.keys())}
        starts = {buffer: len(self._histories[buffer]) for buffer in marks}
        for buffer, mark in marks.items():
            self._histories[buffer].append(mark)
        self._body(loop.body, given)
        inner = [each for each in space.extents if each not in outer and not each.startswith("i")]
        overtakes = partial(self._may_overtake, name, inner)
        for buffer, mark in marks.items():
            made, history = (
                self._histories[buffer][starts[buffer] + 1 :],
                self._histories[buffer][: starts[buffer]],
            )
            writes = [each for each in made if isinstance(each, _Write)]
            is_known = len(writes) == len(made)
            carried = list(itertools.product(writes, mark.reads))
            if is_concurrent(loop):
                carried += [*itertools.product(mark.reads, writes), *itertools.product(writes, writes)]
            if (not is_known and (mark.reads or is_concurrent(loop))) or any(
                itertools.starmap(overtakes, carried)
            ):
                raise Unsupported(f"a loop whose iterations share {buffer}")
            swapped = ((b, a) for a, b in itertools.combinations(writes, 2) if not a.op or a.op != b.op)
            if is_known and not any(itertools.starmap(overtakes, swapped)):
                self._histories[buffer] = [
                    *history,
                    *(each._replace(over=(name, *each.over)) for each in writes),
                ]
            else:
                self._histories[buffer] = [*history, _out_of_order]

    def _may_overtake(self, name: str, inner: Sequence[str], early: _Write, late: _Write) -> bool:
        """Whether they can be at one cell, with `early` in an earlier iteration of the loop whose variable this is."""
        space = self._space
        used = {name}.union(*map(space.names, (*late.at, *late.conditions)))
        used = used.union(*(space.names(space.extents[each]) for each in inner if each in used))
        other: dict[str, Position] = {}
        for each in (each for each in inner if each in used):
            other[each] = space.variable(space.put(space.extents[each], other, None), f"i {each}")
        gaps = [a - space.put(b, other, None) for a, b in zip(early.at, late.at, strict=True)]
        conditions = [*early.conditions, *(space.put(each, other, None) for each in late.conditions)]
        return (
            space.example([*conditions, *gaps, *(-gap for gap in gaps), other[name] - named(name) - 1])
            is not False
        )
