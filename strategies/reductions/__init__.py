"""Reductions followed by an epilogue."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hypothesis import strategies as st

from fusionverify.ir.loops import Loops
from fusionverify.strategies.reductions.program import build_program
from fusionverify.strategies.reductions.traits import TRAITS
from fusionverify.strategies.space import Trait, generator


def reduction_epilogues(
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
    extra: Iterable[Trait] = (),
) -> st.SearchStrategy[Loops]:
    """Valid loop programs with two blocks named `reduce` and `epilogue`. The base is `D = A @ B + C`."""
    return generator(build_program, (*TRAITS, *extra), only=only, without=without, always=always)
