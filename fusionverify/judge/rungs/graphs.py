"""The rungs that take a large graph apart."""

from collections.abc import Iterator
from dataclasses import replace

from fusionverify.ir.graph import Graph
from fusionverify.judge.expansion import FOLDING_COST
from fusionverify.judge.problem import Answer, Problem, Undecided
from fusionverify.judge.regions import Regions
from fusionverify.judge.run_comparison import replayed, screened
from fusionverify.judge.verdict import Verdict

_WORTH_SCREENING, _DEAR_FORMS, _DEAR_REGION = 10**7, 30_000, 3000


def _is_large(problem: Problem) -> bool:
    pair = problem.pair
    return not (pair.is_small or pair.before.opaque or pair.after.opaque)


def is_worth_screening(problem: Problem) -> bool:
    pair = problem.pair
    return _is_large(problem) and (pair.work > _WORTH_SCREENING or (pair.is_deep and not pair.gap))


def is_dear_to_expand(problem: Problem) -> bool:
    """The forms give the plainer witness, which a region has no need of."""
    pair, least = problem.pair, _DEAR_FORMS if problem.effort.cut is None else _DEAR_REGION
    return pair.is_small and pair.work * (FOLDING_COST if pair.may_be_folded else 1) > least


def is_worth_cutting(problem: Problem) -> bool:
    return _is_large(problem) and problem.effort.cut is None


def is_large_and_undecided(problem: Problem) -> bool:
    """A region that holds the whole graph has been down the ladder already."""
    return _is_large(problem) and not problem.pair.gap and not (problem.regions and problem.regions.is_whole)


def by_screening(problem: Problem) -> Iterator[Verdict]:
    """A gross difference saves the attempts at a proof. The regions then only say where it comes from."""
    if (found := screened(problem)) is None:
        return
    if is_worth_cutting(problem):
        share = 0.2 if problem.pair.work > _WORTH_SCREENING else 0.04
        effort = replace(problem.effort.share(share), examples=[found.witness] if found.witness else ())
        problem.regions = Regions.of(
            problem.pair, problem.backend, effort, problem.decide, examples_first=True
        )
    yield problem.regions.blamed(found) if problem.regions else found


def by_regions(problem: Problem) -> Iterator[Answer]:
    regions = Regions.of(problem.pair, problem.backend, problem.effort.share(0.7), problem.decide)
    problem.regions = regions
    if regions:
        for inputs, position, verdict in regions.at_the_outputs():
            index = verdict.difference.index if verdict.difference else ()
            if (found := replayed(problem, inputs, (position, index), verdict)) is not None:
                yield regions.blamed(found)
        sides = (problem.pair.before, problem.pair.after)
        is_read = not problem.pair.gap or all(
            isinstance(side, Graph) and side.has_pure_gaps for side in sides
        )
        yield (is_read and regions.equal()) or Undecided(regions.summary)
