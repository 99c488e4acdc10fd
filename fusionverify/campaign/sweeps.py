"""The order in which single traits and pairs of them are tried, which ignores the seed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from fusionverify.campaign.batch import Cause, cause_within, digest
from fusionverify.strategies.space import Recipe, Trait

T = TypeVar("T")
FIRED, DECLINED, INVALID = range(3)
_MOST_PAIRS, _MOST_BEHIND_KNOWN = 2500, 600


def in_turn(streams: Iterable[Iterable[T]], costs: Sequence[int] = ()) -> Iterator[T]:
    """One of each, until all have ended. A stream of cost n has a turn in every n-th round."""
    left = dict(enumerate(map(iter, streams)))
    for number in itertools.count(1):
        if not left:
            return
        for key in [key for key in left if not costs or number % costs[key] == 0]:
            for item in left[key]:
                yield item
                break
            else:
                del left[key]


def single_edits(edits: Sequence[Trait]) -> list[Recipe]:
    """First variants come first, so that a short run sees some of each kind.

    Among them, attributes, siblings and sizes lead, since those are what a pattern most often forgets to check.
    """

    def rank(trait: Trait) -> int:
        is_setting = trait.category == "attributes" or trait.name.endswith(":operator")
        return 0 if is_setting else 1 if trait.category == "sizes" else 2

    entries = (
        ((k, rank(trait), digest(trait.name)), ((trait.name, variant),))
        for trait in edits
        for k, variant in enumerate(trait.variants)
    )
    return [recipe for _, recipe in sorted(entries, key=lambda entry: entry[0])]


def _ordered(entries: Iterable[tuple[tuple[int, ...], Recipe]], known: Sequence[Cause]) -> list[Recipe]:
    """Pairs that hold a known cause come last. They can only show a second fault behind it."""
    recipes = [recipe for _, recipe in sorted(entries, key=lambda entry: entry[0])]
    clear = (recipe for recipe in recipes if cause_within(recipe, known) is None)
    behind = (recipe for recipe in recipes if cause_within(recipe, known) is not None)
    return [*itertools.islice(clear, _MOST_PAIRS), *itertools.islice(behind, _MOST_BEHIND_KNOWN)]


def trait_pairs(traits: Sequence[Trait], known: Sequence[Cause]) -> list[Recipe]:
    """Pairs of first variants come first, in an order that mixes the traits.

    Two traits of one category are the likeliest to meet in one node, so those pairs lead.
    """
    entries = (
        ((i + j, i + j > 0 or a.category != b.category, digest((a.name, b.name))), ((a.name, x), (b.name, y)))
        for a, b in itertools.combinations(traits, 2)
        for (i, x), (j, y) in itertools.product(enumerate(a.variants), enumerate(b.variants))
    )
    return _ordered(entries, known)


def edit_pairs(
    traits: Sequence[Trait], first_edit: int, outcome: Callable[[Recipe], int], known: Sequence[Cause]
) -> list[Recipe]:
    """Equal sizes with anything come first, and then pairs of which both, or one, let the pass fire alone.

    The traits before `first_edit` are those of a generator, whose own pairs have their own sweep.
    """
    singles = [
        (at, k, trait, (trait.name, variant), result, digest(trait.name))
        for at, trait in enumerate(traits)
        for k, variant in enumerate(trait.variants)
        if (result := outcome(((trait.name, variant),))) != INVALID
    ]

    def entries() -> Iterator[tuple[tuple[int, ...], Recipe]]:
        for (at, i, a, x, one, left), (to, j, b, y, other, right) in itertools.combinations(singles, 2):
            if at != to and to >= first_edit:
                reveals = (a.category == "equal-sizes" and not i) or (b.category == "equal-sizes" and not j)
                if reveals or one + other < 2 * DECLINED:
                    yield (0 if reveals else 1 + one + other, i + j, left ^ right), (x, y)

    return _ordered(entries(), known)
