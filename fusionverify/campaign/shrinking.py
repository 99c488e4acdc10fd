"""The candidates by which the reducer takes a failing recipe to its cause."""

from collections.abc import Iterator
from typing import Any

from fusionverify.strategies.space import Recipe, Space


def simpler_recipes(space: Space, recipe: Recipe) -> Iterator[Recipe]:
    """With fewer traits first, and then with simpler variants."""
    if len(recipe) > 2:
        yield from ((each,) for each in recipe)
    for at in range(len(recipe)):
        yield recipe[:at] + recipe[at + 1 :]
    variants = {trait.name: list(trait.variants) for trait in space.traits}
    for at, (name, value) in enumerate(recipe):
        listed = variants[name]
        options = listed[: listed.index(value)] if value in listed else [*listed, *_parts(value)]
        yield from ((*recipe[:at], (name, option), *recipe[at + 1 :]) for option in options)


def _parts(value: Any) -> Iterator[Any]:
    """Smaller free values: the branches of a tree `(operator, *branches)`, or lower sizes."""
    if not isinstance(value, tuple):
        return
    is_tree = bool(value) and isinstance(value[0], str)
    if is_tree:
        yield from (branch for branch in value[1:] if isinstance(branch, tuple))
    for at, item in enumerate(value):
        if is_tree and isinstance(item, tuple):
            options = [*item[1:], *_parts(item)]
        else:
            options = [item - 1] if not is_tree and isinstance(item, int) and item > 1 else []
        yield from ((*value[:at], option, *value[at + 1 :]) for option in options)
