"""Steps on the loops around one block, which are tracked so that each step names a loop that exists."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusionverify.ir.indices import value_of
from fusionverify.ir.loops import Block, For, Loops
from fusionverify.ir.steps import Step, loop


class Level(NamedTuple):
    extent: int
    reduces: bool


def _levels(program: Loops, name: str) -> list[Level]:
    """Before any step, a block has one loop for each of its axes, in their order."""
    for stmt in program.body:
        while isinstance(stmt, For):
            stmt = stmt.body[0]
        if isinstance(stmt, Block) and stmt.name == name:
            return [Level(value_of(axis.extent), axis.kind == "reduce") for axis in stmt.axes]
    raise KeyError(name)


class Nest:
    """The loops of `block` after the `steps` that its traits ask for: fuse, split and reorder."""

    def __init__(self, program: Loops, block: str, traits: Mapping[str, Any]) -> None:
        self._block, self._levels = block, _levels(program, block)
        self.steps: list[Step] = []
        if ("fuse" in traits or "fused-tiles" in traits) and not self._levels[1].reduces:
            self._fuse()
            if "fused-tiles" in traits:
                self._split(0, perfect=False)
        if "imperfect-split" in traits:
            self._split(self._depth(traits["imperfect-split"]), perfect=False)
        if "split" in traits:
            self._split(self._depth(traits["split"]), perfect=True)
        # A reduction axis promises that its steps commute, and those of a recurrence do not.
        is_ordered = "recurrence" in traits and sum(level.reduces for level in self._levels) > 1
        if "reorder" in traits and not is_ordered:
            self._reorder(traits["reorder"])

    def at(self, place: str | None) -> dict[str, Any]:
        """The outermost loop, unless `place` names another."""
        return loop(self._block, self._depth(place))

    def above_reduction(self, place: str | None) -> int:
        """The depth of `place`, or that of the first reduction loop if that is further out."""
        return min(self._depth(place), self._depth("reduction"))

    def _depth(self, place: str | None) -> int:
        last = len(self._levels) - 1
        reducing = [depth for depth, level in enumerate(self._levels) if level.reduces]
        match place:
            case "columns" | "spatial":
                return max(depth for depth in range(last + 1) if depth not in reducing)
            case "last" | "innermost":
                return last
            case "second":
                return min(1, last)
            case "reduction":
                return min(reducing, default=last)
        return 0

    def _fuse(self) -> None:
        outer, inner = self._levels[:2]
        self._levels[:2] = [Level(outer.extent * inner.extent, False)]
        self.steps.append(Step("fuse", (loop(self._block, 0), loop(self._block, 1))))

    def _split(self, depth: int, perfect: bool) -> None:
        extent, reduces = self._levels[depth]
        if perfect:
            factor = next((n for n in range(2, extent + 1) if extent % n == 0), 1)
        else:
            factor = next(n for n in itertools.count(2) if extent % n)
        self._levels[depth : depth + 1] = [Level(-(-extent // factor), reduces), Level(factor, reduces)]
        self.steps.append(Step("split", (loop(self._block, depth), [None, factor])))

    def _reorder(self, how: str) -> None:
        depths = list(range(len(self._levels)))
        order = depths[::-1] if how == "reversed" else [*depths[1:], 0]
        if order != depths:
            self._levels = [self._levels[depth] for depth in order]
            self.steps.append(Step("reorder", tuple(loop(self._block, depth) for depth in order)))
