"""Using Hypothesis to draw and to shrink, without letting it stop at the first failure."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.strategies import SearchStrategy

from fusionverify.campaign.batch import Batch, Job, cause_within, digest
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.strategies.space import Recipe, Space


class _Found(Exception):
    pass


@contextmanager
def _without_local_constants() -> Iterator[None]:
    """Hypothesis mixes in constants from the source files that are loaded, which would unsettle a seed."""
    original = getattr(providers, "_get_local_constants", None)
    if original is not None:
        providers._get_local_constants = Constants
    try:
        yield
    finally:
        if original is not None:
            providers._get_local_constants = original


def _run(
    strategy: SearchStrategy[Any], seed: int, count: int, phases: list[Phase], visit: Callable[[Any], None]
) -> None:
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        phases=phases,
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )

    @hypothesis.seed(seed)
    @settings
    @hypothesis.given(strategy)
    def each(value: Any) -> None:
        visit(value)

    with _without_local_constants():
        each()


def draw(strategy: SearchStrategy[Any], seed: int, count: int) -> list[Any]:
    values: list[Any] = []
    try:
        _run(strategy, seed, count, [Phase.generate], values.append)
    except Exception as error:
        raise UsageError(f"the strategy raised {one_line(error)}") from None
    return values


def smallest(strategy: SearchStrategy[Any], seed: int, count: int, fails: Callable[[Any], bool]) -> Any:
    """Shrink the first of the values that `draw` gives for these arguments that fails. None if none does."""
    found = [None]

    def visit(value: Any) -> None:
        if fails(value):
            found[0] = value
            raise _Found

    with suppress(_Found, Flaky):
        _run(strategy, seed, count, [Phase.generate, Phase.shrink], visit)
    return found[0]


_REPEAT_SHARE = 0.1
_MOST_ROUNDS = 20


def steered(job: Job, space: Space, batch: Batch) -> Iterator[Recipe]:
    """Draws that steer clear of the known causes, but for one in ten."""
    clear = space.narrowed(without=[cause[0] for cause in batch.known if len(cause) == 1])
    strategy, chance = clear.recipes(), random.Random(batch.seed)
    variants = {trait.name: trait.variants for trait in space.traits}
    usable = [cause for cause in batch.known if variants.keys() >= set(cause)]
    favoured = [name for name in batch.favoured if name in variants]
    seen: set[str] = set()
    left, shards = batch.draws, job.shard[1]
    for attempt in range(_MOST_ROUNDS * shards):
        for drawn in draw(strategy, digest((batch.seed, attempt)), max(left * shards * 17 // 16, 10)):
            chosen = dict(drawn)
            if favoured and chance.random() < 0.5:
                name = chance.choice(favoured)
                chosen.setdefault(name, chance.choice(variants[name]))
            while cause := cause_within(chosen.items(), usable):
                del chosen[chance.choice(cause)]
            if usable and chance.random() < _REPEAT_SHARE:
                chosen |= {name: chance.choice(variants[name]) for name in chance.choice(usable)}
            recipe = tuple((name, chosen[name]) for name in variants if name in chosen)
            if job.owns(recipe) and (repr(recipe) not in seen or attempt > 1):
                seen.add(repr(recipe))
                yield recipe
                if not (left := left - 1):
                    return
