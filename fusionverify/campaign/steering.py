"""The recipes of a batch that is drawn, not swept."""

import random
from collections.abc import Iterator

from fusionverify.campaign.batch import Batch, cause_within, digest
from fusionverify.campaign.drawing import draw
from fusionverify.campaign.job import Job
from fusionverify.strategies.space import Recipe, Space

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
