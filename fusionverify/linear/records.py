"""The data model of `analyze` and `fuse`."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.graph import Graph
from fusionverify.linear.checks import Check
from fusionverify.linear.clock import OUT_OF_TIME
from fusionverify.linear.facts import GUESSED, RANK_BOUND, Analysis
from fusionverify.linear.gaps import types_across_gaps

_LARGEST_LISTED = 4096
NO_WHOLE = "no facts about the model as a whole"


class FactRecord(Struct):
    value: Any
    level: str
    source: str


class CheckRecord(Struct):
    name: str
    passed: bool | None
    detail: str
    lemmas: tuple[str, ...]

    @property
    def is_inconclusive(self) -> bool:
        """Whether the command exits 3 for it: the judge gave no verdict, or the time ran out."""
        return self.passed is None and (self.name == "numeric" or self.detail == OUT_OF_TIME)


class Study(Struct):
    """`facts` are those of the fused graph. A check that decided nothing is in `undecided`, not in `checks`."""

    name: str
    widths: list[int]
    facts: dict[str, FactRecord]
    checks: list[CheckRecord]
    undecided: list[CheckRecord]
    batch: int
    costs: dict[str, dict[str, float]]
    fused: dict[str, Any]
    layers: dict[str, Any]
    notes: list[str]

    @property
    def exit_code(self) -> int:
        if not all(check.passed for check in self.checks):
            return 1
        return 3 if any(check.is_inconclusive for check in self.undecided) else 0


def _listed(values: Array, shown: bool = True) -> Any:
    return (
        widest(values).tolist()
        if shown and values.size <= _LARGEST_LISTED
        else f"{values.dtype.name}{list(values.shape)}"
    )


def study_of(
    name: str,
    graph: Graph,
    fused: Graph,
    facts: Analysis,
    checks: Sequence[Check],
    costs: dict[str, dict[str, float]],
    batch: int,
    layers: Mapping[str, Array],
    notes: list[str],
    has_weights: bool,
) -> Study:
    types, old = types_across_gaps(graph), graph.names()
    widths = [
        types[value].shape[-1]
        for value in (graph.inputs[0].name, *(n.output for n in graph.nodes if n.op == "linear"))
    ]
    records = [CheckRecord(*check[:4]) for check in checks]
    return Study(
        name,
        widths,
        {key: FactRecord(*fact) for key, fact in facts.items()},
        [record for record in records if record.passed is not None],
        [record for record in records if record.passed is None],
        batch,
        costs,
        {key: _listed(values, has_weights) for key, values in fused.weights.items() if key not in old},
        {key: _listed(values) for key, values in layers.items()},
        notes,
    )


class FoundChain(Struct):
    """Only layers that can be fused as they stand, or were, have a `study`, and then its facts and checks.

    `kind` and `is_guess` are those of a `Chain`. `flops_saved` is that of the best grouping. A single layer has
    no `rank`.
    """

    input: str
    output: str
    widths: list[int]
    bottleneck: int
    study: Study | None = None
    pays: bool = False
    flops_saved: int = 0
    kind: str = "layers"
    rank: int | None = None
    singular_values: list[float] = []
    checks: list[CheckRecord] = []
    is_guess: bool = False

    @property
    def facts(self) -> dict[str, FactRecord]:
        if self.study:
            return self.study.facts
        facts = {RANK_BOUND: FactRecord(self.bottleneck, "guaranteed", "the least width")}
        if self.is_guess:
            facts[RANK_BOUND] = FactRecord(self.bottleneck, "possible", GUESSED)
        if self.rank is not None:
            facts["matrix_rank"] = FactRecord(self.rank, "observed", "from the SVD of the factors in float64")
            facts["singular_values"] = FactRecord(self.singular_values, "observed", "up to the bound")
        return facts

    @property
    def is_single(self) -> bool:
        """One layer that was never fused."""
        return len(self.widths) == 2 and self.study is None and not self.checks

    @property
    def all_checks(self) -> list[CheckRecord]:
        return [*self.study.checks, *self.study.undecided] if self.study else self.checks


class Survey(Struct):
    name: str
    whole: Study | None
    chains: list[FoundChain]
    notes: list[str]

    @property
    def studies(self) -> dict[str, Study]:
        """The whole, and the chains that are not all of it."""
        parts = {chain.output: chain.study for chain in self.chains if chain.study}
        if self.whole is None:
            return parts
        return {self.name: self.whole} | ({} if self.is_one_chain else parts)

    @property
    def is_one_chain(self) -> bool:
        return self.whole is not None and [chain.widths for chain in self.chains] == [self.whole.widths]

    @property
    def chain_checks(self) -> list[CheckRecord]:
        """Those that belong to no study, named `<output>/<name>`."""
        return [replace(c, name=f"{chain.output}/{c.name}") for chain in self.chains for c in chain.checks]

    @property
    def all_checks(self) -> list[CheckRecord]:
        """Each once. Those of a chain are named `<output>/<name>`."""
        return [
            check if study is self.whole else replace(check, name=f"{at}/{check.name}")
            for at, study in self.studies.items()
            for check in (*study.checks, *study.undecided)
        ] + self.chain_checks

    @property
    def exit_code(self) -> int:
        codes = {study.exit_code for study in self.studies.values()}
        codes |= {1 for chain in self.chains for check in chain.checks if check.passed is False}
        codes |= {3 for chain in self.chains for check in chain.checks if check.is_inconclusive}
        return 1 if 1 in codes else max(codes, default=0)
