"""The rungs for a pair that is too large to unroll, or that holds something without a model."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as replace_fields

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import Backend
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.walk import buffers_written
from fusionverify.judge.accesses import check_accesses
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.pair import Pair, blaming_before
from fusionverify.judge.prove.extents import prove_for_all_extents
from fusionverify.judge.prove.fingerprint import prove_by_fingerprint
from fusionverify.judge.refute.whole_inputs import whole_inputs
from fusionverify.judge.refute.whole_runs import WholeRuns, screened
from fusionverify.judge.regions import Decide, Regions, as_one_region
from fusionverify.judge.runs import MachineBackend, Runs
from fusionverify.judge.smaller import at_one_element, at_small_extents
from fusionverify.judge.unrolled import Scalars
from fusionverify.judge.verdict import Verdict
from fusionverify.semantics.domain import Element
from fusionverify.semantics.lanes import race_in

# About this many scalar operations take a naive native loop nest a second or two.
_QUICK_RUN = 10**9
_RUNS_OF_A_PROOF, _WORTH_SCREENING = 3, 10**7


class AtSize:
    """What is known without a run is `_known`, and `_tried` says what was done short of a proof.

    `_hints` are witnesses of a smaller pair.
    """

    def __init__(self, pair: Pair, backend: Backend | None, effort: Effort, decide_part: Decide) -> None:
        self._pair, self._backend, self._effort, self._decide_part = pair, backend, effort, decide_part
        self._regions: Regions | None = None
        self._scalars: Scalars | None = None
        self._known: Verdict | None = None
        self._tried: list[str] = []
        self._hints: list[dict[str, Array]] = []

    def proves(self) -> bool:
        """By fingerprint alone, which is also the quicker way for a pair that could just be unrolled."""
        pair = self._pair
        with suppress(OutOfTime):
            self._known = prove_by_fingerprint(
                pair, self._effort.share(0.85 if isinstance(pair.before, Loops) else 0.6)
            )
        if self._known is not None and isinstance(pair.before, Loops) and isinstance(pair.after, Loops):
            self._check_accesses(pair.before, pair.after)
        return self._known is not None

    def decide(self) -> Verdict:
        before, after = self._pair.before, self._pair.after
        if (
            self._known is None
            and isinstance(before, Loops)
            and isinstance(after, Loops)
            and not self._pair.gap
        ):
            self._known = self._loops(before, after)
        elif self._known is None and isinstance(before, Graph) and isinstance(after, Graph):
            self._known = self._graphs(before, after)
        if self._known is not None:
            return self._known
        if self._backend is None and not self._pair.gap:
            return self.confirm(Runs(self._pair, None, self._effort))
        return self._unrun(None)

    def _graphs(self, before: Graph, after: Graph) -> Verdict | None:
        pair, effort = self._pair, self._effort
        if before.opaque or after.opaque:
            return None
        found = screened(pair, self._backend, effort, self._draws()) if pair.work > _WORTH_SCREENING else None
        if effort.cut is None:
            sample = effort.share(0.7)
            if found is not None:
                sample = replace_fields(effort.share(0.2), inputs=found.witness or effort.inputs)
            self._regions = Regions.of(pair, self._backend, sample, self._decide_part)
        if found is not None:
            return self._regions.blamed(found) if self._regions else found
        if self._regions and not pair.gap and (proof := self._regions.proof()) is not None:
            return proof
        if pair.gap or (self._regions and self._regions.is_whole):
            return None
        if (pair.work < _QUICK_RUN or not self._regions) and self.proves():
            self._regions = None
        elif (small := at_one_element(before, after)) and (
            verdict := self._smaller(*small)
        ).verdict == "proved":
            self._regions, self._known = None, verdict
        return self._known

    def _smaller(self, before: Program, after: Program) -> Verdict:
        try:
            verdict = self._decide_part(
                before, after, replace_fields(self._effort.share(0.2), inputs={}, patient=False)
            )
        except OutOfTime:
            return Verdict("unknown")
        self._hints += [verdict.witness] if verdict.verdict == "refuted" and verdict.witness else []
        return verdict

    def _check_accesses(self, before: Loops, after: Loops) -> None:
        with blaming_before():
            excused = check_accesses(before, self._effort)
        for access, detail in check_accesses(after, self._effort).items():
            if access not in excused:
                raise Malformed("regions", detail)

    def _loops(self, before: Loops, after: Loops) -> Verdict | None:
        pair, effort = self._pair, self._effort
        if (proof := prove_for_all_extents(before, after, effort)) is not None:
            return proof
        if race := race_in(before) or race_in(after):
            raise Unsupported(race)
        small = at_small_extents(before, after) if effort.patient else None
        if small and (verdict := self._smaller(*small)).passed:
            self._tried.append(f"the same pair at small extents is {verdict.verdict}")
        if not self._hints and self.proves():
            return self._known
        self._check_accesses(before, after)
        pair.reach(_corners(pair, before, after))
        if pair.roots:
            with suppress(OutOfTime):
                scalars = Scalars(pair, effort.share(0.5))
                sampled, self._scalars = scalars.settle(Runs(pair, None, effort)), scalars
                if not sampled.passed:
                    return sampled
                self._tried.append(f"{len(pair.roots)} elements are {sampled.verdict}")
        return None

    def _draws(self) -> Iterator[list[Array]]:
        pair = self._pair
        draws = whole_inputs(pair.inputs, (pair.before, pair.after), self._effort.inputs)
        tiled = ([_tiled(hint[port.name], port.shape) for port in pair.inputs] for hint in self._hints)
        return itertools.chain([next(draws)], tiled, self._regions.aimed() if self._regions else (), draws)

    def confirm(self, runs: Runs) -> Verdict:
        pair, regions, known = self._pair, self._regions, self._known
        if known is not None and not (known := self._scalars.settle(runs) if self._scalars else known).passed:
            return known
        is_proved = known is not None and known.verdict == "proved" and self._scalars is None
        if not runs.backend and not is_proved and not pair.gap:
            runs.backend = MachineBackend(pair.before, pair.after)
        search = WholeRuns(
            pair,
            runs,
            self._effort,
            *(regions.hints() if regions else (pair.is_coarser and not is_proved, not is_proved)),
        )
        is_dear = pair.work > _QUICK_RUN and isinstance(pair.before, Loops)
        found = search.search(
            self._draws(), 1 + len(self._hints) if is_dear else _RUNS_OF_A_PROOF if is_proved else 99
        )
        if found is not None:
            if (
                found.failed
                and is_proved
                and found.reason not in ("lowering", "undefined")
                and not pair.before.unread + pair.after.unread
            ):
                detail = (
                    f"a bug in the backend or in fusionverify: the pair is proved, and yet {found.detail}"
                )
                return Verdict("unknown", "backend-disagrees", detail)
            return regions.blamed(found) if regions else found
        verdict = known if known is not None and is_proved else self._unrun(search)
        share, name = search.largest
        note = f"{name} differs by up to {share:.2g} of its largest value, which the rounding of the two may explain"
        return verdict.noting(note) if share else verdict

    def _unrun(self, search: WholeRuns | None) -> Verdict:
        """The verdict where no proof was found and no run has shown a difference."""
        pair, regions = self._pair, self._regions
        tried = [regions.summary] if regions else list(self._tried)
        gap = f"{pair.gap} is not modelled" if pair.gap else ""
        if regions and (differing := regions.unshown(search.count if search else 0)) is not None:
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
        before, after = self._pair.before, self._pair.after
        if not self._regions and isinstance(before, Graph) and isinstance(after, Graph):
            return as_one_region(verdict, before, after)
        return self._scalars.explain(verdict, runs) if self._scalars and self._known is not None else verdict


def _tiled(values: Array, shape: tuple[int, ...]) -> Array:
    return np.array(
        values[np.ix_(*(np.arange(n) % max(size, 1) for n, size in zip(shape, values.shape, strict=True)))]
    )


def _corners(pair: Pair, before: Loops, after: Loops) -> list[Element]:
    """The first and the last element of each output, and one off the diagonal."""
    written = [buffers_written(program.body) for program in (before, after)]
    elements: list[Element] = []
    for k, port in enumerate(pair.outputs):
        if all(port.shape) and (before.params[k].name in written[0] or after.params[k].name in written[1]):
            inner = tuple(size * (axis + 1) // (len(port.shape) + 1) for axis, size in enumerate(port.shape))
            elements += [(k, (0,) * len(port.shape)), (k, inner), (k, tuple(size - 1 for size in port.shape))]
    return elements
