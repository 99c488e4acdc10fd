"""Seeing the groups of graph passes that someone else's `torch.compile` runs."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fusionverify.adapters.protocol import Call
from fusionverify.adapters.torch import modules, private, rewrites


def _call(group: str, before: modules.Listing, after: modules.Listing) -> Call:
    name, place = f"torch.{group}", f"{rewrites.__name__}:{group}"
    if modules.are_same(before, after):
        return Call(name, "declined")
    # A pass may make new placeholders, which stand for the same inputs.
    old, new = (modules.assembled(side._replace(arguments=before.arguments)) for side in (before, after))
    new = modules.declare(rewrites.runnable(new), modules.arguments(old))
    return Call(name, "", old, new, place, again=getattr(rewrites, group))


@contextmanager
def watching(report: Callable[[Call], None]) -> Iterator[None]:
    """The steps are judged at the end, since a compilation runs in modes that a check must not inherit."""
    seen: list[tuple[str, modules.Listing | None, modules.Listing | None]] = []

    def listed(gm: Any) -> modules.Listing | None:
        try:
            return modules.listing(gm)
        except Exception:  # Watching must never change the outcome of what it watches.
            return None

    def wrap(group: str, passes: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(passes)
        def watched(gm: Any, *args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            before, result = listed(gm), passes(gm, *args, **keywords)
            seen.append((group, before, listed(gm if result is None else result)))
            return result

        return watched

    try:
        with private.around_groups(wrap):
            yield
    finally:
        for group, before, after in seen:
            try:
                assert before and after and None not in before.arguments
                call = _call(group, before, after)
            except Exception:
                call = Call(f"torch.{group}", "skipped")
            report(call)
