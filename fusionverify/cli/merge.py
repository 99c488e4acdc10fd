"""`fuse --adapter` and `check --adapter`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusionverify.cli.output import say, say_json, say_verdict
from fusionverify.ir.errors import UsageError

if TYPE_CHECKING:
    from fusionverify.linear.merging import Merge

AdapterPath = Annotated[
    Path | None, Option("--adapter", metavar="DIR", help="A PEFT LoRA adapter: its folder, or its file.")
]
_MOST_ROWS, _MUCH = 12, 0.05


def refuse_beside_adapter(**options: object) -> None:
    if given := next((name for name, value in options.items() if value), None):
        raise UsageError(f"--{given.replace('_', '-')} cannot be used with --adapter")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 or not share else "<0.01%"


def _summary(merge: "Merge") -> list[str]:
    weights = merge.weights
    types = " and ".join(sorted({each.dtype for each in weights}))
    rank = max(each.update_rank_upper_bound for each in weights)
    lines = [
        f"{len(weights)} merged; each update has rank {rank} at most, which does not bound the merged weight",
        f"{types} rounds away {_percent(merge.rounded_away)} of the update by norm, "
        f"and {_percent(merge.unchanged)} of the updated elements keep their old value",
    ]
    if merge.rounded_away > _MUCH:
        lines.append("to keep more of it, merge into a float32 copy of the model, or leave the adapter apart")
    shown = sorted(weights, key=lambda each: -each.rounded_away) if weights[_MOST_ROWS:] else weights
    width = max(len("weight"), *(len(each.name) for each in shown[:_MOST_ROWS]))
    lines += ["", f"{'weight':{width}}  update rank  scale     rounded away  unchanged"]
    lines += [
        f"{each.name:{width}}  ≤ {each.update_rank_upper_bound:<9}  {each.scale:<8.4g}  "
        f"{_percent(each.rounded_away):12}  {_percent(each.unchanged / max(1, each.updated))}"
        for each in shown[:_MOST_ROWS]
    ]
    if weights[_MOST_ROWS:]:
        lines.append(f"and {len(weights) - _MOST_ROWS} that lose less, which --json lists")
    if merge.replaced:
        lines.append(
            f"taken whole from the adapter: {', '.join(merge.replaced[:4])}"
            + ", …" * bool(merge.replaced[4:])
        )
    return [*lines, ""]


def fuse_adapter(source: str | None, adapter: Path, out: Path, json: bool) -> int:
    from fusionverify.findings.text import as_line
    from fusionverify.ir import storage
    from fusionverify.judge.verdict import exit_code
    from fusionverify.linear.merging import merge_adapter

    if source is None:
        raise UsageError("--adapter needs the MODEL to merge it into")
    merge = merge_adapter(Path(source), adapter, out)
    verdict = merge.verdict
    if json:
        say_json(
            {
                "format": storage.FORMAT,
                "name": source,
                "written": str(out) if verdict.passed else None,
                **{field: getattr(verdict, field) for field in ("verdict", "detail", "notes")},
                **{field: getattr(merge, field) for field in ("rounded_away", "unchanged", "replaced")},
                "weights": [storage.plain(each) for each in merge.weights],
            }
        )
    else:
        say("\n".join(map(as_line, _summary(merge))))
        say_verdict(str(out), verdict, json)
    return exit_code([verdict.verdict])


def check_adapter(paths: Sequence[str], adapter: Path, json: bool) -> int:
    from fusionverify.judge.verdict import exit_code
    from fusionverify.linear.checks.merges import check_merge
    from fusionverify.linear.placing import open_model, place

    if len(paths) != 2:
        raise UsageError("with --adapter, give two checkpoints: BASE MERGED")
    base, merged = map(Path, paths)
    classes = open_model(merged).config.get("architectures")
    verdict = check_merge(place(base, adapter, classes if isinstance(classes, list) else ()), merged)
    say_verdict(paths[1], verdict, json)
    return exit_code([verdict.verdict])
