"""Whether one removed guard gives one bug, and two give two. docs/benchmarks.md has the method."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from benchmarks.guards import PASSES
from benchmarks.guards.registry import Pass
from benchmarks.measure import table
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import capture
from fusionverify.findings.bugs import grouped
from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.inference import Neighbour, missing_guards
from fusionverify.ir.errors import one_line
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.verdict import Verdict
from fusionverify.strategies.edits.gate import accepted
from fusionverify.strategies.nearby import around, example_of
from fusionverify.trial.comparison import Comparison

_SECONDS, _NEIGHBOURS = 0.5, 7


def _verdicts(one: Pass, program: Program) -> dict[str, Verdict]:
    """Without each guard. Only a result that differs from that of the complete pass is judged."""
    tool, found = compiler(one.form), {}
    before = tool.emit(program)

    def result(*removed: str) -> Any:
        made = one.rewrite(before, frozenset(removed))
        return before if made is None else made

    right = result()
    for guard in one.guards:
        try:
            after = result(guard)
        except Exception as error:
            found[guard] = Verdict("crashed", Reason.EXCEPTION, f"the rewrite raised {one_line(error)}")
            continue
        if tool.same(after, right):
            found[guard] = Verdict("declined" if tool.same(before, right) else "proved")
            continue
        sides = (
            capture(one.form, before, False),
            replace(capture(one.form, after, False), objection=tool.objection(after)),
        )
        found[guard] = Comparison(
            *sides, None, Effort(patient=False, deadline=time.monotonic() + _SECONDS)
        ).decide()
    return found


def _neighbour(one: Pass, guard: str, case: Any) -> Neighbour:
    with suppress(Exception):  # The complete pass may raise too.
        if (program := accepted(one.form, case)) is not None:
            verdict = _verdicts(one, program)[guard]
            return Neighbour(case, "wrong" if verdict.failed else verdict.verdict)
    return Neighbour(case, "unknown")


def findings(name: str) -> Iterator[tuple[str, Finding]]:
    """For each removed guard, one finding for each single edit on which the pass is then wrong."""
    one = PASSES[name]
    near = around(example := example_of(one.example()).program, one.form)
    for edit in near.edits:
        tried = []
        for variant in edit.variants:
            with suppress(Exception):  # The complete pass may raise too.
                if (program := near.space.build(((edit.name, variant),))) is not None:
                    tried.append((variant, program, _verdicts(one, program)))
        for guard in one.guards:
            for variant, program, verdicts in [each for each in tried if each[2][guard].failed][:1]:
                others = ((p, v[guard]) for _, p, v in tried[:_NEIGHBOURS] if p is not program)
                neighbours = (Neighbour(p, "wrong" if v.failed else v.verdict) for p, v in others)
                yield (
                    guard,
                    Finding(
                        id=f"{name}/{guard}.{edit.name}",
                        target=name,
                        verdict=verdicts[guard].verdict,
                        reason=verdicts[guard].reason,
                        detail=verdicts[guard].detail,
                        cause=(edit.name,),
                        variants={edit.name: str(variant)},
                        form=one.form,
                        guards=missing_guards(
                            program,
                            [[Neighbour(example, "proved"), *neighbours]],
                            compiler(one.form),
                            partial(_neighbour, one, guard),
                        ),
                    ),
                )


def grouping(names: Iterable[str]) -> str:
    counts: dict[int, list[int]] = {1: [], 2: []}
    for name in names:
        found = list(findings(name))
        for size, bugs in counts.items():
            for removed in itertools.combinations(dict.fromkeys(guard for guard, _ in found), size):
                bugs.append(len(grouped(each for guard, each in found if guard in removed)))
    rows = [(k, len(b), b.count(k), sum(n < k for n in b), sum(n > k for n in b)) for k, b in counts.items()]
    return table(("guards removed", "cases", "as many bugs", "fewer", "more"), rows)
