"""Scoring the fuzzer and `np.allclose` on the same cases."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from benchmarks.allclose import TOLERANCES, alarms
from benchmarks.cases import default_space, in_order, recipes, rewritten
from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Batch, Job, digest
from fusionverify.campaign.lane import Lane
from fusionverify.findings.finding import Finding
from fusionverify.ir.programs import Program
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import judge
from fusionverify.strategies.space import Recipe

MOST_CASES = 20_000


@dataclass
class Score:
    """`alarms` counts, for each tolerance, how many of the `compared` pairs fail `np.allclose`."""

    cases: int = 0
    findings: dict[str, Finding] = field(default_factory=dict)
    verdicts: Counter[str] = field(default_factory=Counter)
    undecided: Counter[str] = field(default_factory=Counter)
    distinct: set[int] = field(default_factory=set)
    compared: int = 0
    alarms: Counter[float] = field(default_factory=Counter)

    def fuzz(self, lane: Lane, target: Target, recipe: Recipe) -> None:
        known = tuple(finding.cause for finding in self.findings.values())
        result = lane(Batch(target.name, self.cases, known, (recipe,)))
        self.cases += result.tally.cases
        self.findings |= {found.finding.id: found.finding for found in result.found}
        self.verdicts.update(result.tally.verdicts)
        self.undecided.update(result.tally.undecided)
        self.distinct.add(digest(recipe))

    def compare(self, before: Program, after: Program, seed: int) -> None:
        self.compared += 1
        self.alarms.update(
            t for t, alarm in zip(TOLERANCES, alarms(before, after, seed), strict=True) if alarm
        )

    def add(self, other: "Score") -> None:
        self.cases += other.cases
        self.findings |= other.findings
        self.verdicts += other.verdicts
        self.undecided += other.undecided
        self.distinct |= other.distinct
        self.compared += other.compared
        self.alarms += other.alarms


def score_bug(target: Target, seed: int) -> Score:
    """Fuzzes up to the first finding, then gives `np.allclose` the pairs that the judge calls wrong."""
    score, space = Score(), default_space(target)
    with closing(Lane(Job((target,), seed))) as lane:
        for recipe in in_order(target, seed, MOST_CASES):
            score.fuzz(lane, target, recipe)
            if score.findings:
                break
    if any(finding.verdict == "crashed" for finding in score.findings.values()):
        return score
    singles = 1 + sum(len(trait.variants) for trait in space.traits)
    for recipe in in_order(target, seed, max(singles, score.cases)):
        before = space.build(recipe)
        after = rewritten(target, before)
        if after is not None and judge(before, after, None, Effort(patient=False)).failed:
            score.compare(before, after, digest((seed, recipe)))
    return score


def score_correct(target: Target, seed: int, batches: Sequence[Batch]) -> Score:
    score, space = Score(), default_space(target)
    with closing(Lane(Job((target,), seed))) as lane:
        for batch in batches:
            for recipe in recipes(space, batch):
                crashes = score.verdicts["crashed"]
                score.fuzz(lane, target, recipe)
                before = space.build(recipe)
                if score.verdicts["crashed"] == crashes and (after := rewritten(target, before)) is not None:
                    score.compare(before, after, digest((batch.seed, recipe)))
    return score
