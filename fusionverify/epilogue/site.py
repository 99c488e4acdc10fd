"""The two blocks to be fused, and what lies around them."""

from dataclasses import dataclass

from fusionverify.ir.errors import Declined, UsageError
from fusionverify.ir.loops import Axis, Block, Const, For, Load, Loops, Stmt, Store, Var
from fusionverify.ir.walk import buffers_read, buffers_written, loads, statements


@dataclass(frozen=True)
class ReductionNest:
    """A block with a single store, alone in its loops, at `position` in the program's body."""

    position: int
    loops: tuple[For, ...]
    block: Block
    store: Store

    @property
    def spatial(self) -> list[Axis]:
        return [axis for axis in self.block.axes if axis.kind == "spatial"]

    def own_loop(self, axis: Axis) -> For | None:
        """The loop that runs over exactly this axis, if there is one."""
        for loop in self.loops:
            from_zero = all(isinstance(s, Const) and s.value == 0 for s in (loop.start, axis.start))
            if loop.var == axis.binding and loop.extent == axis.extent and from_zero:
                return loop
        return None


@dataclass(frozen=True)
class Site:
    program: Loops
    reduction: ReductionNest
    epilogue: ReductionNest
    init: Store

    @property
    def intermediate(self) -> str:
        return self.reduction.store.buffer

    @property
    def output(self) -> str:
        return self.epilogue.store.buffer

    @property
    def accumulator(self) -> Load:
        return Load(self.intermediate, self.init.indices, self.init.value.dtype)

    @property
    def results(self) -> list[Load]:
        """The epilogue's reads of the intermediate."""
        return [load for load in loads(self.epilogue.store.value) if load.buffer == self.intermediate]

    @property
    def between(self) -> tuple[Stmt, ...]:
        return self.program.body[self.reduction.position + 1 : self.epilogue.position]

    @property
    def others(self) -> list[Stmt]:
        ours = (self.reduction.position, self.epilogue.position)
        return [stmt for position, stmt in enumerate(self.program.body) if position not in ours]


def block_names(program: Loops, reduction: str | None, epilogue: str | None) -> tuple[str, str]:
    """Fill in a name that is not given, where only one block can be meant."""
    blocks = [stmt for stmt in statements(program.body) if isinstance(stmt, Block)]
    pairs = [
        (first.name, second.name)
        for first in blocks
        for second in blocks
        if first.init and first is not second and buffers_written((first,)) & buffers_read((second,))
        if reduction in (None, first.name) and epilogue in (None, second.name)
    ]
    if reduction and epilogue:
        return reduction, epilogue
    if len(pairs) != 1 and ("reduce", "epilogue") not in pairs:
        listed = ", ".join(f"{a} → {b}" for a, b in pairs) or "none"
        raise UsageError(
            f"name the two blocks with --reduction and --epilogue; reductions with a consumer: {listed}"
        )
    return pairs[0] if len(pairs) == 1 else ("reduce", "epilogue")


def locate(program: Loops, reduction: str, epilogue: str) -> Site:
    first, second = _nest(program, reduction), _nest(program, epilogue)
    init = first.block.init[0] if len(first.block.init) == 1 else None
    kinds = {axis.kind for axis in first.block.axes}
    if (
        not isinstance(init, Store)
        or "reduce" not in kinds
        or "opaque" in kinds
        or not _owns_element(first, init)
    ):
        raise Declined(
            f"is-a-reduction: {reduction} must initialise and update one element for each spatial point"
        )
    if second.block.init or len(second.spatial) != len(second.block.axes):
        raise Declined(f"is-elementwise: {epilogue} has an init or an axis that is not spatial")
    site = Site(program, first, second, init)
    if first.position >= second.position or not site.results:
        raise Declined(f"consumes-the-result: {epilogue} does not read what {reduction} has written")
    return site


def indexed_by_axes(nest: ReductionNest, indices: tuple[object, ...]) -> bool:
    """Whether the indices are the nest's spatial axes, in any order."""
    names = sorted(index.name for index in indices if isinstance(index, Var))
    return len(names) == len(indices) and names == sorted(axis.var.name for axis in nest.spatial)


def _owns_element(nest: ReductionNest, init: Store) -> bool:
    same = (init.buffer, init.indices) == (nest.store.buffer, nest.store.indices)
    return same and indexed_by_axes(nest, tuple(i for i in init.indices if not isinstance(i, Const)))


def _nest(program: Loops, name: str) -> ReductionNest:
    blocks = [stmt.name for stmt in statements(program.body) if isinstance(stmt, Block)]
    if blocks.count(name) != 1:
        raise UsageError(f"expected one block named {name!r}; the blocks are {', '.join(blocks) or 'none'}")
    for position, stmt in enumerate(program.body):
        loops = []
        while isinstance(stmt, For) and len(stmt.body) == 1:
            loops.append(stmt)
            stmt = stmt.body[0]
        match stmt:
            case Block(body=(Store() as store,), allocs=()) if stmt.name == name:
                return ReductionNest(position, tuple(loops), stmt, store)
    raise Declined(f"own-loop-nest: {name} must be a single store, alone in a top-level loop nest")
