"""The control of a pass: would the comparison have rejected a wrong result on the inputs that were run?"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Loops
from fusionverify.ir.printing import show_share
from fusionverify.ir.walk import buffers_written
from fusionverify.judge.native.accuracy import Accuracy
from fusionverify.judge.native.inputs import Draw
from fusionverify.judge.native.runs import Runs
from fusionverify.judge.pair import Pair

SLIGHT = 2 ** (-13 / 4)
"""A check that lets a result pass which is scaled by this much, about a tenth, is insensitive."""
# The control ends early at a sensitivity that further inputs would hardly improve on.
_FINE, _RUNS_FOR_FINE, _MOST_KEPT = 0.03, 3, 6


class RunResults(NamedTuple):
    draw: Draw
    old: Sequence[Array]
    new: Sequence[Array]


class Control:
    """It keeps a few of the runs that agreed, and looks into them only if a pass has to rest on them."""

    def __init__(self, pair: Pair, runs: Runs) -> None:
        self._pair, self._runs = pair, runs
        self._kept: list[RunResults] = []
        self._times_nonzero: dict[int, int] = {}

    def offer(self, run: RunResults) -> None:
        nonzero = [k for k, each in enumerate(run.old) if widest(each).any()]
        if any(self._times_nonzero.get(k, 0) < _MOST_KEPT for k in nonzero):
            self._kept.append(run)
            self._times_nonzero |= {k: self._times_nonzero.get(k, 0) + 1 for k in nonzero}

    def _computed(self) -> list[int]:
        """The outputs that could be wrong by a factor. No input can show more of one that is a constant."""
        pair, before = self._pair, self._pair.before
        names = [(k, port.name) for k, port in enumerate(pair.outputs) if all(port.shape)]
        if isinstance(before, Loops):
            written = buffers_written(before.body)
            return [k for k, name in names if name in written or before.opaque]
        assert isinstance(before, Graph)
        types = typing_of(before).types
        return [k for k, name in names if not (name in types and types[name].fixed)]

    @cached_property
    def _of_each_output(self) -> dict[int, float]:
        least = dict.fromkeys(self._computed(), math.inf)
        for number, run in enumerate(self._kept if self._runs.backend else ()):
            if max(least.values(), default=0) <= (_FINE if number < _RUNS_FOR_FINE else SLIGHT):
                break
            with suppress(BackendFailure):
                found = Accuracy(self._pair, self._runs, *run).sensitivities()
                least = {k: min(each, found[k]) for k, each in least.items()}
        return least

    @property
    def sensitivity(self) -> float:
        """The least scaling of any one output that would have been rejected."""
        return max(self._of_each_output.values(), default=0.0)

    @property
    def weakness(self) -> str | None:
        """None unless the check is insensitive."""
        if self.sensitivity <= SLIGHT:
            return None
        position = max(self._of_each_output, key=self._of_each_output.__getitem__)
        name = self._pair.outputs[position].name
        if position not in self._times_nonzero:
            return f"{name} is zero on every input that was run, so zeros would have passed"
        if math.isinf(self.sensitivity):
            return f"before's own rounding is so large that zeros for {name} would have passed"
        return (
            f"before's own rounding would hide an error of less than {show_share(self.sensitivity)} in {name}"
        )
