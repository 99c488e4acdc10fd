"""The evaluator of the loop form. It turns a program into closures once, then runs those.

Statements run in the program's own order. Under a condition on data both branches run, and each store selects between
its value and the old one, so every cell holds what it would hold on any input.
"""

from collections.abc import Callable, Iterable
from typing import Generic, TypeAlias

from fusionverify.ir.dtypes import stored
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.indices import Env, Index, compile_index, compile_indices, is_static, value_of
from fusionverify.ir.loops import Axis, Block, Const, Expr, For, If, Load, Loops, Op, Stmt, Store, Var
from fusionverify.ir.printing import show_element
from fusionverify.ir.reasons import Reason
from fusionverify.ir.walk import all_buffers
from fusionverify.semantics.accesses import RaceLog, Uncovered, is_concurrent, region_checks, verb_of
from fusionverify.semantics.domain import Domain, Element, V

Step: TypeAlias = Callable[[Env], None]


class LoopEvaluator(Generic[V]):
    """Runs a well-formed program of concrete sizes. An access out of bounds raises `Malformed`.

    `astray` names the blocks in which an axis left its declared range.
    """

    def __init__(self, program: Loops, domain: Domain[V], read: Callable[[Element, str], V]) -> None:
        self._program = program
        self._domain = domain
        self._read = read
        self._buffers = all_buffers(program)
        self._positions = {buffer.name: position for position, buffer in enumerate(program.params)}
        self._memory: dict[str, dict[Index, V]] = {name: {} for name in self._buffers}
        self._in_bounds: dict[str, set[Index]] = {name: set() for name in self._buffers}
        self._initials: dict[str, dict[Index, V]] = {name: {} for name in self._buffers}
        self._extents: dict[str, int | None] = {}
        self._blocks: list[Block] = []
        self._guards: list[V] = getattr(domain, "guards", [])
        self._races: list[RaceLog] = []
        self.uncovered: Uncovered = {}
        self.astray: set[str] = set()

    def run(self) -> dict[Element, V]:
        """The final value of every parameter element that was written."""
        try:
            self._body(self._program.body)({})
        except (ZeroDivisionError, ValueError, OverflowError) as error:
            raise Malformed(Reason.ILL_FORMED, f"an index cannot be computed: {error}") from None
        return {
            (position, index): value
            for name, position in self._positions.items()
            for index, value in self._memory[name].items()
        }

    def _body(self, body: Iterable[Stmt]) -> Step:
        steps = [self._statement(stmt) for stmt in body]
        if len(steps) == 1:
            return steps[0]

        def sequence(env: Env) -> None:
            for step in steps:
                step(env)

        return sequence

    def _statement(self, stmt: Stmt) -> Step:
        match stmt:
            case Store():
                return self._store(stmt)
            case For():
                return self._loop(stmt)
            case If(condition, then, otherwise):
                return self._branch(condition, self._body(then), self._body(otherwise))
            case Block():
                block = self._block(stmt)
                return self._branch(stmt.where, block, self._body(())) if stmt.where else block

    def _loop(self, loop: For) -> Step:
        name, start, extent = loop.var.name, compile_index(loop.start), compile_index(loop.extent)
        outer, logs = self._races, [RaceLog(loop)] if is_concurrent(loop) else []
        self._races = outer + logs
        is_plain = isinstance(loop.start, Const) and loop.start.value == 0
        self._extents[name] = int(loop.extent.value) if is_plain and isinstance(loop.extent, Const) else None
        body = self._body(loop.body)
        self._races, self._extents[name] = outer, None

        def run(env: Env) -> None:
            for log in logs:
                log.clear()
            first = start(env)
            for value in range(first, first + extent(env)):
                env[name] = value
                body(env)

        return run

    def _branch(self, condition: Expr, then: Step, otherwise: Step) -> Step:
        if is_static(condition):
            holds = compile_index(condition)
            return lambda env: then(env) if holds(env) else otherwise(env)
        test = self._expr(condition)

        def both(env: Env) -> None:
            chosen = test(env)
            self._guarded(chosen, then, env)
            self._guarded(self._domain.apply("not", "bool", (chosen,)), otherwise, env)

        return both

    def _guarded(self, guard: V, action: Callable[[Env], object], env: Env) -> None:
        self._guards.append(guard)
        action(env)
        self._guards.pop()

    def _block(self, block: Block) -> Step:
        bindings = [(axis.var.name, compile_index(axis.binding)) for axis in block.axes]
        starts = [(axis.var.name, compile_index(axis.start)) for axis in block.axes if axis.kind == "reduce"]
        local = [self._memory[buffer.name] for buffer in block.allocs]
        for axis in block.axes:
            bound_to = axis.binding.name if isinstance(axis.binding, Var) else ""
            self._extents[axis.var.name] = self._extents.get(bound_to)
        ranges = [
            (axis.var.name, compile_index(axis.start), compile_index(axis.extent))
            for axis in block.axes
            if not self._stays_on(axis)
        ]
        self._blocks.append(block)
        init, body = self._body(block.init) if block.init else None, self._body(block.body)
        self._blocks.pop()
        self._extents.update(dict.fromkeys(axis.var.name for axis in block.axes))

        def run(env: Env) -> None:
            for name, binding in bindings:
                env[name] = binding(env)
            for name, start, extent in ranges:
                if not 0 <= env[name] - start(env) < extent(env):
                    self.astray.add(block.name)
            for cells in local:
                cells.clear()
            if init is not None:
                for name, start in starts:
                    if env[name] != start(env):
                        break
                else:
                    init(env)
            body(env)

        return run

    def _stays_on(self, axis: Axis) -> bool:
        extent = self._extents[axis.var.name]
        match axis.start, axis.extent:
            case Const(0), Const(size):
                return extent is not None and extent <= size
        return False

    def _locator(self, access: Load | Store, indices: tuple[Expr, ...]) -> Callable[[Env], Index]:
        """Where an access goes, checked against the buffer's shape and the declared regions."""
        locate, name = compile_indices(indices), access.buffer
        shape = self._buffers[name].shape
        fixed = [size for size in shape if isinstance(size, int)]
        checks = region_checks(self._blocks, access, self.uncovered) if indices is access.indices else []
        checks += [check for log in self._races for check in log.checks(access)]
        if not checks and self._stays_within(indices, shape):
            return locate
        verb = verb_of(access)
        who = f"block {self._blocks[-1].name}" if self._blocks else "the program"
        seen = self._in_bounds[name]

        def checked(env: Env) -> Index:
            index = locate(env)
            if index not in seen:
                sizes = fixed
                if len(fixed) != len(shape):
                    sizes = [value_of(size, env) for size in shape]
                for at, size in zip(index, sizes, strict=True):
                    if not 0 <= at < size:
                        where = f"{show_element(name, index)}, outside its shape {tuple(sizes)}"
                        raise Malformed(Reason.OUT_OF_BOUNDS, f"{who} {verb} {where}")
                if sizes is fixed:
                    seen.add(index)
            for check in checks:
                check(env, index)
            return index

        return checked

    def _stays_within(self, indices: tuple[Expr, ...], shape: tuple[int | Expr, ...]) -> bool:
        """Whether each index is a variable that a loop from zero keeps below its dimension."""
        for index, size in zip(indices, shape, strict=True):
            extent = self._extents.get(index.name) if isinstance(index, Var) else None
            if extent is None or not isinstance(size, int) or extent > size:
                return False
        return True

    def _initial(self, name: str, index: Index) -> V:
        dtype = self._buffers[name].dtype
        if name in self._positions:
            return self._read((self._positions[name], index), dtype)
        return self._domain.undefined(dtype, "unwritten", show_element(name, index))

    def _store(self, store: Store) -> Step:
        locate, compute = self._locator(store, store.indices), self._expr(store.value)
        cells, guards = self._memory[store.buffer], self._guards

        def run(env: Env) -> None:
            value = compute(env)
            try:
                index = locate(env)
            except Malformed:
                if guards:
                    raise Unsupported("a store that only a condition on data keeps in bounds") from None
                raise
            for guard in reversed(guards):
                old = cells[index] if index in cells else self._initial(store.buffer, index)
                value = self._domain.apply("select", store.value.dtype, (guard, value, old))
            cells[index] = value

        return run

    def _expr(self, expr: Expr) -> Callable[[Env], V]:
        domain = self._domain
        match expr:
            case Const(value, dtype):
                constant = domain.const(stored(value, dtype), dtype)
                return lambda env: constant
            case Var(name, dtype):
                return lambda env: domain.const(env[name], dtype)
            case Load():
                return self._load(expr, expr.indices)
            case Op("if" | "select"):
                return self._choice(expr)
            case Op(name, (left, right), dtype):
                a, b, apply = self._expr(left), self._expr(right), domain.apply
                return lambda env: apply(name, dtype, (a(env), b(env)))
            case Op(name, args, dtype):
                operands = [self._expr(arg) for arg in args]
                return lambda env: domain.apply(name, dtype, [operand(env) for operand in operands])

    def _choice(self, expr: Op) -> Callable[[Env], V]:
        then, otherwise = self._expr(expr.args[1]), self._expr(expr.args[2])
        if is_static(expr.args[0]):
            holds = compile_index(expr.args[0])
            if expr.op == "if":
                return lambda env: then(env) if holds(env) else otherwise(env)
            return lambda env: (otherwise(env), then(env))[bool(holds(env))]
        test = self._expr(expr.args[0])

        def choose(env: Env) -> V:
            values = [test(env)]
            if expr.op == "if":
                self._guarded(values[0], lambda env: values.append(then(env)), env)
                negation = self._domain.apply("not", "bool", values[:1])
                self._guarded(negation, lambda env: values.append(otherwise(env)), env)
            else:
                values += (then(env), otherwise(env))
            return self._domain.apply("select", expr.dtype, values)

        return choose

    def _load(self, access: Load, indices: tuple[Expr, ...]) -> Callable[[Env], V]:
        for axis, index in enumerate(indices):
            if not is_static(index):
                return self._gather(access, indices, axis)
        locate, cells = self._locator(access, indices), self._memory[access.buffer]
        initial = self._initials[access.buffer]

        def run(env: Env) -> V:
            try:
                index = locate(env)
            except Malformed as defect:
                if not self._guards:
                    raise
                return self._domain.undefined(access.dtype, defect.reason, defect.detail)
            if index in cells:
                return cells[index]
            if index not in initial:
                initial[index] = self._initial(access.buffer, index)
            return initial[index]

        return run

    def _gather(self, access: Load, indices: tuple[Expr, ...], axis: int) -> Callable[[Env], V]:
        position, size = self._expr(indices[axis]), self._buffers[access.buffer].shape[axis]
        slot = f"gather {id(access)} {axis}"
        row = self._load(access, (*indices[:axis], Var(slot), *indices[axis + 1 :]))

        def run(env: Env) -> V:
            values = [position(env)]
            for at in range(value_of(size, env)):
                env[slot] = at
                values.append(row(env))
            return self._domain.apply("pick", access.dtype, values)

        return run
