"""What `analyze` and `fuse` share: the model that they are given, and how its study is shown."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusionverify.cli.output import say, say_json
from fusionverify.ir.errors import UsageError

if TYPE_CHECKING:
    from fusionverify.judge.verdict import Verdict
    from fusionverify.linear.models import Model
    from fusionverify.linear.records import Study, Survey

_MOST_WEIGHTS = 2**27


Source = Annotated[
    str | None,
    Argument(
        metavar="MODEL",
        help="An ONNX model, a .pt2, a Relax function, our .json, a weights file, or a checkpoint's folder.",
    ),
]
Dims = Annotated[str | None, Option(metavar="4,2,4", help="The widths of a chain, instead of MODEL.")]
Activations = Annotated[
    str | None,
    Option(
        "--activations",
        "--activation",
        metavar="relu,none",
        help="What stands between the layers: one name for all gaps, or one for each.",
    ),
]
Inputs = Annotated[
    Path | None, Option(metavar="FILE", help="Show each layer's output on these inputs (.npy, .npz, .json).")
]
Batch = Annotated[int, Option(min=1, metavar="N", help="The number of rows for the cost model.")]
Measure = Annotated[bool, Option("--measure", help="Also time both sides with NumPy.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every fact and every check.")]


def given_model(
    source: str | None, dims: str | None, activations: str | None, partial: bool = False
) -> "Model":
    from fusionverify.linear.models import of_widths, read_model

    gaps = [name.strip().lower() for name in activations.split(",")] if activations else []
    if (source is None) == (dims is None):
        raise UsageError("give either a MODEL or --dims")
    if dims is None:
        return read_model(source, gaps, partial)
    parts = re.split(r"\s*(?:,|x|×|→|->|\s)\s*", dims.strip())
    if len(parts) < 2 or not all(part.isdecimal() and len(part) < 12 and int(part) for part in parts):
        raise UsageError(f"--dims: expected two or more positive widths such as 4,2,4, and got {dims!r}")
    widths = list(map(int, parts))
    if max(a * b for k, a in enumerate(widths[:-1]) for b in widths[k + 1 :]) > _MOST_WEIGHTS:
        raise UsageError(
            f"--dims: a matrix is past the tensor size limit of {_MOST_WEIGHTS:,} elements for drawn weights"
        )
    return of_widths(widths, gaps)


def is_whole_model(path: object) -> bool:
    from fusionverify.adapters.registry import adapters

    return any(each.whole_models and str(path).lower().endswith(each.suffixes) for each in adapters())


def show_result(
    result: "Study | Survey", json: bool, verdict: "Verdict | None" = None, verbose: bool = False
) -> None:
    from fusionverify.ir import storage
    from fusionverify.linear.records import Study
    from fusionverify.report.study import as_json, show_study, show_survey

    if json:
        data = storage.plain(result) if isinstance(result, Study) else as_json(result)
        say_json(
            {
                "format": storage.FORMAT,
                **data,
                **({"verdict": verdict.verdict} if verdict is not None else {}),
            }
        )
    else:
        say(show_study(result, verbose) if isinstance(result, Study) else show_survey(result, verbose))
