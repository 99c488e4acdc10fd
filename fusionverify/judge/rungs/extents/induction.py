"""Induction on the step of the reductions in which two summaries differ.

An invariant of the accumulators holds after the first step, is kept by any further step, and implies that the two
results are equal. Z3 shows each of the three, and none of them mentions an extent.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

from fusionverify.ir.dtypes import FLOATS, holds
from fusionverify.ir.loops import Loops
from fusionverify.judge import solver
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import PARTIAL_OPS
from fusionverify.judge.rungs.extents.summary import Summaries
from fusionverify.semantics.terms import Term


def equal_by_induction(before: Loops, after: Loops, effort: Effort) -> bool:
    summaries = Summaries()
    old, new = summaries.outputs(before), summaries.outputs(after)
    changed = [(a, b) for a, b in zip(old, new, strict=True) if a != b]
    proof = _Induction(summaries, effort)
    return all(
        proof.rounds_alike(a, b) and proof.defined_alike(a, b) and proof.equal(a, b) for a, b in changed
    )


class _Induction:
    def __init__(self, summaries: Summaries, effort: Effort) -> None:
        self._summaries, self._terms, self._folds, self._effort = (
            summaries,
            summaries.terms,
            summaries.folds,
            effort,
        )

    def _everything(self, root: Term) -> set[Term]:
        """The cone of a term, with the insides of its folds."""
        found: set[Term] = set()
        roots = [root]
        while roots:
            cone = self._terms.cone(roots, found)
            found.update(cone)
            roots = [part for term in cone if term in self._folds for part in self._folds[term][1:3]]
        return found

    def rounds_alike(self, a: Term, b: Term) -> bool:
        """The solver's floats are reals, so all arithmetic must be in one type, into which inputs may be widened."""
        nodes = [self._terms[term] for term in self._everything(a) | self._everything(b)]
        casts = [(n, self._terms[n.args[0]]) for n in nodes if n.op == "cast" and n.dtype in FLOATS]
        widened = all(x.op == "input" and holds(n.dtype, x.dtype) for n, x in casts if x.dtype in FLOATS)
        computed = {n.dtype for n in nodes if n.args} | {self._terms[t].dtype for t in self._folds}
        return widened and len(computed & FLOATS.keys()) <= 1

    def defined_alike(self, a: Term, b: Term) -> bool:
        """Whatever can fail after must be there before, unguarded and whatever the accumulator holds."""
        old, new = self._everything(a), self._everything(b)
        risky = {term for term in new if self._can_fail(term)}
        accumulators = {fold.accumulator for fold in self._folds.values()}
        guarded = any(self._terms[term].op == "select" for term in old)
        tests = [
            t
            for t in old
            if (n := self._terms[t]).dtype == "bool" and n.args and self._terms[n.args[0]].dtype in FLOATS
        ]
        if any(self._can_fail(term) for test in tests for term in self._everything(test)):
            return False  # A test of NaN has a result, which the solver's reals do not give.
        return not risky or (
            risky <= old and not guarded and accumulators.isdisjoint(self._terms.cone(risky))
        )

    def _can_fail(self, term: Term) -> bool:
        op, dtype, args, _ = self._terms[term]
        return op in PARTIAL_OPS or (
            op == "cast" and dtype not in FLOATS and self._terms[args[0]].dtype in FLOATS
        )

    def _with(self, root: Term, values: Mapping[Term, Term]) -> Term:
        terms = self._terms
        return terms.replay(terms.cone([root], set(values)), terms, terms.input, dict(values))[root]

    def _all(self, conditions: Iterable[Term]) -> Term:
        return reduce(lambda a, b: self._terms.apply("and", "bool", (a, b)), conditions)

    def _valid(self, claim: Term, given: Term | None = None) -> bool:
        return solver.implies(self._terms, given, claim, self._effort)

    def equal(self, a: Term, b: Term) -> bool:
        goal = self._terms.apply("eq", "bool", (a, b))
        sides = [[term for term in self._terms.cone([root]) if term in self._folds] for root in (a, b)]
        folds = [term for term in sides[0] + sides[1] if not (term in sides[0] and term in sides[1])]
        if len({self._folds[term].extents for term in folds}) != 1:
            return self._valid(goal)
        now = {term: self._summaries.unknown(("now", term), self._terms[term].dtype) for term in folds}
        start = {now[term]: self._folds[term].init for term in folds}
        goal = self._with(goal, now)

        def stepped(state: Mapping[Term, Term]) -> dict[Term, Term]:
            return {
                now[t]: self._with(self._folds[t].step, {self._folds[t].accumulator: state[now[t]]})
                for t in folds
            }

        # Every extent is at least 1, so the invariant need hold only from the first step on.
        first, following = stepped(start), stepped({value: value for value in now.values()})
        return any(
            self._valid(self._with(invariant, first))
            and self._valid(self._with(invariant, following), invariant)
            and self._valid(goal, invariant)
            for invariant in self._invariants(goal, list(now.values()), start)
        )

    def _invariants(
        self, goal: Term, accumulators: Sequence[Term], start: Mapping[Term, Term]
    ) -> Iterator[Term]:
        terms = self._terms
        dtypes = [terms[each].dtype for each in accumulators]
        yield goal
        if len(dtypes) == 2 and dtypes[0] == dtypes[1] != "bool":
            gap = terms.apply("sub", dtypes[0], accumulators)
            yield terms.apply("eq", "bool", (gap, self._with(gap, start)))
        yield self._all(
            [
                goal,
                *(
                    terms.apply("ge", "bool", (a, terms.const(0, t)))
                    for a, t in zip(accumulators, dtypes, strict=True)
                ),
            ]
        )
