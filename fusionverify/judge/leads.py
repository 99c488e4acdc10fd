"""From the differences that a proof leaves open to the inputs that may show them."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array, Number
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.expansion import Expansion
from fusionverify.judge.native.runs import Runs
from fusionverify.judge.pair import TRAP
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.formulas import formulas
from fusionverify.judge.witnesses.probe import Probe, spread
from fusionverify.judge.witnesses.simplify import simplify
from fusionverify.semantics.domain import Element
from fusionverify.semantics.terms import Term

_LARGEST_PROBE = 6000


class Lead(NamedTuple):
    """An input on which the evaluator sees a difference, and which a run has yet to confirm."""

    expansion: Expansion
    probe: Probe
    which: int
    column: Array

    def confirmed(self, runs: Runs) -> Verdict | None:
        verdict = runs.confirm(self.probe.candidate(self.which, self.column))
        is_flushed = verdict is not None and verdict.reason == Reason.VALUES and self.expansion.flushed
        return replace(verdict, reason=Reason.PRECISION) if verdict is not None and is_flushed else verdict

    def explained(self, verdict: Verdict, runs: Runs) -> Verdict:
        """The verdict of this lead, on a simpler witness if a run confirms one, and with both formulas."""
        simpler = self._replace(column=simplify(self.probe, self.which, self.column)).confirmed(runs)
        if simpler is not None:
            verdict = replace(simpler, notes=verdict.notes, backend_fault=verdict.backend_fault)
        element = self.probe.elements[self.which]
        if verdict.difference is None or element[0] == TRAP:
            return verdict
        shown = formulas(self.expansion.pair, element)
        return replace(verdict, difference=replace(verdict.difference, formulas=shown))


class Search:
    """`usable` counts the inputs on which *before* was defined, and `refused` the leads that no run confirmed."""

    def __init__(self, expansion: Expansion, effort: Effort) -> None:
        self._expansion, self._pair, self._effort = expansion, expansion.pair, effort
        self.usable = self.refused = 0

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(
            zlib.crc32(repr((self._pair.inputs, len(self._pair.terms.nodes))).encode())
        )

    def by_trials(
        self,
        elements: Sequence[Element],
        quick: bool = False,
        narrowed: frozenset[Term] = frozenset(),
        past_nan: bool = False,
    ) -> Iterator[Lead]:
        size = len(self._pair.terms.cone(self._pair.both(elements[0])))
        some = spread(elements, max(_LARGEST_PROBE // size, 2))
        probe = Probe(self._pair, some, self._expansion.folding_rounds, narrowed, past_nan)
        return self._leads(probe, probe.batches(self._random, quick))

    def at(self, element: Element, values: Mapping[Element, Number]) -> Iterator[Lead]:
        probe = Probe(self._pair, [element], self._expansion.folding_rounds)
        return self._leads(probe, [probe.column(values)])

    def _leads(self, probe: Probe, batches: Iterable[Array]) -> Iterator[Lead]:
        for batch in batches:
            self._effort.remaining()
            for which, column in probe.search(batch):
                yield Lead(self._expansion, probe, which, column)
                self.refused += 1
        self.usable += probe.usable
