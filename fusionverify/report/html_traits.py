"""Which traits, and pairs of traits, a run reached and made fire."""

from typing import NamedTuple

from fusionverify.findings.run import TargetRun


class TraitCoverage(NamedTuple):
    name: str
    cases: int
    fired: int

    @property
    def state(self) -> str:
        return "fired" if self.fired else "reached" if self.cases else "unreached"


class Coverage(NamedTuple):
    """`partners` maps a trait to the others that it was drawn with."""

    traits: list[TraitCoverage]
    pairs: list[TraitCoverage]
    partners: dict[str, list[TraitCoverage]]


def coverage(target: TargetRun) -> Coverage:
    names = dict.fromkeys([*target.all_traits, *(key for key in target.traits if "+" not in key)])
    traits = [TraitCoverage(name, *target.traits.get(name, (0, 0))) for name in names]
    pairs = [TraitCoverage(key, *counts) for key, counts in sorted(target.traits.items()) if "+" in key]
    partners: dict[str, list[TraitCoverage]] = {}
    for pair in pairs:
        first, _, second = pair.name.partition("+")
        partners.setdefault(first, []).append(pair._replace(name=second))
    return Coverage(traits, pairs, partners)
