"""From the differences that a proof leaves open to the inputs that may show them."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.judge import solver
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair
from fusionverify.judge.refute.probe import Candidate, Probe
from fusionverify.judge.refute.simplify import simplify
from fusionverify.semantics.domain import Element
from fusionverify.semantics.terms import Term

_LARGEST_PROBE = 6000
_LARGEST_QUERY = 400
_MOST_QUERIES = 64


def spread(elements: Sequence[Element], count: int) -> list[Element]:
    """At most `count` elements, evenly spaced, with the first and the last."""
    if len(elements) <= count:
        return list(elements)
    return [elements[round(k * (len(elements) - 1) / max(count - 1, 1))] for k in range(count)]


class Lead(NamedTuple):
    """An input on which the evaluator sees a difference, and which a run has yet to confirm."""

    probe: Probe
    which: int
    column: Array

    def candidate(self) -> Candidate:
        return self.probe.candidate(self.which, self.column)

    def simplified(self) -> "Lead":
        return self._replace(column=simplify(self.probe, self.which, self.column))


class Solved(NamedTuple):
    proved: bool = False
    leads: Iterable[Lead] = ()


class Search:
    def __init__(self, pair: Pair, effort: Effort) -> None:
        self._pair, self._effort = pair, effort
        self.slack = self.past_nan = False
        self.usable = 0

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(
            zlib.crc32(repr((self._pair.inputs, len(self._pair.terms.nodes))).encode())
        )

    def by_trials(
        self, elements: Sequence[Element], quick: bool = False, narrowed: frozenset[Term] = frozenset()
    ) -> Iterator[Lead]:
        size = len(self._pair.terms.cone(self._pair.both(elements[0])))
        probe = Probe(
            self._pair, spread(elements, max(_LARGEST_PROBE // size, 2)), self.slack, narrowed, self.past_nan
        )
        return self._leads(probe, probe.batches(self._random, quick))

    def _leads(self, probe: Probe, batches: Iterable[Array]) -> Iterator[Lead]:
        for batch in batches:
            self._effort.remaining()
            yield from (Lead(probe, which, column) for which, column in probe.search(batch))
        self.usable += probe.usable

    def by_solver(self, elements: Sequence[Element]) -> Solved:
        terms, roots = self._pair.terms, self._pair.roots | self._pair.traps
        if len(terms.cone(roots[elements[0]])) > _LARGEST_QUERY:
            return Solved()
        elements = list({terms.pattern(roots[element]): element for element in elements}.values())
        is_all = len(elements) <= _MOST_QUERIES
        for element in spread(elements, _MOST_QUERIES if is_all else 2):
            if len(terms.cone(roots[element])) > _LARGEST_QUERY:
                return Solved()
            answer = solver.compare(terms, *roots[element], self._effort)
            if answer.model is not None:
                probe = Probe(self._pair, [element], self.slack)
                return Solved(leads=self._leads(probe, [probe.column(answer.model)]))
            if not answer.proved:
                return Solved()
        return Solved(is_all)
