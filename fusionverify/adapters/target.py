"""A rewrite under test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Target:
    """`rewrite` and `strategy` are the objects themselves, or `module:name` to import them when needed.

    `documented` maps a trait to what the compiler's own manual says about the failure that it causes.
    Where the backend is slow, one passing case in `native_every` also runs on it, and so do each new kind of
    result and every case of the sweep that has at most `native_traits` traits.
    With `fusion`, `rewrite` is an analyzer, whose guarantees must survive that fusion.
    `modules` are what `rewrite` imports when it is called. They are imported once, before workers fork.
    `passes` lists the passes that `rewrite(program, without=names)` can switch off, in the order they run.
    `examples` is the `module:name` of a function that gives plain programs by name, to be edited.
    `end_to_end` names the entry point through which users reach the rewrite. Each finding is tried there too.
    `steps` is the `module:name` of a function that lists the steps which `rewrite` could take on a user's program.
    With `is_opt_in`, the compiler runs the rewrite only when an option asks for it.
    """

    name: str
    form: str
    rewrite: str | Callable[..., Any]
    strategy: Any = None
    summary: str = ""
    documented: Mapping[str, str] = field(default_factory=dict)
    native_every: int = 500
    native_traits: int = 0
    fusion: str | Callable[..., Any] | None = None
    modules: tuple[str, ...] = ()
    passes: Callable[[], Sequence[str]] | None = None
    examples: str = ""
    end_to_end: str = ""
    is_opt_in: bool = False
    steps: str = ""

    @property
    def is_analyzer(self) -> bool:
        return self.fusion is not None


def location_of(function: object) -> str | None:
    """Where another process can import a rewrite from."""
    if isinstance(location := getattr(function, "location", function), str):
        return location or None
    code, name = getattr(function, "__code__", None), getattr(function, "__qualname__", "")
    return f"{code.co_filename}:{name}" if code and name.isidentifier() else None
