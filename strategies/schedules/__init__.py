"""Loop programs with a short sequence of schedule steps."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from hypothesis import strategies as st

from fusionverify.ir.errors import UsageError
from fusionverify.ir.steps import Scheduled
from fusionverify.strategies.schedules.primitives import build_case, possible_steps
from fusionverify.strategies.schedules.traits import PRIMITIVE, TRAITS, TRAITS_OF
from fusionverify.strategies.space import Trait, generator


def schedules(
    primitive: str | None = None,
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
    extra: Iterable[Trait] = (),
) -> st.SearchStrategy[Scheduled]:
    """Valid programs with steps that end in `primitive`. Without one, the trait `primitive` chooses it."""
    if primitive is None:
        traits = [PRIMITIVE, *TRAITS]
    elif primitive in TRAITS_OF:
        traits = [trait for trait in TRAITS if trait.name in TRAITS_OF[primitive]]
    else:
        raise UsageError(f"unknown primitive {primitive!r}: choose from {', '.join(TRAITS_OF)}")
    build = partial(build_case, primitive or "compute_inline")
    return generator(build, (*traits, *extra), only=only, without=without, always=always)


for_primitive = SimpleNamespace(**{name: partial(schedules, name) for name in TRAITS_OF})
steps_of = SimpleNamespace(
    **{name: partial(possible_steps, name) for name in (*TRAITS_OF, "fuse_reduction_epilogue")}
)
