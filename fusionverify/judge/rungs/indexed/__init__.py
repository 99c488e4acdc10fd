"""Proofs by indexed terms, whose cost does not depend on any size. docs/architecture.md says how they go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import specialise_graph, tensor_of, walk
from fusionverify.ir.loops import Loops, Var
from fusionverify.ir.programs import Program, dtypes_in, symbolic_sizes
from fusionverify.ir.reasons import Reason
from fusionverify.ir.symbols import size_of_terms, terms_of
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.obligations.memory import newly_uncovered
from fusionverify.judge.problem import Problem
from fusionverify.judge.rungs.extents import equal_at_all_extents
from fusionverify.judge.rungs.indexed.carried import Carrying
from fusionverify.judge.rungs.indexed.graphs import OpenTensors
from fusionverify.judge.rungs.indexed.indices import IndexSpace, Position, named
from fusionverify.judge.rungs.indexed.loops import LoopFormulas
from fusionverify.judge.rungs.indexed.paths import SizeBranch, SizePath, StartOver, first_branches, position
from fusionverify.judge.rungs.indexed.terms import Formula, Formulas
from fusionverify.judge.verdict import Equal, Obligation

_MOST_BRANCHES, _MOST_SIZES, _FEW_NODES, _LARGEST_POINT = {False: 24, True: 200}, 6, 60, 600
_SHOWS = frozenset({Obligation.DEFINED, Obligation.EXACT, Obligation.MEMORY})
_DEAR_REGION = 10**7
BY_TERMS = "the general elements have the same formula"
Results = Callable[[Formulas], list[tuple[Formula, list[Position]]]]


def _of_loops(program: Loops, sizes: Mapping[str, Position]) -> Results:
    def results(formulas: Formulas) -> list[tuple[Formula, list[Position]]]:
        empty = LoopFormulas(Loops(program.params, (), ()), formulas, sizes, ())
        heads = (("input", k, tuple(empty.shape(each))) for k, each in enumerate(program.params))
        inputs = [partial(lambda head, at, given: formulas.leaf(head, at), head) for head in heads]
        run = LoopFormulas(program, formulas, sizes, inputs)
        return [(run.result(each), run.shape(each)) for each in program.params]

    return results


def _outputs(graph: Graph, path: SizePath, formulas: Formulas | None) -> list[Tensor]:
    given = {}
    for k, port in enumerate(graph.inputs):
        shape = tuple(map(position, port.shape))
        data = formulas and formulas.leaf(("input", k, shape), path.space.axes(shape))
        given[port.name] = tensor_of(port)._replace(data=data)
    found = {name: x for name, x in walk(graph, OpenTensors(path, formulas), given) if name in graph.outputs}
    return [found[name] for name in graph.outputs]


def _of_graph(graph: Graph, path: SizePath) -> Results:
    return lambda formulas: [(x.data, [*map(position, x.shape)]) for x in _outputs(graph, path, formulas)]


class _BothSides:
    """Both sides in one table of atoms."""

    def __init__(self, sides: Sequence[Results], formulas: Formulas) -> None:
        self.formulas, self.old = formulas, sides[0](formulas)
        excused, formulas.risks = formulas.risks, set()
        self.new = sides[1](formulas)
        self.is_as_safe = formulas.risks <= excused

    @property
    def is_equal(self) -> bool:
        space, rounded = self.formulas.space, self.formulas.rounded
        renamed = (
            self.formulas.put(
                new, {str(a): b for a, b in zip(space.axes(own), space.axes(shape), strict=True) if a != 0}
            )
            for (_, shape), (new, own) in zip(self.old, self.new, strict=True)
        )
        return self.is_as_safe and all(
            rounded(a) == rounded(b) for (a, _), b in zip(self.old, renamed, strict=True)
        )

    @property
    def is_carried(self) -> bool:
        carrying = Carrying(self.formulas)
        return self.is_as_safe and all(carrying.is_carried(*each) for each in (*self.old, *self.new))


def by_terms(problem: Problem) -> Iterator[Equal]:
    """For a loop program of any concrete size."""
    pair = problem.pair
    if isinstance(pair.before, Loops) and isinstance(pair.after, Loops):
        with suppress(Unsupported, OutOfTime):
            space = IndexSpace((), problem.effort.share(0.5))
            sides = [_of_loops(each, {}) for each in (pair.before, pair.after)]
            if any(_BothSides(sides, Formulas(space, expands, False)).is_equal for expands in (False, True)):
                if uncovered := newly_uncovered(pair.before, pair.after, problem.effort):
                    raise Malformed(Reason.REGIONS, uncovered[0])
                yield Equal(BY_TERMS, _SHOWS)


def is_dear_region(problem: Problem) -> bool:
    """Formulas know no NaN, so none of its inputs may be one."""
    return problem.effort.cut == frozenset() and problem.pair.work > _DEAR_REGION


def by_terms_of_graphs(problem: Problem) -> Iterator[Equal]:
    """For graphs that compute in one wide type, since formulas do not tell how a value is rounded."""
    pair = problem.pair
    assert isinstance(pair.before, Graph) and isinstance(pair.after, Graph)
    inside = (dtypes_in(pair.before) | dtypes_in(pair.after)) - {"int64"}
    if pair.gap or inside | {port.dtype for port in pair.inputs} not in ({"float32"}, {"float64"}):
        return
    with suppress(Unsupported, OutOfTime):
        path = SizePath(next(first_branches({})), [], IndexSpace((), problem.effort.share(0.25)))
        sides = [_of_graph(each, path) for each in (pair.before, pair.after)]
        if _BothSides(sides, Formulas(path.space, False, False)).is_equal:
            yield Equal(BY_TERMS, _SHOWS)


def _dimensions(program: Program) -> Iterator[object]:
    for port in program.params if isinstance(program, Loops) else program.inputs:
        sizes = [port.name] if getattr(port, "scope", "") == "size" else port.shape
        yield from (each.name if isinstance(each, Var) else each for each in sizes)


@dataclass
class AllSizes:
    """If it `is_complete`, the pair is equal at all sizes once it is proved at the `points`.

    `suspects` are settings at which it may well fail, and `excused` the branches on which *before* does not run.
    """

    points: list[Mapping[str, int]] = field(default_factory=list)
    suspects: list[Mapping[str, int]] = field(default_factory=list)
    running: list[SizeBranch] = field(default_factory=list)
    excused: list[SizeBranch] = field(default_factory=list)
    methods: dict[str, None] = field(default_factory=dict)
    is_complete: bool = True
    has_rounded: bool = False
    assumed: list[str] = field(default_factory=list)


class SizeStudy:
    """Each branch of the sizes in turn. `usual` is a setting of the open ones, and `effort` has the others."""

    def __init__(self, before: Program, after: Program, usual: Mapping[str, int], effort: Effort) -> None:
        self._before, self._after, self._effort, self._usual = before, after, effort, usual
        self._found, self._quotients = AllSizes(), dict[str, tuple[Position, Position]]()
        self._names = {
            b: a for a, b in zip(_dimensions(before), _dimensions(after), strict=False) if isinstance(b, str)
        }

    def _space(self) -> IndexSpace:
        space = IndexSpace(self._usual, self._effort)
        space.quotients = self._quotients
        return space

    def run(self, is_hasty: bool = False) -> AllSizes:
        """If it `is_hasty`, it looks for no further suspects once the proof has failed."""
        found, waiting = (
            self._found,
            list(first_branches(self._usual)) if len(self._usual) <= _MOST_SIZES else [],
        )
        found.is_complete = bool(waiting)
        for count, branch in enumerate(waiting):
            if count > _MOST_BRANCHES[self._effort.patient] or (is_hasty and not found.is_complete):
                found.is_complete = False
                break
            path = SizePath(branch, waiting, self._space())
            try:
                is_settled = self._settle(path)
            except StartOver:
                continue
            except (Unsupported, Malformed):
                is_settled = False
            except (OutOfTime, RecursionError):
                found.is_complete = False
                break
            found.is_complete &= is_settled
            found.suspects += [branch.witness] * (not is_settled)
        found.is_complete &= bool(found.points)
        with suppress(OutOfTime):
            told = [self._told(each) for each in found.running] if found.is_complete and found.excused else []
            least = (each for each in told if not any(set(other) < set(each) for other in told))
            found.assumed = list(dict.fromkeys(map(" and ".join, sorted(least, key=len))))
        return found

    def _settle(self, path: SizePath) -> bool:
        before, after, found, witness = self._before, self._after, self._found, path.branch.witness
        old = {**path.values, **self._effort.sizes}
        new = {name: old.get(size, size) for name, size in self._names.items()}  # type: ignore[call-overload]
        if set(symbolic_sizes(after)) - new.keys() or not all(
            isinstance(x, int) or x in old.values() for x in new.values()
        ):
            return False
        if isinstance(before, Graph) and isinstance(after, Graph):
            before, after = (
                specialise_graph(graph, {name: path.size(x) for name, x in sizes.items()})
                for graph, sizes in ((before, old), (after, new))
            )
            try:
                types = [x[:2] for x in _outputs(before, path, None)]
            except Malformed:
                found.excused.append(path.branch)
                return True
            is_alike = [x.shape for x in before.inputs] == [x.shape for x in after.inputs]
            if not is_alike or types != [x[:2] for x in _outputs(after, path, None)]:
                return False
            if all(0 in map(position, shape) for shape, _ in types):
                found.running.append(path.branch)
                return True
            sides, is_small = (
                [_of_graph(each, path) for each in (before, after)],
                len(before.nodes) <= _FEW_NODES,
            )
        elif isinstance(before, Loops) and isinstance(after, Loops):
            sides, is_small = [_of_loops(before, old), _of_loops(after, new)], True
            if 0 in witness.values() and self._is_garbage(sides[0], path):
                found.excused.append(path.branch)
                return True
        else:
            return False
        is_first = 0 not in witness.values() and not found.points
        method, needs_point = self._method(path, sides, is_small)
        found.running.append(path.branch)
        found.points += [witness] * (method is not None and (needs_point or is_first))
        found.methods |= dict.fromkeys(filter(None, [method]))
        return method is not None and (not needs_point or max(witness.values()) <= _LARGEST_POINT)

    def _is_garbage(self, results: Results, path: SizePath) -> bool:
        """Whether a result of *before* holds memory that it never wrote, in each of its elements."""
        formulas = Formulas(path.space, False, False)
        return any(
            "unwritten" in (kinds := formulas.kinds_in(formula))
            and kinds.isdisjoint(("condition", "select", "if"))
            for formula, _ in results(formulas)
        )

    def _method(self, path: SizePath, sides: Sequence[Results], is_small: bool) -> tuple[str | None, bool]:
        """How the branch is proved, and whether that rests on a proof at its witness."""
        for expands in (False, True)[: 1 + is_small]:
            with suppress(Unsupported):
                attempt = _BothSides(sides, Formulas(path.space, expands, True))
                if attempt.is_equal and not attempt.formulas.has_rounded:
                    return BY_TERMS, False
                if attempt.is_carried:
                    return "both sides only map over the open axes", True
                if attempt.is_equal:
                    self._found.has_rounded = True
                    return BY_TERMS, False
        if not path.branch.zeros and (equal := equal_at_all_extents(self._before, self._after, self._effort)):
            return equal.method, False
        return (None, False) if path.open else ("", True)

    def _told(self, branch: SizeBranch) -> list[str]:
        """Those of its conditions that it takes to tell a branch from the excused ones."""
        space = self._space()
        space.sizes = frozenset()

        def conditions(own: SizeBranch) -> list[tuple[Position, ...]]:
            least = [(named(name) - 1,) for name, n in own.witness.items() if n]
            return [*least, *((each,) for each in own.conditions), *((each, -each) for each in own.zeros)]

        floor = [*map(named, self._usual)]
        others = [[x for each in conditions(own) for x in each] for own in self._found.excused]
        kept = conditions(branch)
        for each in list(kept):
            rest = [x for other in kept if other is not each for x in other]
            if all(space.example([*floor, *rest, *other]) is False for other in others):
                kept.remove(each)
        return [*map(_relation, kept)]


def _relation(condition: tuple[Position, ...]) -> str:
    left = size_of_terms({names: n for names, n in terms_of(condition[0]).items() if n > 0})
    sides = sorted((str(left), str(left - condition[0])), key=lambda side: (side.isdigit(), len(side)))
    return " = ".join(sides) if condition[1:] else f"{left} ≥ {left - condition[0]}"
