"""`fusionverify targets`."""

from typing import Annotated, Any

from typer import Option

from fusionverify.cli.options import Json
from fusionverify.cli.output import say_json


def targets(
    traits: Annotated[bool, Option("--traits", help="List the traits of the generators instead.")] = False,
    json: Json = False,
) -> int:
    """List the rewrites that can be fuzzed by name."""
    from fusionverify.adapters.targets import registered
    from fusionverify.report.terminal import console, table

    rows = (
        _traits()
        if traits
        else [
            {"name": name, "form": "-", "summary": f"unavailable: {target}"}
            if isinstance(target, str)
            else {"name": name, "form": target.form, "summary": target.summary}
            for name, target in registered().items()
        ]
    )
    if json:
        say_json(rows)
    else:
        console().print(table(list(rows[0]), (list(row.values()) for row in rows)))
    return 0


def _traits() -> list[dict[str, Any]]:
    from fusionverify import strategies
    from fusionverify.strategies.space import space_of

    spaces = {
        name: space_of(getattr(strategies, name)())
        for name in ("reduction_epilogues", "linear_chains", "matrix_products", "onnx_graphs", "schedules")
    }
    return [
        {
            "strategy": name,
            "category": trait.category,
            "trait": trait.name,
            "variants": ", ".join(str(variant) for variant in trait.variants if variant is not True),
        }
        for name, space in spaces.items()
        for trait in (space.traits if space else ())
    ]
