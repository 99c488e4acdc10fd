"""Traits, and the space of programs that they span."""

import difflib
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from hypothesis import strategies as st

from fusionverify.ir.errors import UsageError

Recipe: TypeAlias = tuple[tuple[str, Any], ...]
"""(trait, variant) pairs, in the order of the space's traits."""

_MOST_TRAITS = 6
_SLOT = struct.Struct(">BHH")
_EMPTY_BELOW = 128
_ATTRIBUTE = "fusionverify_space"


@dataclass(frozen=True)
class Trait:
    """One departure from the plain program, with its variants, simplest first.

    `free` draws further variants. `apply(program, variant)` changes a program that is already built;
    without it, the space's `build` function gives the trait its meaning.
    """

    name: str
    variants: Sequence[Any] = (True,)
    category: str = "other"
    free: st.SearchStrategy[Any] | None = field(default=None, compare=False)
    apply: Callable[[Any, Any], Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.variants, str) or not self.variants:
            raise UsageError(f"the trait {self.name!r} needs a list of variants, and got {self.variants!r}")


def in_category(category: str, *traits: Trait) -> list[Trait]:
    return [replace(trait, category=category) for trait in traits]


@dataclass(frozen=True)
class Space:
    """`known` holds every trait, `traits` those that vary, and `always` those that are part of the base.

    A run also tries generic edits on the programs of an `editable` space.
    """

    builder: Callable[[Mapping[str, Any]], Any]
    known: tuple[Trait, ...]
    traits: tuple[Trait, ...]
    always: Recipe = ()
    editable: bool = False

    def build(self, recipe: Recipe) -> Any:
        chosen = dict(self.always + recipe)
        program = self.builder(chosen)
        for trait in self.known:
            if trait.apply and trait.name in chosen:
                program = trait.apply(program, chosen[trait.name])
        return program

    def has(self, recipe: Recipe) -> bool:
        return {name for name, _ in recipe} <= {trait.name for trait in self.traits}

    def narrowed(self, only: Collection[str] | None = None, without: Collection[str] = ()) -> "Space":
        """Names are those of traits or of categories."""

        def among(trait: Trait, names: Collection[str]) -> bool:
            return trait.name in names or trait.category in names

        kept = (t for t in self.traits if (only is None or among(t, only)) and not among(t, without))
        return replace(self, traits=tuple(kept))

    def recipes(self) -> st.SearchStrategy[Recipe]:
        """All slots come in one string of bytes. From separate draws, Hypothesis would spend most of its time
        on copying one into another, which only repeats a trait. A slot shrinks to empty on its own.
        """
        traits, size = self.traits, _SLOT.size * min(_MOST_TRAITS, 2 * len(self.traits))
        slots = st.binary(min_size=size, max_size=size)

        @st.composite
        def draw_recipe(draw: st.DrawFn) -> Recipe:
            chosen: dict[int, Any] = {}
            for filling, position, variant in _SLOT.iter_unpack(draw(slots)):
                if filling >= _EMPTY_BELOW:
                    trait = traits[position % len(traits)]
                    variant %= len(trait.variants) + 2 * (trait.free is not None)
                    chosen[position % len(traits)] = (
                        draw(trait.free)
                        if trait.free is not None and variant >= len(trait.variants)
                        else trait.variants[variant]
                    )
            return tuple((traits[at].name, chosen[at]) for at in sorted(chosen))

        return draw_recipe()


def check_names(names: Iterable[str], traits: Iterable[Trait]) -> None:
    known = sorted({name for trait in traits for name in (trait.name, trait.category)})
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 3)
            hint = (
                f"did you mean {' or '.join(close)}?"
                if close
                else "`fusionverify targets --traits` lists them"
            )
            raise UsageError(f"unknown trait {name!r}: {hint}")


def from_traits(
    build: Callable[[Mapping[str, Any]], Any],
    traits: Iterable[Trait],
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
) -> st.SearchStrategy[Any]:
    """A strategy for the programs that `build` makes from a mapping of trait names to variants.

    `only` and `without` name the traits or categories that vary. `always` fixes traits in every program.
    """
    known, fixed = tuple(traits), dict(always or {})
    if isinstance(only, str) or isinstance(without, str):
        raise UsageError(f"`only` and `without` take lists of names, and got the string {only or without!r}")
    if len({trait.name for trait in known}) != len(known):
        raise UsageError("two traits have the same name")
    check_names([*(only or ()), *without, *fixed], known)
    for trait in known:
        if trait.name in fixed and trait.free is None and fixed[trait.name] not in trait.variants:
            raise UsageError(
                f"{trait.name} has no variant {fixed[trait.name]!r}: choose from {list(trait.variants)}"
            )
    space = Space(build, known, known, tuple(fixed.items())).narrowed(only, [*without, *fixed])
    strategy = space.recipes().map(space.build)
    setattr(strategy, _ATTRIBUTE, space)
    return strategy


def generator(
    build: Callable[[Mapping[str, Any]], Any],
    traits: Iterable[Trait],
    *,
    only: Collection[str] | None,
    without: Collection[str],
    always: Mapping[str, Any] | None,
) -> st.SearchStrategy[Any]:
    """One of our own. An edit could bring back what a caller has left out, so only the whole of it is edited."""
    strategy = from_traits(build, traits, only=only, without=without, always=always)
    space = replace(vars(strategy)[_ATTRIBUTE], editable=only is None and not without and not always)
    setattr(strategy, _ATTRIBUTE, space)
    return strategy


def space_of(strategy: st.SearchStrategy[Any]) -> Space | None:
    """None for a strategy that was not made from traits, or that was mapped or filtered since."""
    found: Space | None = vars(strategy).get(_ATTRIBUTE)
    return found
