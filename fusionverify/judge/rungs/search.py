"""The rungs that look for a witness among the elements in doubt: by trying inputs, and by asking Z3."""

from collections.abc import Iterator

from fusionverify.ir.graph import Graph
from fusionverify.ir.reasons import Reason
from fusionverify.judge import solver
from fusionverify.judge.leads import Lead
from fusionverify.judge.problem import Answer, Problem, Undecided
from fusionverify.judge.run_comparison import screened
from fusionverify.judge.verdict import Equal, Obligation
from fusionverify.judge.witnesses.probe import spread

_LARGEST_QUERY, _MOST_QUERIES = 400, 64


def by_trials(problem: Problem) -> Iterator[Lead]:
    """Most faults show at once, so the first unequal element is tried before the others are expanded."""
    if first := next(problem.expansion.unequal(), None):
        yield from problem.search.by_trials([first], quick=True)
    if problem.doubtful:
        yield from problem.search.by_trials(problem.doubtful, past_nan=problem.definedness.survives_nan)


def by_narrowed_trials(problem: Problem) -> Iterator[Lead]:
    if narrowed := problem.coarsened:
        steps, past_nan = frozenset().union(*narrowed.values()), problem.definedness.survives_nan
        yield from problem.search.by_trials(list(narrowed), narrowed=steps, past_nan=past_nan)


def by_solver(problem: Problem) -> Iterator[Answer]:
    """Z3 is asked, for one element of each pattern, for an input on which *before* is defined and *after* differs."""
    terms, roots = problem.pair.terms, problem.pair.roots | problem.pair.traps
    if not problem.doubtful or len(terms.cone(roots[problem.doubtful[0]])) > _LARGEST_QUERY:
        return
    elements = list({terms.pattern(roots[element]): element for element in problem.doubtful}.values())
    is_all = len(elements) <= _MOST_QUERIES
    for element in spread(elements, _MOST_QUERIES if is_all else 2):
        if len(terms.cone(roots[element])) > _LARGEST_QUERY:
            return
        answer = solver.compare(terms, *roots[element], problem.effort)
        if answer.model is not None:
            yield from problem.search.at(element, answer.model)
        if not answer.proved:
            return
    # To the solver every input is defined, and nothing that passes through a NaN or an infinity is.
    defined = problem.definedness
    is_decisive = not (defined.doubtful and problem.effort.cut) and not defined.survives_nan
    # It also finds anything equal to a *before* that is never defined.
    if is_all and is_decisive and problem.search.usable:
        problem.solved = True
        yield Equal("Z3 found the forms equal", frozenset({Obligation.DEFINED}))


def leftovers(problem: Problem) -> Iterator[Answer]:
    """What is to be said where neither a proof nor a witness was found."""
    pair, expansion, search = problem.pair, problem.expansion, problem.search
    doubtful = [] if problem.solved else [each for each in problem.doubtful if each in pair.roots]
    if search.refused or any(map(expansion.surely_differs, doubtful)):
        # A derived bound says nothing after many layers, but rounding can still be measured.
        if expansion.gap and isinstance(pair.before, Graph) and (found := screened(problem)) is not None:
            yield found
        size = f" by up to {expansion.gap:.2g} in a coefficient" if expansion.gap else ""
        yield Undecided(f"the results differ over the reals{size}, and no run shows it", Reason.NOT_SHOWN)
    elif not search.usable and (problem.doubtful or problem.coarsened):
        yield Undecided("before has no bounded result on any input that was tried", Reason.NEVER_DEFINED)
    else:
        is_unequal = problem.doubtful and not problem.solved
        obstacle = (
            "a value may pass through a narrower type" if problem.coarsened else "after rounds more often"
        )
        obstacle = "the canonical forms differ" if is_unequal else obstacle
        tried = f"; no difference on {search.usable} small, aimed and random inputs" * bool(search.usable)
        yield Undecided(obstacle + tried, is_tested=True)
