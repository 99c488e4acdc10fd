"""A pair as the rungs see it, with what they share about it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from fusionverify.ir.backend import Backend
from fusionverify.ir.dtypes import Array
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.expansion import Expansion
from fusionverify.judge.leads import Lead, Search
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
    def narrowed(self) -> dict[Element, set[Term]]:
        return Narrowing(self.expansion).steps(integers_too=bool(self.doubtful))
