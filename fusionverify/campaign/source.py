"""Where one target's cases come from: its strategy, and the programs near that or near its examples."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.sources import load
from fusionverify.adapters.subject import Subject
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import strategy_of
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.steps import Case
from fusionverify.strategies.edits import Neighbourhood, is_edit
from fusionverify.strategies.edits.edit import CATEGORIES
from fusionverify.strategies.nearby import around, examples_of
from fusionverify.strategies.space import Recipe, Space, Trait, space_of

EDITS = "edits"
"""For `--trait` and `--without-trait`: every edit, and the built-in examples."""


def as_case(value: object) -> Case | Subject:
    try:
        if not isinstance(value, str | os.PathLike):
            return value if isinstance(value, Case) else load(value)
    except UsageError:
        pass
    raise UsageError(
        f"the strategy must give programs, ours or a compiler's, and gave a {type(value).__name__}"
    )


class Source:
    """`space` is that of a generator, and `strategy` is set if that has no traits.

    `near` has the neighbourhood of each example by its name. That of the generator, or of a lone example, has none.
    """

    def __init__(
        self, target: Target, only: Collection[str] | None = None, without: Collection[str] = ()
    ) -> None:
        self._only, self._without = only, without
        strategy = None if target.examples and target.strategy is None else strategy_of(target)
        whole, own = None if strategy is None else space_of(strategy), examples_of(strategy)
        self.is_users, self.known = bool(own), list(whole.known if whole else ())
        self.strategy: Any = None if whole or own else strategy
        self.space = whole and whole.narrowed(only, without)
        programs = {each.name: each.program for each in own} or (
            load_object(target.examples)() if target.examples else {}
        )
        self.known += (Trait(name) for name in (*programs, EDITS, *CATEGORIES))
        self.near: dict[str, Neighbourhood] = {}
        # A category that the generator has too narrows the generator, and brings in no edits.
        categories = set(CATEGORIES).difference(trait.category for trait in (whole.traits if whole else ()))
        wants_edits = only is None or any(
            name == EDITS or name in categories or is_edit(name) for name in only
        )
        if self.space and self.space.editable and wants_edits and not without and not target.is_analyzer:
            self.near[""] = Neighbourhood(self.space, target.form)
        for name, program in programs.items():
            if own or ((wants_edits or name in (only or ())) and not {name, EDITS} & set(without)):
                key = name if len(own) != 1 else ""
                self.near[key] = around(program, target.form, key)
        if self.space is None and "" in self.near:
            self.space = self.near[""].base

    def edits(self, name: str) -> list[Trait]:
        def among(trait: Trait, names: Collection[str]) -> bool:
            return not {trait.name, trait.category, name, EDITS}.isdisjoint(names)

        return [
            trait
            for trait in self.near[name].edits
            if (self._only is None or among(trait, self._only)) and not among(trait, self._without)
        ]

    def edited(self, name: str) -> Space:
        """The space to draw from."""
        return replace(self.near[name].space, traits=(*self.near[name].base.traits, *self.edits(name)))

    def home(self, recipe: Recipe) -> Space:
        """The space that has the traits of this recipe."""
        name = recipe[0][0].partition(".")[0] if recipe else ""
        near = self.near.get(name) or self.near.get("")
        if (
            near
            and any(is_edit(trait) for trait, _ in recipe)
            and not (self.space and self.space.has(recipe))
        ):
            return near.space
        if near and near.name:
            return near.plain
        return self.space or next(iter(self.near.values())).plain

    def build(self, space: Space, recipe: Recipe) -> Any:
        """None for edits that give no valid program."""
        try:
            built = space.build(recipe)
        except Exception as error:
            raise UsageError(
                f"building the program with traits {dict(recipe)} raised {one_line(error)}"
            ) from None
        return None if built is None and self.near else as_case(built)

    def counted(self, recipe: Recipe) -> list[str]:
        """The names under which a case is counted. Edits are too many to list."""
        names = (
            name
            for name, _ in recipe
            if not is_edit(name) or (self.space and self.space.has(((name, True),)))
        )
        return list(names)

    def single_edits(self) -> int:
        return sum(len(trait.variants) for name in self.near for trait in self.edits(name))


def describe(strategy: Any) -> list[str] | None:
    """What must be the same for a run to be resumed."""
    space = space_of(strategy)
    return (
        [each.name for each in space.traits]
        if space
        else [repr(each) for each in examples_of(strategy)] or None
    )
