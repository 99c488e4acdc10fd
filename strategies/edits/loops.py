"""The edits of a loop program: extents, types, constants, operands, indices, predicates and other consumers."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from fusionverify.ir.build import as_expr, cast, const, load, nest, op, with_regions
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.loops import (
    Axis,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    Load,
    Loops,
    Op,
    Region,
    Stmt,
    Store,
    Var,
)
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.scalars import OPERATIONS
from fusionverify.ir.walk import (
    all_buffers,
    fresh,
    loads,
    map_expressions,
    map_statements,
    rewrite,
    statements,
    variables,
)
from fusionverify.strategies.edits.edit import Edit
from fusionverify.strategies.edits.repair import InapplicableEdit
from fusionverify.strategies.edits.tensors import PAST_A_TILE

Path = tuple[int, ...]
Change = Callable[[Any], Expr]


def _with_buffers(program: Loops, change: Callable[[Buffer], Buffer]) -> Loops:
    def inner(stmt: Stmt) -> list[Stmt]:
        return [replace(stmt, allocs=tuple(map(change, stmt.allocs))) if isinstance(stmt, Block) else stmt]

    params, allocs = (tuple(map(change, buffers)) for buffers in (program.params, program.allocs))
    return replace(program, params=params, allocs=allocs, body=map_statements(program.body, inner))


def extents(program: Loops) -> dict[str, int]:
    """Each distinct extent, under the name of the first loop that has it."""
    found: dict[str, int] = {}
    for stmt in statements(program.body):
        if (
            isinstance(stmt, For)
            and isinstance(stmt.extent, Const)
            and stmt.extent.value not in found.values()
        ):
            found[fresh(re.sub(r"\W", "_", stmt.var.name), found)] = int(stmt.extent.value)
    return found


def with_extents(sizes: Mapping[int, int], program: Loops) -> Loops:
    """These extents change wherever they stand."""

    def size(expr: Expr) -> Expr:
        return Const(sizes.get(int(expr.value), expr.value), expr.dtype) if isinstance(expr, Const) else expr

    def regions(declared: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        return declared and tuple(
            Region(r.buffer, tuple((a, size(n) if isinstance(a, Const) else n) for a, n in r.ranges))
            for r in declared
        )

    def visit(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Block):
            axes = tuple(replace(axis, extent=size(axis.extent)) for axis in stmt.axes)
            return [replace(stmt, axes=axes, reads=regions(stmt.reads), writes=regions(stmt.writes))]
        return [replace(stmt, extent=size(stmt.extent)) if isinstance(stmt, For) else stmt]

    resized = _with_buffers(
        program,
        lambda b: replace(b, shape=tuple(sizes.get(n, n) if isinstance(n, int) else n for n in b.shape)),
    )
    return replace(resized, body=map_statements(resized.body, visit))


def _extent(name: str, size: int, program: Loops) -> Loops:
    if name not in (found := extents(program)):
        raise InapplicableEdit
    return with_extents({found[name]: size}, program)


def _all_equal(size: int, program: Loops) -> Loops:
    return with_extents({old: size for old in extents(program).values() if old > 1}, program)


def _retyped(old: str, new: str, program: Loops) -> Loops:
    def one(expr: Expr) -> Expr:
        if expr.dtype != old:
            return expr
        return (
            const(expr.value if new in FLOATS else int(max(min(expr.value, 100), -100)), new)
            if isinstance(expr, Const)
            else replace(expr, dtype=new)
        )

    program = _with_buffers(
        program, lambda buffer: replace(buffer, dtype=new) if buffer.dtype == old else buffer
    )
    return replace(program, body=map_expressions(program.body, lambda expr: rewrite(expr, one)))


def _in_block(name: str, change: Callable[[Block], Block], program: Loops) -> Loops:
    def visit(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, Block) and stmt.name == name):
            return [stmt]
        changed = change(stmt)
        return [changed if stmt.reads is None else with_regions(changed)]

    return replace(program, body=map_statements(program.body, visit))


def _at(expr: Expr, path: Path, change: Change) -> Expr:
    if not path:
        return change(expr)
    if not isinstance(expr, Op) or path[0] >= len(expr.args):
        raise InapplicableEdit
    return replace(
        expr, args=tuple(_at(a, path[1:], change) if k == path[0] else a for k, a in enumerate(expr.args))
    )


def in_value(name: str, part: str, path: Path, kind: Any, change: Change, program: Loops) -> Loops:
    """Change what stands at this path in the last store of a block's `body` or `init`, if it is of this kind."""

    def checked(expr: Expr) -> Expr:
        if not isinstance(expr, kind):
            raise InapplicableEdit
        return change(expr)

    def in_store(block: Block) -> Block:
        *others, store = getattr(block, part) or [None]
        if not isinstance(store, Store):
            raise InapplicableEdit
        return replace(block, **{part: (*others, replace(store, value=_at(store.value, path, checked)))})

    return _in_block(name, in_store, program)


def paths(expr: Expr, path: Path = ()) -> Iterator[tuple[Path, Expr]]:
    yield path, expr
    for k, arg in enumerate(expr.args if isinstance(expr, Op) else ()):
        yield from paths(arg, (*path, k))


def plain_blocks(program: Loops) -> list[Block]:
    blocks = (stmt for stmt in statements(program.body) if isinstance(stmt, Block) and stmt.body)
    return [block for block in blocks if all(isinstance(stmt, Store) for stmt in block.init + block.body)]


def _reindexed(change: Callable[[list[Expr]], Sequence[Expr]], access: Load) -> Expr:
    return replace(access, indices=tuple(change(list(access.indices))))


def _index(axis: int, last: int | None, indices: list[Expr]) -> list[Expr]:
    """0, or counted from the end."""
    if axis >= len(indices):
        raise InapplicableEdit
    indices[axis] = const(0, indices[axis].dtype) if last is None else op("sub", last, indices[axis])
    return indices


def _guarded(axis: int, test: str, block: Block) -> Block:
    if block.where or axis >= len(block.axes):
        raise InapplicableEdit
    return replace(block, where=op(test, block.axes[axis].binding, 1))


def _returned(name: str, program: Loops) -> Loops:
    moved = tuple(each for each in program.allocs if each.name == name)
    return replace(
        program,
        params=program.params + moved,
        allocs=tuple(each for each in program.allocs if each not in moved),
    )


def _copied(name: str, early: bool, program: Loops) -> Loops:
    """Another block reads the buffer: right after its writer, or at the end."""
    buffers = all_buffers(program)
    if name not in buffers:
        raise InapplicableEdit
    source, target = buffers[name], replace(buffers[name], name=fresh("Copy", buffers), scope="global")
    axes = tuple(Axis(Var(f"vc{k}"), "spatial", as_expr(n), Var(f"c{k}")) for k, n in enumerate(source.shape))
    indices = tuple(axis.var for axis in axes)
    block = with_regions(
        Block(target.name.lower(), axes, (Store(target.name, indices, load(source, *indices)),))
    )
    copy = nest([(Var(f"c{k}"), axis.extent) for k, axis in enumerate(axes)], [block])
    writers = [
        k + 1
        for k, top in enumerate(program.body)
        if any(isinstance(s, Store) and s.buffer == name for s in statements([top]))
    ]
    at = writers[-1] if early and writers else len(program.body)
    return replace(
        program, params=(*program.params, target), body=(*program.body[:at], *copy, *program.body[at:])
    )


_WRAPPED: dict[str, Change] = {
    "doubled": lambda x: op("mul", x, 2),
    "plus 1": lambda x: op("add", x, 1),
    "through a Relu": lambda x: op("max", x, 0),
    "squared": lambda x: op("mul", x, x),
    "through float16": lambda x: cast(cast(x, "float16"), x.dtype),
}


def _options(expr: Expr, store: Store, program: Loops) -> tuple[str, str, dict[str, Change]]:
    """What the site is called, the category of its edits, and those."""
    if isinstance(expr, Const):
        return (
            "constant",
            "constants",
            {str(n): partial(lambda n, x: const(n, x.dtype), n) for n in (1, 2, 0, -1) if n != expr.value},
        )
    if isinstance(expr, Op):
        family = OPERATORS[expr.op].family if expr.op in OPERATORS else ""
        siblings = sorted(
            name
            for name in OPERATIONS
            if family and name != expr.op and OPERATORS.get(name) and OPERATORS[name].family == family
        )
        options: dict[str, Change] = {
            name: partial(lambda name, x: replace(x, op=name), name)
            for name in siblings[:6]
            if not (name == "div" and expr.args[-1] == Const(0, expr.dtype))
        }
        if len(expr.args) == 2:
            options["with its operands swapped"] = lambda x: replace(x, args=x.args[::-1])
        return expr.op, "operators", options
    if not isinstance(expr, Load) or expr.buffer == store.buffer:
        return "", "", {}
    options = (
        {"reversed": partial(_reindexed, lambda indices: indices[::-1])} if len(expr.indices) > 1 else {}
    )
    for axis, size in enumerate(all_buffers(program)[expr.buffer].shape):
        options[f"0 on axis {axis}"] = partial(_reindexed, partial(_index, axis, None))
        if isinstance(size, int) and variables(expr.indices[axis]):
            options[f"backwards on axis {axis}"] = partial(_reindexed, partial(_index, axis, size - 1))
    return expr.buffer, "operands", options


def _of_block(block: Block, program: Loops) -> Iterator[Edit]:
    label = re.sub(r"\W", "_", block.name)
    for part in ("init", "body"):
        for store in getattr(block, part)[-1:]:
            seen, site = Counter[str](), label + ".init" * (part == "init")
            for path, expr in paths(store.value):
                name, category, options = _options(expr, store, program)
                seen[name] += 1
                what = (
                    re.sub(r"\W", "_", name)
                    + "-indices" * isinstance(expr, Load)
                    + f"#{seen[name]}" * (seen[name] > 1)
                )
                yield Edit(
                    site,
                    what,
                    category or "operands",
                    {k: partial(in_value, block.name, part, path, type(expr), f) for k, f in options.items()},
                )
            if part == "body" and store.value.dtype != "bool":
                # Changing an update as a whole would make it something other than a reduction.
                is_update = any(each.buffer == store.buffer for each in loads(store.value))
                wrapped = {
                    key: partial(in_value, block.name, part, (1,) * is_update, Expr, f)
                    for key, f in _WRAPPED.items()
                }
                yield Edit(site, "term" if is_update else "value", "operators", wrapped)
    guards = itertools.product(enumerate(block.axes), (("lt", "<"), ("ge", "≥")))
    tests = {
        f"{a.var.name} {sign} 1": partial(_in_block, block.name, partial(_guarded, k, test))
        for (k, a), (test, sign) in guards
    }
    yield Edit(label, "where", "attributes", tests)


def loop_edits(program: Loops) -> Iterator[Edit]:
    for name, old in extents(program).items():
        yield Edit(
            name,
            "extent",
            "sizes",
            {str(n): partial(_extent, name, n) for n in (1, 2, 3, 8, PAST_A_TILE) if n != old},
        )
    yield Edit("all", "extents", "equal-sizes", {"3": partial(_all_equal, 3)})
    for dtype in dict.fromkeys(
        buffer.dtype for buffer in all_buffers(program).values() if buffer.dtype in FLOATS
    ):
        yield Edit(
            "all",
            dtype,
            "types",
            {
                new: partial(_retyped, dtype, new)
                for new in ("float16", "int32", "float64", "int8")
                if new != dtype
            },
        )
    for block in plain_blocks(program):
        yield from _of_block(block, program)
    for buffer in program.allocs:
        uses = {
            "returned": partial(_returned, buffer.name),
            "read by a later block": partial(_copied, buffer.name, False),
            "read by an earlier block": partial(_copied, buffer.name, True),
        }
        yield Edit(re.sub(r"\W", "_", buffer.name), "also", "uses", uses)
