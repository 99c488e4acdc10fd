"""The programs next to a finding's, whose verdicts show which guard is missing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from fusionverify.campaign.source import Source
from fusionverify.findings.guards import Guard, Neighbour, missing_guards
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits import is_edit
from fusionverify.strategies.space import Recipe, Space

_MOST_VARIANTS = 5


def _recipe(space: Space, variants: Mapping[str, Any]) -> Recipe:
    """A stored finding has its variants as text. One that was drawn freely is then left out."""
    found = []
    for trait in (each for each in space.traits if each.name in variants):
        given = variants[trait.name]
        listed = [each for each in trait.variants if str(each) == str(given)]
        found += [(trait.name, each) for each in (listed or [given] * (not isinstance(given, str)))[:1]]
    return tuple(found)


def guards_of(
    source: Source, case: object, variants: Mapping[str, Any], judged: Callable[[Case], Verdict]
) -> tuple[Guard, ...]:
    """Each part of the cause is dropped in turn, and tried in its other variants."""
    if not isinstance(case, Case) or not variants or not (source.space or source.near):
        return ()
    space = source.home(tuple(variants.items()))
    recipe, example = _recipe(space, variants), source.near.get(next(iter(variants)).partition(".")[0])

    def neighbour(near: Recipe) -> Iterator[Neighbour]:
        is_example = example and not any(is_edit(name) for name, _ in near)
        built = example.base.build(()) if example and is_example else space.build(near)
        if isinstance(built, Case) and built != case:
            verdict = Verdict("unknown")
            with suppress(OutOfTime):
                verdict = judged(built)
            yield Neighbour(built, "wrong" if verdict.failed else verdict.verdict)

    respects = []
    for trait in (each for each in space.traits if each.name in variants):
        rest = tuple(each for each in recipe if each[0] != trait.name)
        others = (
            tuple((dict(rest) | {trait.name: each}).items()) for each in trait.variants[:_MOST_VARIANTS]
        )
        if plain := [*neighbour(rest)] or [*neighbour(())]:
            respects.append([*plain, *(found for near in others for found in neighbour(near))])
    return missing_guards(case, respects)
