"""Whether the threads of a kernel get in each other's way. Z3 is asked for two of them that meet at one address.

Blocks are not ordered at all, and the threads of a block only by barriers. TVM puts one between a write to shared memory
and a read of it in another statement, unless both have one index that tells the threads of its innermost axis apart.
It puts none elsewhere.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.indices import is_static, value_of
from fusionverify.ir.loops import BARRIER, Block, Const, Expr, For, If, Load, Op, Store, Var
from fusionverify.ir.printing import show_element
from fusionverify.ir.reasons import Reason
from fusionverify.ir.walk import buffers_written, expressions, loads, rewrite, statements, variables
from fusionverify.judge import solver
from fusionverify.judge.effort import Effort
from fusionverify.judge.places import Place, accesses_in, all_of, any_of, negated, within
from fusionverify.judge.threads.kernels import BLOCKS, THREADS, Kernel, Stretch, memory_of
from fusionverify.semantics.accesses import verb_of

_OTHER = "'"


class _Access(NamedTuple):
    """`at` counts the stretches, and `loops` are those around this one, by their `id`."""

    access: Load | Store
    place: Place
    at: int
    loops: dict[int, str]


def _equal(a: Expr, b: Expr) -> Expr:
    return Op("eq", (a, b), "bool")


def _ingredients(value: Expr) -> Iterator[Expr]:
    """The integers that say which value this is."""
    if is_static(value):
        yield value
    elif isinstance(value, Load | Op):
        for part in value.indices if isinstance(value, Load) else value.args:
            yield from _ingredients(part)


class Races:
    """`host` is the place of the launch."""

    def __init__(self, kernel: Kernel, host: Place, effort: Effort) -> None:
        self._kernel, self._effort, self._written = kernel, effort, buffers_written(kernel.body)
        self._own = {each.var.name for each in statements(kernel.body) if isinstance(each, For)}
        self._own |= kernel.extents.keys()
        self._launch = host.given(*(within(Var(axis), Const(0), n) for axis, n in kernel.extents.items()))
        self._uses: dict[str, list[_Access]] = defaultdict(list)
        for use in (use for each in enumerate(kernel.stretches) for use in self._uses_in(*each)):
            self._uses[use.access.buffer].append(use)
        shared = (uses for name, uses in self._uses.items() if self._memory(name) == "shared")
        pairs = (pair for uses in shared for pair in itertools.permutations(uses, 2))
        self._fenced = [(a, b, bool(x)) for a, b in pairs if (x := self._gets_barrier(a, b)) is not False]
        self._barriers = [
            at for at, each in enumerate(kernel.stretches) if BARRIER in statements([each.stmt])
        ]

    def _memory(self, name: str) -> str:
        return memory_of(self._kernel.buffers[name])

    def _place(self, stretch: Stretch) -> Place:
        place = self._launch
        for outer in stretch.around:
            place = place.inside(outer) if isinstance(outer, For) else place
            place = place.given(outer.condition) if isinstance(outer, If) else place
            place = place._replace(blocks=(outer,)) if isinstance(outer, Block) else place
        return place

    def _uses_in(self, at: int, stretch: Stretch) -> Iterator[_Access]:
        loops = {id(each): each.var.name for each in stretch.around if isinstance(each, For)}
        across, totals = self._kernel.across.get(id(stretch.stmt), ()), buffers_written([stretch.stmt])
        for access, place in accesses_in([stretch.stmt], self._place(stretch)):
            if not (across and access.buffer in totals):
                yield _Access(access, place, at, loops)
            elif isinstance(access, Store):
                first = (_equal(Var(axis), Const(0)) for axis in across)
                yield _Access(access, place.given(*first), at, loops)

    def _gets_barrier(self, a: _Access, b: _Access) -> bool | None:
        """None where that depends on how far TVM simplifies the indices."""
        if type(a.access) is type(b.access):
            return False
        read = a if isinstance(a.access, Load) else b
        indices, innermost = read.access.indices, self._kernel.innermost
        used = THREADS.intersection(name for index in indices for name in variables(index))
        if not used or (innermost and innermost not in used) or not all(map(is_static, indices)):
            return True
        alike = all_of(itertools.starmap(_equal, zip(a.access.indices, b.access.indices, strict=True)))
        same = [_equal(index, self._other(index)) for index in indices]
        facts = [*self._launch.facts, *map(self._other, self._launch.facts), self._alike(self._own - used)]
        if self._satisfied([*a.place.facts, *b.place.facts, negated(alike)]) or self._satisfied(
            [*facts, *same, negated(self._alike(used))]
        ):
            return True
        return False if innermost and a.access.indices == b.access.indices else None

    def _other(self, expr: Expr) -> Expr:
        """As the second thread computes it."""
        return rewrite(
            expr, lambda e: Var(e.name + _OTHER, e.dtype) if isinstance(e, Var) and e.name in self._own else e
        )

    def _alike(self, names: Iterable[str]) -> Expr:
        return all_of(_equal(Var(name), Var(name + _OTHER)) for name in sorted(self._own.intersection(names)))

    def _satisfied(self, conditions: list[Expr]) -> dict[str, int] | None:
        found = solver.satisfy(conditions, self._effort) if all(map(is_static, conditions)) else None
        if found is None:
            raise Unsupported("a kernel whose threads cannot be shown to keep apart")
        return defaultdict(int, found) if isinstance(found, dict) else None

    def _meeting(self, a: _Access, b: _Access, *conditions: Expr) -> dict[str, int] | None:
        pairs = zip(a.access.indices, map(self._other, b.access.indices), strict=True)
        same = [_equal(*pair) for pair in pairs if all(map(is_static, pair))]
        found = self._satisfied([*a.place.facts, *map(self._other, b.place.facts), *same, *conditions])
        if found is not None and not (
            a.place.is_sure and b.place.is_sure and len(same) == len(a.access.indices)
        ):
            raise Unsupported(f"a kernel whose threads may share {a.access.buffer}, depending on the data,")
        return found

    def _thread(self, found: dict[str, int], mark: str = "") -> str:
        axes = (axis for axis, n in sorted(self._kernel.extents.items()) if n != Const(1, n.dtype))
        return f"thread ({', '.join(f'{axis} = {found[axis + mark]}' for axis in axes)})"

    def _told(self, a: _Access, b: _Access, found: dict[str, int]) -> str:
        point = {name: found[name] for index in a.access.indices for name in variables(index)}
        element = show_element(a.access.buffer, [value_of(index, point) for index in a.access.indices])
        first, second = ("".join(f" in block {x.name}" for x in each.place.blocks[-1:]) for each in (a, b))
        return (
            f"{self._thread(found)} {verb_of(a.access)} {element}{first}, "
            f"and {self._thread(found, _OTHER)} {verb_of(b.access)} it{second}"
        )

    def _may_differ(self, use: _Access) -> Expr:
        """Two threads that store the same value do not disturb each other."""
        assert isinstance(use.access, Store)
        value, varying = use.access.value, self._kernel.varying
        fresh = {each.buffer for each in loads(value)} & self._written
        used = (variables(expr) for each in statements(self._kernel.body) for expr in expressions(each))
        names = (BLOCKS | use.place.ranges.keys()) & set[str]().union(*used) if fresh else frozenset()
        parts = [_equal(each, self._other(each)) for each in _ingredients(value)]
        return negated(all_of([*parts, self._alike(names.union(*(varying.get(x, ()) for x in fresh)))]))

    def _barrier_between(self, a: _Access, b: _Access) -> bool | None:
        """None if that cannot be told."""
        if a.loops.keys() & b.loops.keys():
            # TVM may also give each iteration its own shared buffer.
            return (
                None if self._fenced or self._barriers or self._memory(a.access.buffer) == "shared" else False
            )
        first, last = sorted((a.at, b.at))
        if any(is_sure and first <= x.at < y.at <= last for x, y, is_sure in self._fenced) or any(
            first < at < last for at in self._barriers
        ):
            return True
        is_near = any(first < y.at <= last for _, y, _ in self._fenced) or {first, last} & set(self._barriers)
        return None if is_near else False

    def _check_pair(self, write: _Access, use: _Access) -> Iterator[str]:
        name = write.access.buffer
        is_shared = self._memory(name) == "shared"
        given = [self._alike(BLOCKS | self._kernel.varying[name])] if is_shared else []
        given += [self._may_differ(write)] if write is use else []
        is_together = self._alike(write.loops.values()) if write.at == use.at else Const(0, "bool")
        if is_shared and self._gets_barrier(write, use):
            given.append(is_together)
        if Const(0, "bool") in given or not self._meeting(
            write, use, *given, negated(self._alike(self._kernel.extents))
        ):
            return
        threads_differ = negated(self._alike(THREADS))
        unordered = any_of([negated(self._alike(BLOCKS)), all_of([threads_differ, is_together])])
        found = self._meeting(write, use, *given, unordered)
        if found is None and (found := self._meeting(write, use, *given, threads_differ)) is not None:
            if (is_fenced := self._barrier_between(write, use)) and is_shared:
                return
            if is_fenced is not False:
                raise Unsupported(f"a kernel in which a barrier may or may not order the accesses to {name}")
        if found is not None:
            raise Malformed(Reason.RACE, f"{self._told(write, use, found)}, with no barrier between them")
        yield f"the order in which virtual threads use {name}"

    def _check_local(self, read: _Access, writes: list[_Access]) -> None:
        axes = self._kernel.varying[read.access.buffer]
        for write in writes if axes and all(map(is_static, read.access.indices)) else ():
            if found := self._meeting(read, write, self._alike(BLOCKS), negated(self._alike(axes))):
                there = [_equal(Var(name), Const(n)) for name, n in found.items() if _OTHER not in name]
                if not any(self._meeting(read, each, self._alike(BLOCKS | axes), *there) for each in writes):
                    told = self._told(read, write, found)
                    raise Malformed(Reason.UNWRITTEN, f"{told}, but each thread has its own local memory")

    def _check_barrier(self, stretch: Stretch) -> None:
        def conditions(stmt: object, held: list[Expr]) -> Iterator[list[Expr]]:
            if stmt == BARRIER:
                yield held
            elif isinstance(stmt, If):
                for branch, condition in (
                    (stmt.then, stmt.condition),
                    (stmt.otherwise, negated(stmt.condition)),
                ):
                    yield from (each for inner in branch for each in conditions(inner, [*held, condition]))
            elif isinstance(stmt, Block):
                yield from (each for inner in stmt.body for each in conditions(inner, held))
            elif isinstance(stmt, For) and BARRIER in statements(stmt.body):
                raise Unsupported("a barrier in a loop whose length depends on the thread")

        facts = self._place(stretch).facts
        for held in conditions(stretch.stmt, []):
            parted = [all_of(held), negated(self._other(all_of(held))), self._alike(self._own - THREADS)]
            if found := self._satisfied([*facts, *map(self._other, facts), *parted]):
                detail = f"{self._thread(found)} waits at a barrier that {self._thread(found, _OTHER)} never reaches"
                raise Malformed(Reason.RACE, detail)

    def check(self) -> list[str]:
        """Raises `Malformed` for a fault, and `Unsupported` where none can be ruled out. Gives what stops a proof."""
        for at in self._barriers:
            self._check_barrier(self._kernel.stretches[at])
        unread = list[str]()
        for name, uses in self._uses.items():
            writes = [each for each in uses if isinstance(each.access, Store)]
            reads = [each for each in uses if isinstance(each.access, Load)]
            if self._memory(name) == "local":
                for read in reads:
                    self._check_local(read, writes)
                continue
            for pair in (
                *itertools.product(writes, reads),
                *itertools.combinations_with_replacement(writes, 2),
            ):
                unread += self._check_pair(*pair)
        return unread
