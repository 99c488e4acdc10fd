"""The programs next to a finding's, whose verdicts show which guard is missing."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from fusionverify.adapters.protocol import Dialect
from fusionverify.adapters.registry import dialect
from fusionverify.campaign.source import Source
from fusionverify.findings.guards.graph_facts import as_written, operators_of
from fusionverify.findings.guards.guard import Guard
from fusionverify.findings.guards.inference import Neighbour, facts_of, missing_guards, with_amends
from fusionverify.ir.graph import Graph
from fusionverify.ir.steps import Case, Scheduled
from fusionverify.judge.effort import OutOfTime
from fusionverify.strategies.edits import is_edit, program_of
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.edits.graphs import labels
from fusionverify.strategies.nearby import around
from fusionverify.strategies.space import Recipe, Space, Trait

_MOST_VARIANTS, _MOST_MENDS, _MOST_AMENDS = 5, 60, 4
_MENDS = ("attributes", "value", "swapped-operands", "shape", "leading-axes", "types")


def _recipe(space: Space, variants: Mapping[str, Any]) -> Recipe:
    """A stored finding has its variants as text. One that was drawn freely is then left out."""
    found = []
    for trait in (each for each in space.traits if each.name in variants):
        given = variants[trait.name]
        listed = [each for each in trait.variants if str(each) == str(given)]
        found += [(trait.name, each) for each in (listed or [given] * (not isinstance(given, str)))[:1]]
    return tuple(found)


def _nearest(space: Space, case: Graph, rest: Recipe, trait: Trait, tool: Dialect) -> list[Recipe]:
    """Those with another trait in the place of this one that have the same operators, the most alike first."""
    others = (
        each for each in space.traits if each.category == trait.category and each.name not in dict(rest)
    )
    own, found = set(facts_of(case, tool)), []
    for recipe in ((*rest, (each.name, v)) for each in others if each is not trait for v in each.variants):
        if isinstance(built := space.build(recipe), Graph) and operators_of(built, tool) == operators_of(
            case, tool
        ):
            found.append((len(own ^ set(facts_of(built, tool))), recipe))
    return [recipe for _, recipe in sorted(found, key=lambda entry: entry[0])[:_MOST_VARIANTS]]


class Neighbours:
    """`fires` says whether the guilty pass changes a program."""

    def __init__(
        self, source: Source, form: str, judged: Callable[[Case], Neighbour], fires: Callable[[Graph], bool]
    ) -> None:
        self._source, self._form, self._judged, self._fires = source, form, judged, fires
        self._tool = dialect(form)

    def _operators(self, case: Case) -> Counter[str]:
        return operators_of(case, self._tool) if isinstance(case, Graph) else Counter()

    def _tried(self, case: Case, built: object) -> Iterator[Neighbour]:
        if isinstance(built, Case) and built != case:
            yield self._judged(built)

    def _if_valid(self, case: Case) -> Neighbour:
        valid = accepted(self._form, program_of(case))
        return Neighbour(case, "unknown") if valid is None else self._judged(valid)

    def _does_fire(self, case: Case) -> bool:
        with suppress(OutOfTime):
            return isinstance(case, Graph) and self._fires(case)
        return False

    def guards(
        self,
        case: object,
        variants: Mapping[str, Any],
        touched: Callable[[Case], Collection[str]],
        known: Iterable[str],
    ) -> tuple[Guard, ...]:
        """Each part of the cause is dropped in turn, and tried in its other variants.

        `touched` gives the operators that the pass changes in a program. The `known` edits fail in the same pass.
        """
        source = self._source
        if not isinstance(case, Case) or not variants or not (source.space or source.near):
            return ()
        space = source.home(tuple(variants.items()))
        recipe, example = _recipe(space, variants), source.near.get(next(iter(variants)).partition(".")[0])

        def tried(near: Recipe) -> Iterator[Neighbour]:
            is_example = not any(is_edit(name) for name, _ in near)
            return self._tried(case, example.base.build(()) if example and is_example else space.build(near))

        respects: list[list[Neighbour]] = []
        for trait in (each for each in space.traits if each.name in variants):
            rest = tuple(each for each in recipe if each[0] != trait.name)
            others = (tuple((dict(rest) | {trait.name: v}).items()) for v in trait.variants[:_MOST_VARIANTS])
            plain = [*tried(rest)] or [*tried(())]
            # A generator's trait may bring a whole pattern, whose right form is then not the program without it.
            brought = self._operators(case) - self._operators(plain[0].case) if plain else None
            if brought and isinstance(case, Graph) and not is_edit(trait.name):
                twins = (
                    each for near in _nearest(space, case, rest, trait, self._tool) for each in tried(near)
                )
                right = (e for e in twins if e.is_right and self._does_fire(e.case))
                plain = [*itertools.islice(right, 1)]
            if plain:
                alike = (each for near in others for each in tried(near))
                is_whole = not brought or trait.name.endswith(":operator")
                own = self._operators(case)
                respects.append([*plain, *(e for e in alike if is_whole or self._operators(e.case) == own)])
        failing = self._judged(case).case if isinstance(case, Scheduled) else case
        # A pass that crashes shows what it works on only on a neighbour.
        cases = (respect[0].case for respect in respects if respect[0].is_right)
        operators = touched(case) or touched(next(cases, case))
        found = missing_guards(failing, respects, self._tool, self._if_valid, operators)
        if isinstance(case, Graph) and not all(map(is_edit, variants)) and not _is_crisp(found):
            # A generator's trait changes several things at once, and an edit of the failing program only one.
            mends = self._mended(case, set(operators) or set(self._operators(case)))
            closer = missing_guards(case, [mends] * bool(mends), self._tool, self._if_valid, operators)
            if closer[:1] and closer[0].separates:
                return (*closer, *(replace(each, respect=0, separates=False) for each in found))
        if isinstance(case, Graph) and found and len(variants) == 1 and all(map(is_edit, variants)):
            return with_amends(found, case, self._amends(case, variants, known), self._tool)
        return found

    def _amends(self, case: Case, variants: Mapping[str, Any], known: Iterable[str]) -> Iterator[Case]:
        """For each of the edits that are `known` to fail too, a variant that makes the failing program right."""
        space = self._source.home(tuple(variants.items()))
        recipe, names = _recipe(space, variants), set(known) - set(variants)
        for trait in [each for each in space.traits if each.name in names and _is_setting(each)][
            :_MOST_AMENDS
        ]:
            for variant in trait.variants[: 2 * _MOST_VARIANTS]:
                if not _is_trivial(trait, variant):
                    found = next(self._tried(case, space.build((*recipe, (trait.name, variant)))), None)
                    if found and found.is_right and self._does_fire(found.case):
                        yield found.case
                        break

    def _mended(self, case: Graph, operators: Collection[str]) -> list[Neighbour]:
        """The first edit at one of these operators under which the pass fires and is right, and its other variants."""
        near, written = around(case, self._form), as_written(case, self._tool)
        nodes = [node for node in written.nodes if self._tool.names(node, written).operator in operators]
        names = labels(case)
        sites = {
            "all",
            *(names.get(node.output) for node in nodes),
            *(x for n in nodes for x in n.inputs if x not in names),
        }

        def place(trait: Trait) -> int | None:
            site, _, what = trait.name.partition(":")
            kind = what if what in _MENDS else trait.category
            return _MENDS.index(kind) if kind in _MENDS and site.partition("[")[0] in sites else None

        def built(trait: Trait, variant: Any) -> object:
            return near.space.build(((trait.name, variant),))

        edits = [
            ((trait.name.endswith("swapped-operands"), k // 2, at), trait, variant)
            for trait in near.edits
            if (at := place(trait)) is not None
            for k, variant in enumerate(trait.variants)
            if not _is_trivial(trait, variant)
        ]
        valid = (
            (trait, each, built(trait, each)) for _, trait, each in sorted(edits, key=lambda edit: edit[0])
        )
        for trait, variant, graph in itertools.islice((each for each in valid if each[2]), _MOST_MENDS):
            for found in self._tried(case, graph):
                if found.is_right and self._does_fire(found.case):
                    others = (
                        built(trait, each) for each in trait.variants[:_MOST_VARIANTS] if each != variant
                    )
                    return [found, *(each for other in others for each in self._tried(case, other))]
        return []


def _is_trivial(trait: Trait, variant: object) -> bool:
    """Nearly anything is right once it is multiplied by zero."""
    site, _, what = trait.name.rpartition(".")[2].partition(":")
    return (what, variant) == ("value", "0") and not site.startswith(("add", "sub"))


def _is_setting(trait: Trait) -> bool:
    """Whether it edits an attribute, a size, or the value or shape of an operand."""
    return trait.category in ("attributes", "sizes") or trait.name.endswith((":value", ":shape"))


def _is_crisp(guards: Sequence[Guard]) -> bool:
    """Whether one respect alone has right neighbours, and a guard of it separates them from the wrong ones."""
    telling = [each for each in guards if each.right]
    return len({each.respect for each in telling}) == 1 and telling[0].separates
