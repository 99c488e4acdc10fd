"""The rungs for a pair that is too large to unroll, or that holds something without a model."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from fusionverify.ir.backend import Backend
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.walk import buffers_written
from fusionverify.judge.accesses import check_accesses
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair, blaming_before
from fusionverify.judge.prove.extents import prove_for_all_extents
from fusionverify.judge.refute.whole_inputs import whole_inputs
from fusionverify.judge.refute.whole_runs import WholeRuns
from fusionverify.judge.regions import Decide, Regions
from fusionverify.judge.runs import MachineBackend, Runs
from fusionverify.judge.unrolled import Scalars
from fusionverify.judge.verdict import Verdict
from fusionverify.semantics.domain import Element

# About this many scalar operations take a naive native loop nest a second or two.
_QUICK_RUN = 10**9
_RUNS_OF_A_PROOF = 3


class AtSize:
    """What is known without a run is `_known`, and `_tried` says what was done short of a proof."""

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort, decide_region: Decide) -> None:
        self._pair, self._backend, self._effort, self._decide_region = pair, backend, effort, decide_region
        self._regions: Regions | None = None
        self._scalars: Scalars | None = None
        self._known: Verdict | None = None
        self._tried: list[str] = []

    def decide(self) -> Verdict:
        pair = self._pair
        if isinstance(pair.before, Loops) and isinstance(pair.after, Loops) and not pair.gap:
            self._known = self._loops(pair.before, pair.after)
        elif isinstance(pair.before, Graph) and isinstance(pair.after, Graph):
            self._known = self._graphs(pair.before, pair.after)
        if self._known:
            return self._known
        if self._backend is None and not pair.gap:
            return self.confirm(Runs(pair, None, self._effort))
        return self._unrun(None)

    def _graphs(self, before: Graph, after: Graph) -> Verdict | None:
        if self._effort.cut is not None or before.opaque or after.opaque:
            return None
        self._regions = Regions.of(self._pair, self._backend, self._effort, self._decide_region)
        if self._regions is None:
            return None
        self._tried.append(self._regions.summary)
        return None if self._pair.gap else self._regions.proof()

    def _loops(self, before: Loops, after: Loops) -> Verdict | None:
        pair, effort = self._pair, self._effort
        if proof := prove_for_all_extents(before, after, effort):
            return proof
        with blaming_before():
            excused = check_accesses(before, effort)
        for access, detail in check_accesses(after, effort).items():
            if access not in excused:
                raise Malformed("regions", detail)
        pair.reach(_corners(pair, before, after))
        if pair.roots:
            self._scalars = Scalars(pair, effort)
            if not (sampled := self._scalars.settle(Runs(pair, None, effort))).passed:
                return sampled
            self._tried.append(f"{len(pair.roots)} elements are {sampled.verdict}")
        return None

    def _draws(self) -> Iterator[list[Array]]:
        pair = self._pair
        draws = whole_inputs(pair.inputs, (pair.before, pair.after), self._effort.inputs)
        return itertools.chain([next(draws)], self._regions.aimed() if self._regions else (), draws)

    def confirm(self, runs: Runs) -> Verdict:
        pair, regions, known = self._pair, self._regions, self._known
        if self._scalars and known and (not (known := self._scalars.settle(runs)).passed):
            return known
        is_proved = known is not None and known.verdict == "proved" and self._scalars is None
        if (
            not runs.backend
            and not is_proved
            and not pair.gap
            and isinstance(pair.before, Graph)
            and isinstance(pair.after, Graph)
        ):
            runs.backend = MachineBackend(pair.before, pair.after)
        search = WholeRuns(
            pair, runs, self._effort, *(regions.hints() if regions else (pair.is_coarser, True))
        )
        most = (
            1
            if pair.work > _QUICK_RUN and isinstance(pair.before, Loops)
            else _RUNS_OF_A_PROOF
            if is_proved
            else 99
        )
        if found := search.search(self._draws(), most):
            return regions.blamed(found, is_proved) if regions else found
        verdict = known if known and is_proved else self._unrun(search)
        share, name = search.largest
        note = f"{name} differs by up to {share:.2g} of its largest value, which the rounding of the two may explain"
        return verdict.noting(note) if share else verdict

    def _unrun(self, search: WholeRuns | None) -> Verdict:
        """The verdict where no proof was found and no run has shown a difference."""
        pair, regions, tried = self._pair, self._regions, list(self._tried)
        gap = f"{pair.gap} is not modelled" if pair.gap else ""
        if regions and (differing := regions.unshown(search.count if search else 0)):
            verdict = differing
        elif search and search.doubt:
            verdict = Verdict("unknown", "not-shown", search.doubt)
        elif search and search.count:
            tried.append(
                f"{search.count} whole runs agree {'within rounding' if search.differed else 'bit for bit'}"
            )
            verdict = Verdict("tested", None, "; ".join([*tried, gap or "too large to unroll"]))
        elif search and search.runs.backend:
            why = search.runs.obstacle or "before gives NaN or infinity on every input that was tried"
            verdict = Verdict("unknown", "never-defined", f"{why}; give --shape or --inputs")
        elif self._scalars:
            verdict = Verdict("tested", None, "; ".join([*tried, "too large to unroll"]))
        else:
            tried += [gap or "too large to unroll", search.runs.obstacle or "" if search else ""]
            verdict = Verdict(
                "unknown", "not-modelled" if gap else "too-large", "; ".join(filter(None, tried))
            )
        return replace(verdict, regions=regions.listed) if regions else verdict

    def explain(self, verdict: Verdict, runs: Runs) -> Verdict:
        return self._scalars.explain(verdict, runs) if self._scalars and self._known else verdict


def _corners(pair: Pair, before: Loops, after: Loops) -> list[Element]:
    """The first and the last element of each output, and one off the diagonal."""
    written = [buffers_written(program.body) for program in (before, after)]
    elements: list[Element] = []
    for k, port in enumerate(pair.outputs):
        if all(port.shape) and (before.params[k].name in written[0] or after.params[k].name in written[1]):
            inner = tuple(size * (axis + 1) // (len(port.shape) + 1) for axis, size in enumerate(port.shape))
            elements += [(k, (0,) * len(port.shape)), (k, inner), (k, tuple(size - 1 for size in port.shape))]
    return elements
