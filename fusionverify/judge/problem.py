"""A pair as the rungs see it, with what they share about it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from fusionverify.ir.backend import Backend
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.loops import Loops
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.expansion import Expansion
from fusionverify.judge.leads import Lead, Search
from fusionverify.judge.obligations.accumulators import accumulates_narrowly, excused_types, has_narrow_total
from fusionverify.judge.obligations.defined import Definedness, definedness
from fusionverify.judge.obligations.exact import Narrowing
from fusionverify.judge.pair import Pair
from fusionverify.judge.regions import Decide, Regions
from fusionverify.judge.verdict import Equal, Verdict
from fusionverify.semantics.domain import Element
from fusionverify.semantics.terms import Term


class Undecided(NamedTuple):
    """With a `reason`, the pair is `unknown` unless a later rung decides. Otherwise it may still be `tested`.

    `is_tested` says that this rung has itself tried enough inputs for that.
    """

    because: str
    reason: Reason | None = None
    is_tested: bool = False


Answer: TypeAlias = Equal | Lead | Verdict | Undecided
"""A `Lead` is a witness that a run has yet to confirm, and a `Verdict` is one that a run has shown."""
Answers: TypeAlias = Callable[["Problem"], Iterator[Answer]]


@dataclass
class Problem:
    """`decide` sends a smaller pair down the same ladder, and `hints` are the witnesses of such pairs.

    With `is_sample`, only some elements are traced. With `solved`, Z3 has found the doubtful elements equal.
    """

    pair: Pair
    backend: Backend | None
    effort: Effort
    decide: Decide
    regions: Regions | None = None
    is_sample: bool = False
    solved: bool = False
    is_fingerprinted: bool = False
    hints: list[dict[str, Array]] = field(default_factory=list)

    @cached_property
    def expansion(self) -> Expansion:
        """Of the elements that have been traced, which are all of them unless the pair is large."""
        if not (self.pair.complete or self.is_sample):
            self.pair.trace_all()
        return Expansion(self.pair, self.effort)

    @cached_property
    def search(self) -> Search:
        return Search(self.expansion, self.effort)

    @cached_property
    def definedness(self) -> Definedness:
        return definedness(self.expansion, self.effort)

    @cached_property
    def doubtful(self) -> list[Element]:
        """The elements whose forms differ, or on which *after* may be less defined."""
        return list(dict.fromkeys([*self.expansion.unequal(), *self.definedness.doubtful]))

    @cached_property
    def accumulates(self) -> bool:
        return accumulates_narrowly(self.pair.before, self.pair.after)

    def _narrowed(self) -> Iterator[tuple[Element, set[Term]]]:
        return Narrowing(self.expansion).steps(bool(self.doubtful), self.effort)

    @cached_property
    def is_narrowed(self) -> bool:
        return any(self._narrowed())

    @cached_property
    def coarsened(self) -> dict[Element, set[Term]]:
        """The narrowed elements and steps, but for those that only round more often. An accumulator does more."""
        pair = self.pair
        if not self.is_narrowed:
            return {}
        if isinstance(pair.after, Loops) and has_narrow_total(pair.after):
            return dict(self._narrowed())
        excused = [each | self.effort.model_types for each in excused_types(pair.before)]
        # Looking for the steps is dear, and needless where each would be excused.
        used = pair.terms.dtypes & FLOATS.keys() - {"float32"}
        if used and all(used <= each for each in excused):
            return {}
        return {
            element: steps
            for element, steps in self._narrowed()
            if not excused[element[0]].issuperset(pair.terms[step].dtype for step in steps)
        }
