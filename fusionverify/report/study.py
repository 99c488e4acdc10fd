"""The text of `analyze` and `fuse`."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusionverify.findings.text import harmless
from fusionverify.ir import storage
from fusionverify.linear.records import FoundChain, Study, Survey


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


def as_json(survey: Survey) -> dict[str, Any]:
    """Without a whole, `facts` and `checks` are those of the chains, named `<output>/<name>`."""
    data, whole = storage.plain(survey), storage.plain(survey.whole) or {}
    del data["whole"]
    parts = [(chain["output"], chain["study"]) for chain in data["chains"] if chain["study"]]
    gathered = {
        "facts": {f"{at}/{name}": fact for at, study in parts for name, fact in study["facts"].items()},
        "checks": [{**c, "name": f"{at}/{c['name']}"} for at, study in parts for c in study["checks"]],
    }
    notes = list(dict.fromkeys([*survey.notes, *whole.get("notes", ())]))
    return {**gathered, **data, **whole, "notes": notes}


def _fusing(chain: FoundChain) -> str:
    if chain.study is None or len(chain.widths) == 2:
        return "a single layer" if chain.study is None else "fused already"
    before, after = (int(chain.study.costs[side]["flops"]) for side in ("before", "after"))
    if not chain.study.fused:
        return "the product cannot be stored"
    whole = f"{before} → {after} flops ({(after - before) / before:+.0%})"
    if chain.pays and chain.flops_saved > before - after:
        return f"{whole}; fusing a part of it saves {chain.flops_saved}"
    return f"{whole}: {'pays' if chain.pays else 'does not pay'}"


def show_survey(survey: Survey) -> str:
    rows = [
        (" → ".join(map(str, chain.widths)), str(chain.bottleneck), _fusing(chain), chain.output)
        for chain in survey.chains
    ]
    several = sum(len(chain.widths) > 2 for chain in survey.chains)
    lines = [
        f"{survey.name}: {several} chains of Linear layers, and {len(rows) - several} single layers",
        *(f"note: {note}" for note in survey.notes),
        *(columns([("widths", "bottleneck", "fusing", "output"), *rows]) if rows else ()),
    ]
    return "\n\n".join([harmless("\n".join(lines)), *map(show_study, survey.studies.values())])
