"""Options that several commands share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fusionverify.ir.errors import UsageError

Json = Annotated[bool, typer.Option("--json", help="Put only JSON on standard output.")]
Form = Annotated[
    str | None,
    typer.Option(metavar="F", help="What your own function takes: tir, relax, onnx, loops or graph."),
]
Reports = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Also write the HTML and the other reports here.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=1,128", help="The shape of an input, or one symbolic size. Repeat it for several."
    ),
]
Timeout = Annotated[str, typer.Option(metavar="T", help="The longest that one check may take.")]
StrictIeee = Annotated[
    bool, typer.Option("--strict-ieee", help="Count differences at NaN, infinity and signed zero.")
]

StrictStability = Annotated[
    bool,
    typer.Option(
        "--strict-stability/--no-strict-stability",
        help="Count overflow and cancellation that only AFTER has.",
    ),
]

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds(text: str, flag: str) -> float:
    """Durations such as 90, 60s, 10m and 1h30m."""
    part = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|)\s*"
    cleaned = text.strip().lower()
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, cleaned))
    if len(cleaned) > 20 or not re.fullmatch(f"(?:{part})+", cleaned) or total <= 0:
        raise UsageError(f"{flag}: expected a positive duration such as 60s, 10m or 1h, and got {text!r}")
    return total


def shapes(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """`x=1,128`, `x:1x128`, `batch=2`, or several in one text as in `x=1,8,mask=1,8`."""
    entry = r"([^=,;\s][^=]*?)\s*[=:]\s*[\[(]?(\d{1,9}(?:\s*[,x×]\s*\d{1,9})*)[\])]?(?:[,;\s]+|$)"
    found: dict[str, tuple[int, ...]] = {}
    for text in map(str.strip, texts):
        parts = re.findall(entry, text)
        sizes = {name: tuple(map(int, re.findall(r"\d+", numbers))) for name, numbers in parts}
        if not parts or re.sub(entry, "", text) or not all(map(all, sizes.values())):
            raise UsageError(
                f"--shape: expected positive sizes as in input_ids=1,128 or batch=2, and got {text!r}"
            )
        found |= sizes
    return found
