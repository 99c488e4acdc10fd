"""The steps that lead up to each primitive, and the primitive itself."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fusionverify.ir.loops import Block, For, Loops, Stmt
from fusionverify.ir.steps import Scheduled, Step, loop
from fusionverify.ir.walk import children, statements
from fusionverify.strategies.schedules.nest import Nest
from fusionverify.strategies.schedules.program import build_program
from fusionverify.strategies.schedules.traits import TRAITS_OF

Traits: TypeAlias = Mapping[str, Any]


def _cache(block: str) -> Step:
    return Step("cache_write", (block, 0, "local"))


def _cached(block: str, traits: Traits) -> list[Step]:
    return [_cache(block)] if "after-cache-write" in traits else []


def _move(primitive: str, block: str, nest: Nest, traits: Traits) -> Step:
    keywords = {"preserve_unit_loops": True} if "unit-loops" in traits else {}
    return Step(primitive, (block, nest.at(traits.get("inner-loop"))), keywords)


def _compute_inline(program: Loops, traits: Traits) -> list[Step]:
    moved = "after-reverse-compute-at" in traits
    steps = Nest(program, "epilogue", traits).steps
    steps += [Step("reverse_compute_at", ("stage", loop("reduce", 0)))] * moved
    return [*steps, Step("compute_inline", ("stage",))]


def _reverse_compute_inline(program: Loops, traits: Traits) -> list[Step]:
    steps = Nest(program, "stage", traits).steps
    return [*_cached("stage", traits), *steps, Step("reverse_compute_inline", ("epilogue",))]


def _compute_at(program: Loops, traits: Traits) -> list[Step]:
    nest = Nest(program, "epilogue", traits)
    producer = "temp_local" if "after-cache-write" in traits else "reduce"
    return [*_cached("reduce", traits), *nest.steps, _move("compute_at", producer, nest, traits)]


def _reverse_compute_at(program: Loops, traits: Traits) -> list[Step]:
    host = "epilogue" if "no-producer" in traits else "reduce"
    if "no-producer" in traits:
        block = "reduce"
    else:
        block = "temp_local" if "after-cache-write" in traits else "epilogue"
    nest = Nest(program, host, traits)
    return [*_cached("reduce", traits), *nest.steps, _move("reverse_compute_at", block, nest, traits)]


def _decompose_reduction(program: Loops, traits: Traits) -> list[Step]:
    # compute_at does not take a block that writes an output, and dropping a mask is a fault of its own.
    moved = "after-compute-at" in traits and not traits.keys() & {"intermediate-output", "masked-steps"}
    nest = Nest(program, "epilogue" if moved else "reduce", traits)
    steps = nest.steps + [Step("compute_at", ("reduce", nest.at("innermost")))] * moved
    depth = nest.above_reduction(traits.get("inner-loop"))
    return [*steps, Step("decompose_reduction", ("reduce", loop("reduce", depth)))]


def _rfactor(program: Loops, traits: Traits) -> list[Step]:
    nest = Nest(program, "reduce", traits)
    factor = Step("rfactor", (nest.at("reduction"), traits.get("factor-axis", 0)))
    return [*_cached("reduce", traits), *nest.steps, factor]


def _cache_write(program: Loops, traits: Traits) -> list[Step]:
    # reverse_compute_at takes only complete blocks and reductions, and a block without an init is neither.
    moved = "after-reverse-compute-at" in traits and "no-init" not in traits
    nest = Nest(program, "reduce", traits)
    steps = nest.steps + [Step("reverse_compute_at", ("epilogue", nest.at("spatial")))] * moved
    return [*steps, _cache("reduce")]


def _bind(program: Loops, traits: Traits) -> list[Step]:
    """The rows go to blocks, and another loop to threads. With `shared-stage`, both stages are one kernel."""
    nest, then = Nest(program, "reduce", traits), traits.get("after-bind")
    inner = nest.at(traits.get("bound-loop", "spatial"))
    rows = [Step("bind", (nest.at(None), "blockIdx.x"))] * (inner != nest.at(None))
    if "shared-stage" in traits:
        joined = Step("reverse_compute_at", ("epilogue", nest.at(None)))
        threads = (Step("bind", (each, "threadIdx.x")) for each in (inner, loop("epilogue", 1)))
        return [*nest.steps, joined, *rows, Step("set_scope", ("reduce", 0, "shared")), *threads]
    axis = "vthread.x" if "virtual-threads" in traits else "threadIdx.x"
    steps = [*nest.steps, *rows, Step("bind", (inner, axis))]
    further = {
        "decompose_reduction": ("reduce", loop("reduce", nest.above_reduction("innermost"))),
        "reverse_compute_at": ("epilogue", inner),
        "compute_at": ("reduce", loop("epilogue", 0)),
        "rfactor": (nest.at("reduction"), 0),
        "cache_write": _cache("reduce").args,
    }
    steps += [Step("bind", (loop("epilogue", 0), "blockIdx.x"))] * (then != "reverse_compute_at")
    return [*steps, Step(then, further[then])] if then else steps


_STEPS: dict[str, Callable[[Loops, Traits], list[Step]]] = {
    "compute_inline": _compute_inline,
    "reverse_compute_inline": _reverse_compute_inline,
    "compute_at": _compute_at,
    "reverse_compute_at": _reverse_compute_at,
    "decompose_reduction": _decompose_reduction,
    "rfactor": _rfactor,
    "cache_write": _cache_write,
    "bind": _bind,
}


def build_case(default: str, chosen: Traits) -> Scheduled:
    """Traits that do not bear on the primitive are ignored."""
    primitive = chosen.get("primitive", default)
    traits = {name: variant for name, variant in chosen.items() if name in TRAITS_OF[primitive]}
    program = build_program(traits, staged=primitive.endswith("inline") or "no-producer" in traits)
    return Scheduled(program, tuple(_STEPS[primitive](program, traits)))


def _depths(body: Sequence[Stmt], depth: int = 0) -> Iterator[tuple[str, int]]:
    """Each innermost block, with the number of loops around it."""
    for stmt in body:
        if isinstance(stmt, Block) and not any(isinstance(each, Block) for each in statements(stmt.body)):
            yield stmt.name, depth
        else:
            yield from _depths(children(stmt), depth + isinstance(stmt, For))


def possible_steps(primitive: str, program: Loops) -> list[Step]:
    """The primitive with each block and loop of any program. It may well decline most of them."""
    depths = dict(_depths(program.body))
    loops = [(host, loop(host, depth)) for host, count in depths.items() for depth in range(count)]
    arguments: Iterable[tuple[Any, ...]]
    if primitive.endswith("_at"):
        arguments = ((block, at) for block in depths for host, at in loops if host != block)
    elif primitive == "fuse_reduction_epilogue":
        arguments = itertools.permutations(depths, 2)
    elif primitive.endswith("inline"):
        arguments = ((block,) for block in depths)
    elif primitive == "bind":
        arguments = ((at, axis) for _, at in loops for axis in ("threadIdx.x", "blockIdx.x", "vthread.x"))
    elif primitive == "cache_write":
        arguments = (_cache(block).args for block in depths)
    else:
        arguments = ((at, 0) if primitive == "rfactor" else (host, at) for host, at in loops)
    return [Step(primitive, each) for each in arguments]
