"""The data model of `analyze` and `fuse`, and its text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from fusionverify.checks.facts import Check
from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.facts import Analysis
from fusionverify.ir.graph import Graph
from fusionverify.ir.shapes import infer
from fusionverify.report.text import harmless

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
    types, old = infer(graph), graph.names()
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


def show_value(value: Any) -> str:
    if isinstance(value, list):
        shown = [show_value(each) for each in value[:8]] + [f"… {len(value)} in all"] * (len(value) > 8)
        return f"[{', '.join(shown)}]"
    return f"{value:.6g}" if isinstance(value, float) else "unknown" if value is None else str(value)


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    sizes = [min(max(map(len, column)), 36) for column in zip(*rows, strict=True)]
    return (
        "  " + "  ".join(cell.ljust(size) for cell, size in zip(row, sizes, strict=True)).rstrip()
        for row in rows
    )


def show_study(study: Study) -> str:
    lines = [
        f"{study.name}: {' → '.join(map(str, study.widths))}",
        *(f"note: {note}" for note in study.notes),
    ]
    for title, arrays in (
        ("Fused parameters", study.fused or {"none": "nothing was fused"}),
        ("Layer outputs", study.layers),
    ):
        lines += (
            ["", title, *(f"  {name}: {show_value(values)}" for name, values in arrays.items())]
            if arrays
            else []
        )
    before, after = study.costs["before"], study.costs["after"]
    costs = [(key.replace("_", " "), show_value(before[key]), show_value(after[key])) for key in before]
    lines += ["", f"Costs at batch {study.batch}", *columns([("", "before", "after"), *costs])]
    facts = [(key, fact.level, show_value(fact.value), fact.source) for key, fact in study.facts.items()]
    lines += ["", "Facts", *columns(facts), "", "Checks"]
    words = {True: "passed", False: "FAILED", None: "undecided"}
    lines += columns(
        [
            (
                check.name,
                words[check.passed],
                check.detail + (f"; assumes: {'; '.join(check.lemmas)}" if check.lemmas else ""),
            )
            for check in (*study.checks, *study.undecided)
        ]
    )
    return harmless("\n".join(lines))
