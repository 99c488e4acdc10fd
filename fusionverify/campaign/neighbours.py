"""The programs next to a finding's, whose verdicts show which guard is missing."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from fusionverify.campaign.source import Source
from fusionverify.findings.aspects import aspects
from fusionverify.findings.guards import Guard, Neighbour, missing_guards, operators_of
from fusionverify.ir.graph import Graph
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import OutOfTime
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits import is_edit
from fusionverify.strategies.edits.graphs import labels
from fusionverify.strategies.nearby import around
from fusionverify.strategies.space import Recipe, Space, Trait

_MOST_VARIANTS, _MOST_MENDS = 5, 60
_MENDS = ("value", "swapped-operands", "shape")


def _recipe(space: Space, variants: Mapping[str, Any]) -> Recipe:
    """A stored finding has its variants as text. One that was drawn freely is then left out."""
    found = []
    for trait in (each for each in space.traits if each.name in variants):
        given = variants[trait.name]
        listed = [each for each in trait.variants if str(each) == str(given)]
        found += [(trait.name, each) for each in (listed or [given] * (not isinstance(given, str)))[:1]]
    return tuple(found)


def _nearest(space: Space, case: Graph, rest: Recipe, trait: Trait) -> list[Recipe]:
    """Those with another trait in the place of this one that have the same operators, the most alike first."""
    others = (
        each for each in space.traits if each.category == trait.category and each.name not in dict(rest)
    )
    own, found = set(aspects(case)), []
    for recipe in ((*rest, (each.name, v)) for each in others if each is not trait for v in each.variants):
        if isinstance(built := space.build(recipe), Graph) and operators_of(built) == operators_of(case):
            found.append((len(own ^ set(aspects(built))), recipe))
    return [recipe for _, recipe in sorted(found, key=lambda entry: entry[0])[:_MOST_VARIANTS]]


class Neighbours:
    """`fires` says whether the guilty pass changes a program."""

    def __init__(
        self, source: Source, form: str, judged: Callable[[Case], Verdict], fires: Callable[[Graph], bool]
    ) -> None:
        self._source, self._form, self._judged, self._fires = source, form, judged, fires

    def _tried(self, case: Case, built: object) -> Iterator[Neighbour]:
        if isinstance(built, Case) and built != case:
            verdict = Verdict("unknown")
            with suppress(OutOfTime):
                verdict = self._judged(built)
            yield Neighbour(built, "wrong" if verdict.failed else verdict.verdict)

    def _does_fire(self, case: Case) -> bool:
        with suppress(OutOfTime):
            return isinstance(case, Graph) and self._fires(case)
        return False

    def guards(self, case: object, variants: Mapping[str, Any]) -> tuple[Guard, ...]:
        """Each part of the cause is dropped in turn, and tried in its other variants."""
        source = self._source
        if not isinstance(case, Case) or not variants or not (source.space or source.near):
            return ()
        space = source.home(tuple(variants.items()))
        recipe, example = _recipe(space, variants), source.near.get(next(iter(variants)).partition(".")[0])

        def tried(near: Recipe) -> Iterator[Neighbour]:
            is_example = not any(is_edit(name) for name, _ in near)
            return self._tried(case, example.base.build(()) if example and is_example else space.build(near))

        respects, stated = [], list[Guard]()
        for trait in (each for each in space.traits if each.name in variants):
            rest = tuple(each for each in recipe if each[0] != trait.name)
            others = (tuple((dict(rest) | {trait.name: v}).items()) for v in trait.variants[:_MOST_VARIANTS])
            plain = [*tried(rest)] or [*tried(())]
            # A generator's trait may bring a whole pattern, whose right form is then not the program without it.
            brought = operators_of(case) - operators_of(plain[0].case) if plain else None
            if brought and isinstance(case, Graph) and not is_edit(trait.name):
                twins = (each for near in _nearest(space, case, rest, trait) for each in tried(near))
                right = (e for e in twins if e.verdict in ("proved", "tested") and self._does_fire(e.case))
                plain = [*itertools.islice(right, 1)] or self._mended(
                    case, {name.lower() for name in brought}
                )
            if brought and trait.category == "attributes" and is_edit(trait.name):
                # With this attribute the node is read as another operator, so there is nothing to compare.
                site, _, name = trait.name.rpartition(".")[2].partition(":")
                subject = f"`{name}` of {site.partition('#')[0].replace('all', 'each node')}"
                stated.append(Guard("attribute", subject, (), (str(variants[trait.name]),)))
            elif plain:
                alike = (each for near in others for each in tried(near))
                respects.append(
                    [*plain, *(e for e in alike if not brought or operators_of(e.case) == operators_of(case))]
                )
        return (*stated, *missing_guards(case, respects))

    def _mended(self, case: Graph, operators: set[str]) -> list[Neighbour]:
        """The first edit of one of these operators under which the pass fires and is right."""
        near, tries = around(case, self._form), itertools.count()
        sites = {
            label
            for label in labels(case).values()
            if label.partition("#")[0].replace("_", "").lower() in operators
        }

        def is_wanted(trait: Trait) -> bool:
            site, _, what = trait.name.partition(":")
            return site.partition("[")[0] in (*sites, "all") and (
                trait.category == "attributes" or what in _MENDS
            )

        edits = [
            (trait.name, k, each)
            for trait in filter(is_wanted, near.edits)
            for k, each in enumerate(trait.variants)
        ]
        for name, _, variant in sorted(edits, key=lambda edit: edit[1]):
            # Nearly anything is right once it is multiplied by zero.
            is_trivial = variant == "0" and name.endswith(":value") and not name.startswith(("add", "sub"))
            if is_trivial or not isinstance(built := near.space.build(((name, variant),)), Graph):
                continue
            for found in self._tried(case, built):
                if found.verdict in ("proved", "tested") and self._does_fire(built):
                    return [found]
            if next(tries) > _MOST_MENDS:
                break
        return []
