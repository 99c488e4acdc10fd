"""The block named `reduce`."""

from fusionverify.ir.build import cast, const, load, nest, op, with_regions
from fusionverify.ir.dtypes import FLOATS, limits
from fusionverify.ir.loops import Axis, Block, Buffer, Const, Expr, Load, Stmt, Store, Var
from fusionverify.strategies.reductions.draft import Draft, axis_var, literal


def reduction(draft: Draft) -> tuple[tuple[Stmt, ...], Buffer]:
    """The loop nest, and the intermediate that it writes."""
    term = _term(draft)
    reducer = (
        draft["logical-reducer"]
        or draft["extremum-reducer"]
        or ("mul" if "product-reducer" in draft else "add")
    )
    if "logical-reducer" in draft:
        term = op("gt", term, 0)
    temp = Buffer("temp", tuple(draft.sizes[axis] for axis in draft.spatial), term.dtype)
    own = load(temp, *map(axis_var, draft.spatial))
    if "recurrence" in draft:
        earlier = own if draft["recurrence"] == "own-element" else load(temp, *own.indices[:-1], 0)
        term = op("min", term, earlier)
    init = Store(temp.name, own.indices, _start(draft, reducer, term.dtype))
    return _nest(draft, init, Store(temp.name, own.indices, op(reducer, own, term))), temp


def _start(draft: Draft, reducer: str, dtype: str) -> Expr:
    if draft["start-value"] == "tensor":
        return draft.tensor("S", draft.spatial, dtype)
    if "start-value" in draft:
        return literal(draft["start-value"], dtype)
    low, high = limits(dtype)
    return const({"add": 0, "or": 0, "mul": 1, "and": 1, "max": low, "min": high}[reducer], dtype)


def _term(draft: Draft) -> Expr:
    stored = draft["narrow-operands"] or draft.dtype
    if stored in FLOATS and draft.dtype not in FLOATS:
        stored = "int8"
    batch = [axis for axis in draft.spatial if axis == "b"]
    if "convolution" in draft:
        left = cast(_window(draft, batch, stored), draft.dtype)
    else:
        left = cast(draft.tensor("A", [*batch, "i", *draft.reducing], stored), draft.dtype)
    match draft["row-wise"]:
        case None:
            return op(
                "mul", left, cast(draft.tensor("B", [*batch, *draft.reducing, "j"], stored), draft.dtype)
            )
        case "squares":
            return op("mul", left, left)
        case "exponentials" if draft.dtype in FLOATS:
            return op("exp", left)
    return left


def _window(draft: Draft, batch: list[str], dtype: str) -> Expr:
    """The input of a one-dimensional convolution whose position is `i` and whose tap is `k`."""
    sizes, stride = draft.sizes, 2 if draft["convolution"] == "strided" else 1
    position: Expr = op(
        "add", op("mul", axis_var("i"), stride) if stride > 1 else axis_var("i"), axis_var("k")
    )
    length = (sizes["i"] - 1) * stride + sizes["k"]
    padded = draft["convolution"] == "padded"
    rest = draft.reducing[1:]
    shape = [*(sizes[axis] for axis in batch), max(length - padded, 1), *(sizes[axis] for axis in rest)]
    index = op("sub", position, 1) if padded else position
    value: Load = load(draft.param("A", shape, dtype), *map(axis_var, batch), index, *map(axis_var, rest))
    return op("if", op("ge", position, 1), value, const(0, dtype)) if padded else value


def _nest(draft: Draft, init: Store, step: Store) -> tuple[Stmt, ...]:
    order = draft.spatial + draft.reducing
    tiled = {"reduction": "k", "spatial": "i"}.get(draft["tiled"])
    loops: list[tuple[Var, Expr]] = []
    bindings: dict[str, Expr] = {}
    guards: list[Expr] = []
    for axis in draft.reducing + draft.spatial if "reduction-outermost" in draft else order:
        size = draft.sizes[axis]
        if axis == tiled:
            outer, inner = Var(f"{axis}_0"), Var(f"{axis}_1")
            loops += [(outer, Const(-(-size // 3))), (inner, Const(3))]
            bindings[axis] = op("add", op("mul", outer, 3), inner)
            guards += [op("lt", bindings[axis], size)] * bool(size % 3)
        else:
            loops.append((Var(axis), Const(size)))
            bindings[axis] = Var(axis)
    if "masked-steps" in draft:
        guards.append(op("lt", bindings["k"], max(draft.sizes["k"] - 1, 1)))
    where = op("and", *guards) if len(guards) > 1 else next(iter(guards), None)
    axes = tuple(
        Axis(axis_var(a), "spatial" if a in draft.spatial else "reduce", Const(draft.sizes[a]), bindings[a])
        for a in order
    )
    return nest(loops, (with_regions(Block("reduce", axes, (step,), (init,), where)),))
