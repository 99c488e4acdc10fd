"""The data model of `analyze` and `fuse` on a whole ONNX model, and its text."""

from typing import Any

from msgspec import Struct

from fusionverify.ir import storage
from fusionverify.report.study import Study, columns, show_study
from fusionverify.report.text import harmless


class Chain(Struct):
    """A single layer that was never fused has no `study`. `flops_saved` is that of the best grouping."""

    input: str
    output: str
    widths: list[int]
    bottleneck: int
    study: Study | None = None
    pays: bool = False
    flops_saved: int = 0


class Survey(Struct):
    name: str
    whole: Study | None
    chains: list[Chain]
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
        return 1 if 1 in codes else max(codes, default=0)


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


def _fusing(chain: Chain) -> str:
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
