"""The data model of `analyze` and `fuse`."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import types_of
from fusionverify.linear.checks import Check
from fusionverify.linear.facts import Analysis

_LARGEST_LISTED = 4096


class FactRecord(Struct):
    value: Any
    level: str
    source: str


class CheckRecord(Struct):
    name: str
    passed: bool | None
    detail: str
    lemmas: tuple[str, ...]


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
        return 3 if any(check.name == "numeric" for check in self.undecided) else 0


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
    types, old = types_of(graph), graph.names()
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

    `kind` is that of a `Chain`. `flops_saved` is that of the best grouping. A single layer has no `rank`.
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
        is_one_chain = [chain.widths for chain in self.chains] == [self.whole.widths]
        return {self.name: self.whole} | ({} if is_one_chain else parts)

    @property
    def exit_code(self) -> int:
        codes = {study.exit_code for study in self.studies.values()}
        codes |= {1 for chain in self.chains for check in chain.checks if check.passed is False}
        codes |= {3 for chain in self.chains for check in chain.checks if check.name == "numeric"}
        return 1 if 1 in codes else max(codes, default=0)
