"""Using Hypothesis to draw and to shrink, without letting it stop at the first failure."""

import itertools
import random
import unittest
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy, tuples

from fusionverify.campaign.batch import Batch, Job, cause_within, digest
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.strategies.space import Recipe, Space

_TRIES_FOR_EACH, _LONGEST = 20, 8192


class _Found(Exception):
    pass


def _test(strategy: SearchStrategy[Any], visit: Callable[[Any], None], database: Any = None) -> Any:
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        phases=[Phase.reuse, Phase.shrink],
        database=database,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def each(value: Any) -> None:
        visit(value)

    return each


def _choices(seed: int, count: int) -> Iterator[bytes]:
    """Hypothesis's own generator mixes in constants from the source files that are loaded, which unsettles a seed.

    So it gets its choices as bytes. Zeros make the simple choice, and some of the strings have many.
    """
    chance = np.random.default_rng(seed)
    for number in range(count * _TRIES_FOR_EACH):
        kept = chance.random(_LONGEST) < (1, 1, 1, 0.7, 0.4)[number % 5]
        yield (chance.integers(0, 256, _LONGEST, np.uint8) * kept).tobytes()


def draw(strategy: SearchStrategy[Any], seed: int, count: int) -> list[Any]:
    values: list[Any] = []
    feed = _test(strategy, values.append).hypothesis.fuzz_one_input
    try:
        for choices in _choices(seed, count):
            if feed(choices) is not None and len(values) == count:
                break
    except Exception as error:
        raise UsageError(f"the strategy raised {one_line(error)}") from None
    if not values:
        raise UsageError(f"the strategy gave no value in {count * _TRIES_FOR_EACH} tries")
    return values


def smallest(strategy: SearchStrategy[Any], seed: int, count: int, fails: Callable[[Any], bool]) -> Any:
    """Shrink the first of the values that `draw` gives for these arguments that fails. None if none does."""
    found, seen = [None], itertools.count(1)

    def visit(value: Any) -> None:
        if fails(value):
            found[0] = value
            raise _Found

    test = _test(strategy, visit, InMemoryExampleDatabase())
    with suppress(_Found):
        for choices in _choices(seed, count):
            if test.hypothesis.fuzz_one_input(choices) is not None and next(seen) == count:
                return None
    with suppress(_Found, Flaky, unittest.SkipTest):
        test()
    return found[0]


_REPEAT_SHARE, _DULL_SHARE = 0.1, 0.15
_MOST_ROUNDS = 20
# Hypothesis takes longer to begin and end a case than to draw a recipe, so each case gives several.
_AT_ONCE = 8


def steered(job: Job, space: Space, batch: Batch) -> Iterator[Recipe]:
    """Draws that steer clear of the known causes, but for one in ten."""
    clear = space.narrowed(without=[cause[0] for cause in batch.known if len(cause) == 1])
    strategy, chance = tuples(*[clear.recipes()] * _AT_ONCE), random.Random(batch.seed)
    variants = {trait.name: trait.variants for trait in space.traits}
    usable = [cause for cause in batch.known if cause and variants.keys() >= set(cause)]
    favoured = [name for name in batch.favoured if name in variants]
    seen: set[str] = set()
    left, shards = batch.draws, job.shard[1]
    for attempt in range(_MOST_ROUNDS * shards):
        groups = draw(strategy, digest((batch.seed, attempt)), left * shards * 17 // 16 // _AT_ONCE + 1)
        for drawn in itertools.chain.from_iterable(groups):
            chosen = dict(
                each for each in drawn if digest((each,)) not in batch.dull or chance.random() < _DULL_SHARE
            )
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
