"""Generic edits of a program. An edit at a site is a trait, named `site:what`."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.adapters.registry import dialect
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, symbolic_sizes
from fusionverify.ir.steps import Case, Scheduled
from fusionverify.ir.walk import fresh
from fusionverify.strategies.edits.edit import CATEGORIES, Edit
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.edits.loops import loop_edits
from fusionverify.strategies.edits.nodes import NodeEdits
from fusionverify.strategies.edits.repair import InapplicableEdit
from fusionverify.strategies.edits.tensors import TensorEdits
from fusionverify.strategies.space import Space, Trait


def _edits(program: Program, form: str) -> Iterator[Edit]:
    tool = dialect(form)
    if isinstance(program, Loops):
        yield from loop_edits(program)
    else:
        yield from (*TensorEdits(program), *NodeEdits(program, tool))
    yield from (Edit("all", what, "spelling", options) for what, options in tool.spellings(program).items())


def _apply(options: Mapping[Any, Any], program: Program, variant: Any) -> Any:
    return options[variant](program)


def _without_unused(graph: Graph) -> Graph:
    """Tools drop an unused input on purpose, so none is left over from an edit."""
    graph = graph.with_nodes(graph.nodes)
    used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    inputs = tuple(each for each in graph.inputs if each.name in used)
    return replace(graph, inputs=inputs, defaults=tuple(each for each in graph.defaults if each.name in used))


def program_of(case: Case) -> Program:
    return case.program if isinstance(case, Scheduled) else case


def is_edit(trait: str) -> bool:
    return ":" in trait


class Neighbourhood:
    """The programs that lie a few edits from those of `base`, which for an example has no traits.

    The edits of an example with a `name` begin with it, and the example itself is the trait of that name.
    """

    def __init__(self, base: Space, form: str, name: str = "") -> None:
        self.base, self.form, self.name = base, form, name
        self.plain = Space(self._build, (), (Trait(name, category="examples"),)) if name else base

    @cached_property
    def cost(self) -> int:
        """About how many times as long as a small program it takes to judge."""
        program = program_of(self.base.build(()))
        return max(len(getattr(program, "nodes", ())) ** 2 // 32, 1) * (1 + 3 * len(symbolic_sizes(program)))

    @cached_property
    def edits(self) -> tuple[Trait, ...]:
        found: dict[str, Trait] = {}
        edits = (each for each in _edits(program_of(self.base.build(())), self.form) if each.options)
        for each in sorted(edits, key=lambda edit: CATEGORIES.index(edit.category)):
            name = fresh(f"{self.name}{'.' * bool(self.name)}{each.site}:{each.what}", found)
            found[name] = Trait(name, tuple(each.options), each.category, apply=partial(_apply, each.options))
        return tuple(found.values())

    @cached_property
    def space(self) -> Space:
        """Its `build` gives None for a recipe whose result is invalid, or is the program that it started from."""
        return Space(self._build, (), (*self.base.traits, *self.edits))

    def _build(self, chosen: Mapping[str, Any]) -> Case | None:
        case: Case = self.base.build(tuple(item for item in chosen.items() if not is_edit(item[0])))
        if not any(map(is_edit, chosen)):
            return case if chosen or not self.name else None
        program = start = program_of(case)
        try:
            with np.errstate(all="ignore"):
                for trait in self.edits:
                    if trait.name in chosen and trait.apply:
                        program = trait.apply(program, chosen[trait.name])
        except (
            InapplicableEdit,
            Malformed,
            Unsupported,
            LookupError,
        ):  # An earlier edit may have taken the site away.
            return None
        if isinstance(program, Graph):
            program = _without_unused(program)
        if program == start or (valid := accepted(self.form, program)) is None:
            return None
        return replace(case, program=valid) if isinstance(case, Scheduled) else valid
