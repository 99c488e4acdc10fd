"""Step 1, analyse: the named conditions of the fusion. A refusal quotes the docstring."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from fusionverify.epilogue.site import Site, indexed_by_axes
from fusionverify.ir.errors import Declined
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Const, Expr, Load, Op, Var
from fusionverify.ir.walk import buffers_read, buffers_written, expressions, loads, subexpressions, variables

Condition: TypeAlias = Callable[[Site], bool]


def private_intermediate(site: Site) -> bool:
    """the intermediate must be allocated here, not a parameter"""
    return any(buffer.name == site.intermediate for buffer in site.program.allocs)


def single_consumer(site: Site) -> bool:
    """no other block may read the intermediate"""
    return site.intermediate not in buffers_read(site.others)


def single_producer(site: Site) -> bool:
    """no other block may write the intermediate"""
    return site.intermediate not in buffers_written(site.others) | {site.output}


def one_element(site: Site) -> bool:
    """the epilogue must read one element of the intermediate, in its value only, at an index that data does not decide"""
    nest = site.epilogue
    bounds = (expr for loop in nest.loops for expr in expressions(loop))
    elsewhere = [*nest.store.indices, *expressions(nest.block), *bounds]
    return len(set(site.results)) == 1 and all(map(is_static, (*site.results[0].indices, *elsewhere)))


def own_accumulator(site: Site) -> bool:
    """the reduction may read the intermediate only at the element that it updates"""
    reads = [load for load in loads(site.reduction.store.value) if load.buffer == site.intermediate]
    return set(reads) <= {site.accumulator} and site.intermediate not in buffers_read((site.init,))


def operands_unchanged(site: Site) -> bool:
    """no block between the two may write what the reduction reads"""
    return not buffers_written(site.between) & (buffers_read((site.reduction.block,)) - {site.intermediate})


def output_is_no_operand(site: Site) -> bool:
    """the reduction must not read the epilogue's output"""
    return site.output not in buffers_read((site.reduction.block,))


def _addends(expr: Expr, sign: int = 1) -> list[tuple[int, Expr]]:
    if isinstance(expr, Op) and expr.op in ("add", "sub"):
        return _addends(expr.args[0], sign) + _addends(expr.args[1], sign if expr.op == "add" else -sign)
    return [(sign, expr)]


def _adds_once(expr: Expr, value: Load) -> bool:
    return (1, value) in _addends(expr) and loads(expr).count(value) == 1


def sum_reducer(site: Site) -> bool:
    """only a sum can start from a bias; any reduction can be copied"""
    return isinstance(site.epilogue.store.value, Load) or _adds_once(
        site.reduction.store.value, site.accumulator
    )


def additive_epilogue(site: Site) -> bool:
    """the epilogue must add the result once to terms that do not depend on it"""
    return _adds_once(site.epilogue.store.value, site.results[0])


def bias_is_not_the_output(site: Site) -> bool:
    """the epilogue must not read its own output"""
    return site.output not in buffers_read((site.epilogue.store,))


def unconditional_epilogue(site: Site) -> bool:
    """the epilogue must have no predicate"""
    return site.epilogue.block.where is None


def same_domain(site: Site) -> bool:
    """the epilogue must visit each element of the result once, and write one element for it"""
    first, second, read = site.reduction, site.epilogue, site.results[0].indices
    if not all(
        indexed_by_axes(*pair)
        for pair in ((second, read), (second, second.store.indices), (first, site.init.indices))
    ):
        return False
    loops = {second.own_loop(axis) for axis in second.spatial}
    extents: list[dict[Expr, Expr]] = [
        {axis.var: axis.extent for axis in nest.spatial} for nest in (first, second)
    ]
    whole = None not in loops and len(loops) == len(second.loops) == len(second.spatial)
    return whole and all(extents[0][a] == extents[1][b] for a, b in zip(site.init.indices, read, strict=True))


def unguarded_read(site: Site) -> bool:
    """the epilogue must not guard its read by an index condition, since the reduction would run there too"""
    lazy = (e for e in subexpressions(site.epilogue.store.value) if isinstance(e, Op) and e.op == "if")
    guards = [e.args[0] for e in lazy if any(site.results[0] in loads(branch) for branch in e.args[1:])]
    return not guards or (same_domain(site) and unconditional_epilogue(site))


def no_recomputation(site: Site) -> bool:
    """each element of the result must be read at most once, or the reduction would be repeated"""
    used = set().union(*map(variables, site.results[0].indices))
    return all(
        axis.var.name in used or axis.extent == Const(1, axis.extent.dtype) for axis in site.epilogue.spatial
    )


def plain_loops(site: Site) -> bool:
    """each spatial axis of the reduction must have one loop of its own, and all loops must be serial"""
    nest = site.reduction
    own = {nest.own_loop(axis) for axis in nest.spatial}
    serial = all(loop.kind in ("serial", "unrolled") for loop in (*nest.loops, *site.epilogue.loops))
    whole = all(
        isinstance(index, Var) or index == read
        for index, read in zip(site.init.indices, site.results[0].indices, strict=True)
    )
    return None not in own and len(own) == len(nest.spatial) and serial and whole


LEGALITY: tuple[Condition, ...] = (
    *(private_intermediate, single_consumer, single_producer, one_element),
    *(own_accumulator, operands_unchanged, output_is_no_operand),
)
"""What any fusion needs."""

FOLDING: tuple[Condition, ...] = (
    sum_reducer,
    additive_epilogue,
    bias_is_not_the_output,
    unconditional_epilogue,
    same_domain,
)
"""What moving the epilogue into the init needs."""

NESTING: tuple[Condition, ...] = (unguarded_read, no_recomputation, plain_loops)
"""What applying the epilogue to a scalar accumulator needs."""


def first_failure(conditions: Iterable[Condition], site: Site) -> Condition | None:
    return next((condition for condition in conditions if not condition(site)), None)


def require(conditions: Iterable[Condition], site: Site) -> None:
    if failed := first_failure(conditions, site):
        raise Declined(f"{failed.__name__.replace('_', '-')}: {failed.__doc__}")
