"""From the differences that a proof leaves open to a confirmed witness."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fusionverify.checks import solver
from fusionverify.checks.effort import Effort
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import Pair
from fusionverify.checks.simplify import simplify
from fusionverify.checks.verdict import Verdict
from fusionverify.checks.witness import Probe
from fusionverify.ir.dtypes import Array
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


class Search:
    def __init__(self, pair: Pair, runs: Runs, effort: Effort) -> None:
        self._pair, self._runs, self._effort = pair, runs, effort
        self.slack = self.past_nan = False
        self.usable = 0
        self.unconfirmed = False

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(
            zlib.crc32(repr((self._pair.inputs, len(self._pair.terms.nodes))).encode())
        )

    def by_trials(
        self, elements: Sequence[Element], quick: bool = False, narrowed: frozenset[Term] = frozenset()
    ) -> Verdict | None:
        size = len(self._pair.terms.cone(self._pair.both(elements[0])))
        probe = Probe(
            self._pair, spread(elements, max(_LARGEST_PROBE // size, 2)), self.slack, narrowed, self.past_nan
        )
        return self._confirm(probe, probe.batches(self._random, quick))

    def _confirm(self, probe: Probe, batches: Iterator[Array]) -> Verdict | None:
        for batch in batches:
            self._effort.remaining()
            for which, column in probe.search(batch):
                for attempt in (
                    [simplify(probe, which, column), column] if self._effort.thorough else [column]
                ):
                    if verdict := self._runs.confirm(probe.candidate(which, attempt)):
                        return verdict
                    self.unconfirmed = True
        self.usable += probe.usable
        return None

    def by_solver(self, elements: Sequence[Element]) -> Verdict | bool:
        """A verdict from a model of the solver, or else whether it proved all of the elements equal."""
        terms, roots = self._pair.terms, self._pair.roots | self._pair.traps
        if len(terms.cone(roots[elements[0]])) > _LARGEST_QUERY:
            return False
        elements = list({terms.pattern(roots[element]): element for element in elements}.values())
        proved = len(elements) <= _MOST_QUERIES
        for element in spread(elements, _MOST_QUERIES if proved else 2):
            if len(terms.cone(roots[element])) > _LARGEST_QUERY:
                return False
            answer = solver.compare(terms, *roots[element], self._effort)
            if answer.model is not None:
                probe = Probe(self._pair, [element], self.slack)
                return self._confirm(probe, iter([probe.column(answer.model)])) or False
            if not answer.proved:
                return False
        return proved
