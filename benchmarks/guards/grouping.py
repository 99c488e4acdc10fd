"""Whether one removed guard gives one bug, and two give two. docs/benchmarks.md has the method."""

import itertools
import time
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from benchmarks.guards import PASSES
from benchmarks.guards.registry import Pass
from benchmarks.measure import table
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import capture
from fusionverify.adapters.target import Target
from fusionverify.campaign.neighbours import Neighbours
from fusionverify.campaign.source import Source
from fusionverify.findings.bugs import grouped
from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.inference import Neighbour
from fusionverify.ir.errors import one_line
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.nearby import example_of, near
from fusionverify.trial.comparison import Comparison

_SECONDS = 0.5


def _verdict(one: Pass, removed: frozenset[str], program: Program) -> Verdict:
    """Only a result that differs from that of the complete pass is judged."""
    tool = compiler(one.form)
    before = tool.emit(program)

    def result(without: frozenset[str]) -> Any:
        made = one.rewrite(before, without)
        return before if made is None else made

    try:
        right = result(frozenset())
    except Exception:
        return Verdict("unknown")
    try:
        after = result(removed)
    except Exception as error:
        return Verdict("crashed", Reason.EXCEPTION, f"the rewrite raised {one_line(error)}")
    if tool.same(after, right):
        return Verdict("declined" if tool.same(before, right) else "proved")
    sides = (
        capture(one.form, before, False),
        replace(capture(one.form, after, False), objection=tool.objection(after)),
    )
    return Comparison(*sides, None, Effort(patient=False, deadline=time.monotonic() + _SECONDS)).decide()


class Removals:
    """One pass, with every single edit of its example."""

    def __init__(self, name: str) -> None:
        self._name, self._one = name, PASSES[name]
        self._example = example_of(self._one.example())
        self._source = Source(Target(name, self._one.form, "", near(self._example)))
        space = self._source.near[""].space
        self._edits = {
            edit.name: [
                (each, built) for each in edit.variants if (built := space.build(((edit.name, each),)))
            ]
            for edit in space.traits
        }
        self._verdict = cache(partial(_verdict, self._one))

    def _failing(self, removed: Collection[str]) -> Iterator[tuple[str, Any, Any, Verdict]]:
        """The first variant of each edit on which the pass is wrong without one of these guards."""
        for name, variants in self._edits.items():
            for variant, program in variants:
                verdicts = (self._verdict(frozenset({guard}), program) for guard in removed)
                if (verdict := next((each for each in verdicts if each.failed), None)) is not None:
                    yield name, variant, program, verdict
                    break

    def shows(self, guard: str) -> bool:
        return any(self._failing([guard]))

    def findings(self, removed: Collection[str]) -> Iterator[Finding]:
        def judged(case: Any) -> Neighbour:
            verdict = self._verdict(frozenset(removed), case)
            return Neighbour(case, "wrong" if verdict.failed else verdict.verdict)

        neighbours, known = Neighbours(self._source, self._one.form, judged, lambda _: True), list[str]()
        for name, variant, program, verdict in self._failing(removed):
            yield Finding(
                id=f"{self._name}/{name}",
                target=self._name,
                verdict=verdict.verdict,
                reason=verdict.reason,
                detail=verdict.detail,
                cause=(name,),
                variants={name: str(variant)},
                form=self._one.form,
                guards=neighbours.guards(program, {name: variant}, lambda _: (), known),
            )
            known.append(name)


def grouping(names: Iterable[str]) -> str:
    counts: dict[int, list[int]] = {1: [], 2: []}
    for name in names:
        removals = Removals(name)
        guards = list(filter(removals.shows, PASSES[name].guards))
        for size, bugs in counts.items():
            bugs += (len(grouped(removals.findings(each))) for each in itertools.combinations(guards, size))
    rows = [(k, len(b), b.count(k), sum(n < k for n in b), sum(n > k for n in b)) for k, b in counts.items()]
    return table(("guards removed", "cases", "as many bugs", "fewer", "more"), rows)
