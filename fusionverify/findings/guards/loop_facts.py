"""What a guard could test of a loop program, and of the step that is applied to it. No fact knows a primitive."""

from collections.abc import Collection, Iterator, Sequence

from fusionverify.findings.guards.graph_facts import text_of
from fusionverify.findings.guards.guard import OMITTED, Feature
from fusionverify.ir.loops import Block, Const, Expr, For, Load, Loops, Op, Store, Var, show_expr
from fusionverify.ir.steps import Step
from fusionverify.ir.walk import all_buffers, buffers_read, buffers_written, loads, statements

OWN_AXES = "its own axes"


def _outline(expr: Expr, kept: Collection[str]) -> Expr:
    """What is done to the `kept` buffers, with no indices and no detail of the other terms."""
    if isinstance(expr, Load):
        return Var(expr.buffer)
    if not isinstance(expr, Op):
        return expr
    if not any(each.buffer in kept for each in loads(expr)):
        return Var("…")
    return Op(expr.op, tuple(_outline(each, kept) for each in expr.args), expr.dtype)


def _of_block(block: Block, blocks: Sequence[Block], program: Loops) -> Iterator[Feature]:
    at, name = blocks.index(block), block.name
    stores = [each for each in statements(block.body) if isinstance(each, Store)]
    written, read = buffers_written((block,)), buffers_read((block,))
    producers = [each for each in blocks[:at] if buffers_written((each,)) & read]
    made = read & buffers_written(producers)
    spatial = [axis for axis in block.axes if axis.kind == "spatial"]
    yield Feature(name, "", "axes", "".join(axis.kind[0].upper() for axis in block.axes))
    yield from [Feature(name, "", "predicate")] * (block.where is not None)
    yield from [Feature(name, "", "binding")] * any(
        not isinstance(a.binding, Var | Const) for a in block.axes
    )
    yield from [Feature(name, "", "producers")] * (len(producers) > 1)
    for buffer in sorted((read - written) & buffers_written(blocks[at + 1 :])):
        yield Feature(name, buffer, "overwritten")
    if len(spatial) < len(block.axes):
        starts = (each.value for each in statements(block.init) if isinstance(each, Store))
        yield Feature(name, "", "init", next((show_expr(_outline(each, ())) for each in starts), OMITTED))
    for store in stores:
        yield Feature(name, "", "computes", show_expr(_outline(store.value, made | written)))
        accesses: list[Load | Store] = [store, *(x for x in loads(store.value) if x.buffer in made | written)]
        for buffer, indices in dict.fromkeys((each.buffer, each.indices) for each in accesses):
            own = [axis.var for axis in (block.axes if len(indices) > len(spatial) else spatial)]
            text = f"[{', '.join(map(show_expr, indices))}]"
            yield Feature(name, buffer, "indices", OWN_AXES if list(indices) == own else text)
            extents = {axis.var: axis.extent for axis in block.axes}
            sizes = zip(indices, all_buffers(program)[buffer].shape, strict=False)
            if any(isinstance(n := extents.get(k), Const) and n.value != size for k, size in sizes):  # type: ignore[arg-type]
                yield Feature(name, buffer, "coverage")


def loop_facts(program: Loops, steps: Sequence[Step]) -> Iterator[Feature]:
    every = (each for each in statements(program.body) if isinstance(each, Block))
    blocks = [block for block in every if not any(isinstance(s, Block) for s in statements(block.body))]
    for block in blocks:
        yield from _of_block(block, blocks, program)
    for name, buffer in all_buffers(program).items():
        writers = [each for each in blocks if name in buffers_written((each,))]
        readers = [each for each in blocks if name in buffers_read((each,)) and each not in writers]
        yield from [Feature("", name, "readers")] * bool(writers and readers[1:])
        yield from [Feature("", name, "writers")] * bool(writers[1:])
        yield from [Feature("", name, "parameter")] * bool(writers and readers and buffer in program.params)
        yield Feature("", name, "type", buffer.dtype)
        yield Feature(
            "", name, "shape", text_of([n if isinstance(n, int) else show_expr(n) for n in buffer.shape])
        )
    kinds = {each.kind for each in statements(program.body) if isinstance(each, For)}
    yield from (Feature("", kind, "loop") for kind in sorted(kinds))
    yield from (Feature(step.name, "", "argument", str(step).removeprefix(step.name)) for step in steps[-1:])
