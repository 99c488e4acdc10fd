"""One edit at one site."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

CATEGORIES = (
    "sizes",
    "equal-sizes",
    "types",
    "attributes",
    "operands",
    "operators",
    "constants",
    "uses",
    "spelling",
)
"""In the order in which edits are applied, so that a later one sees the sizes and types that it must fit."""


class Edit(NamedTuple):
    """Each of the `options` is a variant in words, simplest first, with the function that makes it.

    That function may raise `InapplicableEdit`.
    """

    site: str
    what: str
    category: str
    options: Mapping[Any, Callable[[Any], Any]]
