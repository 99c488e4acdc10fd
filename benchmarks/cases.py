"""The cases of a fuzzing run, one at a time, so that each can be counted and given to another test."""

from collections.abc import Iterator
from functools import cache

from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import resolve_one, rewrite_of, strategy_of
from fusionverify.campaign.batch import Batch, BatchResult, Job
from fusionverify.campaign.drawing import draw
from fusionverify.campaign.plan import WINDOW, Plan, Progress
from fusionverify.campaign.source import EDITS
from fusionverify.findings.run import Tally
from fusionverify.ir.errors import Declined
from fusionverify.ir.programs import Program
from fusionverify.strategies.space import Recipe, Space, space_of

# For each kind of fault among the epilogue pairs, a cause that is of that kind.
CAUSE_OF_KIND = {
    "per-step": "relu",
    "addend": "second-addend",
    "start-value": "extremum-reducer",
    "types": "widening-cast",
    "precision": "narrowing-cast",
    "neighbours": "second-consumer",
    "domain": "partial-output",
    "indices": "transposed-read",
}


def default_space(target: Target) -> Space:
    space = space_of(strategy_of(target))
    assert space is not None
    return space


@cache
def named_space(name: str) -> Space:
    return default_space(resolve_one(name, None))


def generator_job(target: Target, seed: int, count: int) -> Job:
    """Without edits and examples, so that the default space can build every recipe."""
    return Job((target,), seed, count, without=(EDITS,))


def planned(target: Target, seed: int, count: int) -> Iterator[Batch]:
    """The batches of a run that finds nothing: the sweep, and then draws."""
    plan = Plan(generator_job(target, seed, count), target, WINDOW, Progress())
    while (batch := plan.next_batch()) is not None:
        yield batch
        plan.absorb(batch, BatchResult(Tally(cases=len(batch.recipes) + batch.draws)))


def recipes(space: Space, batch: Batch) -> list[Recipe]:
    return list(batch.recipes) or draw(space.recipes(), batch.seed, batch.draws)


def in_order(target: Target, seed: int, count: int) -> Iterator[Recipe]:
    space = default_space(target)
    for batch in planned(target, seed, count):
        yield from recipes(space, batch)


def rewritten(target: Target, before: Program) -> Program | None:
    """None if the rewrite declines."""
    try:
        after: Program = rewrite_of(target)(before)
    except Declined:
        return None
    return None if after == before else after
