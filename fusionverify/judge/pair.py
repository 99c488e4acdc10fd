"""Two programs of concrete sizes, run symbolically into one record, where what they compute alike is one term."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce

import numpy as np

from fusionverify.ir.backend import Side
from fusionverify.ir.dtypes import FLOATS, Array, Number, holds, numpy_type, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.printing import show_element
from fusionverify.ir.programs import Outline, Port, Program, dtypes_in, outline
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import COMPARISONS, STEPS
from fusionverify.semantics import graphs
from fusionverify.semantics.accesses import Uncovered
from fusionverify.semantics.bounds import UNDEFINED, Bounded, Bounds
from fusionverify.semantics.domain import Element
from fusionverify.semantics.engines import BoundsEngine, Elementwise, element_of, objects
from fusionverify.semantics.lanes import is_stepwise
from fusionverify.semantics.loops import LoopEvaluator
from fusionverify.semantics.machine import Machine
from fusionverify.semantics.slicing import sliced
from fusionverify.semantics.terms import Term, Terms

# The most scalar operations of one side that are ever unrolled.
UNROLLING_BUDGET = 200_000
# About this many take a naive native loop nest a second or two.
QUICK_RUN = 10**9
_MANY_NODES, _DEARER_IF_DEEP = 60, 10
_SLICING_BUDGET = 60_000
_BOUNDING_BUDGET, _QUICKLY_BOUNDED, _DEEPEST_BOUNDED = 10**10, 10**6, 30
TRAP = -1
"""In the place of an output's position, this marks an element that stands for a trap of *after*."""
PARTIAL_OPS = frozenset(
    {"div", "mod", "floordiv", "floormod", "shl", "shr", "pick", "undefined"}
    | {"log", "log2", "log1p", "sqrt", "rsqrt", "pow"}
)


class BadBefore(Exception):
    """The program that was given to the rewrite is itself malformed."""

    def __init__(self, detail: str, reason: Reason) -> None:
        super().__init__(detail, reason)
        self.detail, self.reason = detail, reason

    def __str__(self) -> str:
        return self.detail


def _interface_change(before: Outline, after: Outline) -> str | None:
    for word, old, new in zip(("input", "output"), before[:2], after[:2], strict=True):
        if len(old) != len(new):
            return f"{len(old)} {word}s become {len(new)}"
        for a, b in zip(old, new, strict=True):
            if a[1:] != b[1:] and a.dtype and b.dtype:
                return f"{a.name} changes from {show_element(a.dtype, a.shape)} to {show_element(b.dtype, b.shape)}"
    return None


@contextmanager
def blaming_before() -> Iterator[None]:
    try:
        yield
    except Malformed as defect:
        raise BadBefore(defect.detail, defect.reason) from None


class Pair:
    """`roots` gives, for each output element that was traced, its term before and after.

    `premises` are the traps of *before*, and `traps` those that only *after* has, each beside the premises
    that share an input with it. `unread` says why equal terms would not prove the pair.
    Any method may raise `Malformed` for a defect of *after*, and `BadBefore` for one of *before*.
    """

    def __init__(self, before: Program, after: Program, sizes: Mapping[str, int]) -> None:
        self.before, self.after = before, after
        with blaming_before():
            old = outline(before)
        new = outline(after)
        if type(before) is not type(after):
            raise Malformed(Reason.INTERFACE, "one side is a graph and the other a loop program")
        if change := _interface_change(old, new):
            raise Malformed(Reason.INTERFACE, change)
        self.inputs, self.outputs, self.work = old.inputs, old.outputs, max(old.work, new.work)
        self.gap = old.gap or new.gap
        scalars = (p.name for p in self.inputs) if isinstance(before, Loops) else ()
        self.pinned = {
            i: sizes[name] for i, name in enumerate(scalars) if name in sizes and not self.inputs[i].shape
        }
        self.terms = Terms()
        self.roots: dict[Element, tuple[Term, Term]] = {}
        self.premises: list[Term] = []
        self.traps: dict[Element, tuple[Term, Term]] = {}
        self.unread: list[str] = []
        self.complete = self._beyond_slicing = False
        self.uncovered: list[str] = []

    @property
    def is_deep(self) -> bool:
        return isinstance(self.before, Graph) and len(self.before.nodes) > _MANY_NODES

    @property
    def is_small(self) -> bool:
        """A tiny model of many layers is not: its polynomials are huge, and its regions are not."""
        return not self.gap and self.work <= UNROLLING_BUDGET // (_DEARER_IF_DEEP if self.is_deep else 1)

    @property
    def is_coarser(self) -> bool:
        return is_coarser(*(dtypes_in(program) for program in (self.before, self.after)))

    def trace_all(self) -> None:
        self.trace(self.before, self.after)
        self.complete = True

    def reach(self, elements: Iterable[Element]) -> None:
        """Trace these elements of a large loop program on their own, where the budget allows."""
        if (
            self.complete
            or self.gap
            or not isinstance(self.before, Loops)
            or not isinstance(self.after, Loops)
        ):
            return
        for element in elements:
            if element not in self.roots and not self._beyond_slicing:
                try:
                    old, new = (
                        sliced(p, p.params[element[0]].name, element[1], _SLICING_BUDGET)
                        for p in (self.before, self.after)
                    )
                except Unsupported:
                    self._beyond_slicing = True
                else:
                    self.trace(old, new, element)
                    self.__dict__.pop("_constants", None)
                    self.__dict__.pop("lost_constants", None)

    def trace(self, before: Program, after: Program, only: Element | None = None) -> None:
        with blaming_before():
            old, excused = self._run(before)
        premises, self.terms.traps = self.terms.traps, {}
        new, uncovered = self._run(after)
        self._add_traps(list(premises), [trap for trap in self.terms.traps if trap not in premises])
        self.terms.traps = {}
        self.uncovered += [detail for access, detail in uncovered.items() if access not in excused]
        for element in [only] if only else sorted(old.keys() | new.keys()):
            sides = [
                values[element] if element in values else self._read(element, self.outputs[element[0]].dtype)
                for values in (old, new)
            ]
            self.roots[element] = (sides[0], sides[1])

        if fixed := _constants_under_steps(self.terms):
            terms = self.terms
            known = {term: terms.const(value, terms[term].dtype) for term, value in fixed.items()}
            known = terms.replay(
                terms.cone(self.side("before") + self.side("after"), known), terms, terms.input, known
            )
            self.roots = {element: (known[a], known[b]) for element, (a, b) in self.roots.items()}
            terms.traps = {}

    def _add_traps(self, premises: list[Term], traps: list[Term]) -> None:
        terms, readers = self.terms, dict[Term, list[Term]]()
        self.premises += premises
        for premise in premises if traps else ():
            for leaf in self._inputs_of(premise):
                readers.setdefault(leaf, []).append(premise)
        for trap in traps:
            related = {premise for leaf in self._inputs_of(trap) for premise in readers.get(leaf, ())}
            together = reduce(
                lambda a, b: terms.apply("add", "int64", (a, b)), sorted(related), terms.const(0, "int64")
            )
            self.traps[TRAP, (len(self.traps),)] = (together, trap)

    def _inputs_of(self, root: Term) -> list[Term]:
        return [term for term in self.terms.cone([root]) if self.terms.nodes[term][0] == "input"]

    def both(self, element: Element) -> tuple[Term, Term]:
        return self.traps[element] if element[0] == TRAP else self.roots[element]

    def _read(self, element: Element, dtype: str) -> Term:
        if element[0] in self.pinned:
            return self.terms.const(self.pinned[element[0]], dtype)
        return self.terms.input(element, dtype)

    def _run(self, program: Program) -> tuple[dict[Element, Term], Uncovered]:
        if isinstance(program, Loops):
            evaluator = LoopEvaluator(program, self.terms, self._read)
            values, uncovered = evaluator.run(), evaluator.uncovered
            self.unread += [f"an axis of block {name} leaves its declared range" for name in evaluator.astray]
        else:
            inputs = [
                objects([self._read((k, index), port.dtype) for index in np.ndindex(port.shape)], port.shape)
                for k, port in enumerate(self.inputs)
            ]
            outputs = graphs.run(program, Elementwise(self.terms), inputs)
            values = {
                (k, index): term for k, terms in enumerate(outputs) for index, term in np.ndenumerate(terms)
            }
            uncovered = {}
        if "undefined" in self.terms.ops:
            self._refuse_unwritten(values)
        return values, uncovered

    def _refuse_unwritten(self, values: Mapping[Element, Term]) -> None:
        """An unwritten value behind a choice may never be chosen, so that case needs a witness."""
        seen: set[Term] = set()
        for element, root in values.items():
            stack = [root]
            while stack:
                term = stack.pop()
                if term in seen:
                    continue
                seen.add(term)
                op, _, args, payload = self.terms.nodes[term]
                if op == "undefined" and payload[0] == "unwritten":
                    raise Malformed(
                        Reason.UNWRITTEN, f"{payload[1]} is read unwritten and reaches {self.name(element)}"
                    )
                stack.extend(args[:1] if op in ("select", "pick") else args)

    def name(self, element: Element) -> str:
        return show_element(self.outputs[element[0]].name, element[1])

    def side(self, side: Side, elements: Iterable[Element] | None = None) -> list[Term]:
        which = int(side == "after")
        return [self.both(element)[which] for element in (self.roots if elements is None else elements)]

    @cached_property
    def _constants(self) -> tuple[set[Number], set[Number]]:
        """The sizes of the float constants in the steps that only *before* takes, and only *after*."""
        nodes = self.terms.nodes
        found = {
            t: abs(n[3]) for t, n in enumerate(nodes) if n[0] == "const" and n[1] in FLOATS and n[3] != 0
        }
        if not found:
            return set(), set()
        old, new = (set(self.terms.cone(self.side(side))) for side in ("before", "after"))
        changed = [roots for roots in self.roots.values() if roots[0] != roots[1]]
        used = (
            {arg for term in own for arg in nodes[term][2]} | {roots[k] for roots in changed}
            for k, own in enumerate((old - new, new - old))
        )
        before, after = ({found[term] for term in terms if term in found} for terms in used)
        return before, after

    @cached_property
    def lost_constants(self) -> set[Number]:
        """A tensor of weights is folded as a whole, even if some of its values turn up again."""
        old, new = self._constants
        if not (old & new and isinstance(self.before, Graph) and isinstance(self.after, Graph)):
            return old - new
        return old - new.difference(*set(_weight_sizes(self.before)).difference(_weight_sizes(self.after)))

    @property
    def new_constants(self) -> set[Number]:
        return self._constants[1] - self._constants[0]

    @property
    def may_be_folded(self) -> bool:
        """Whether *after* has a float constant that *before* lacks, and which may be a rounded one."""
        if not self.complete and isinstance(self.before, Graph) and isinstance(self.after, Graph):
            return bool(
                {c.data for c in self.after.constants if c.dtype in FLOATS}
                - {c.data for c in self.before.constants}
            )
        return bool(self.new_constants)

    @property
    def may_be_undefined(self) -> bool:
        return not self.terms.ops.isdisjoint(PARTIAL_OPS) or any(
            op == "cast" and dtype not in FLOATS and self.terms.nodes[args[0]][1] in FLOATS
            for op, dtype, args, _ in (self.terms.nodes if "cast" in self.terms.ops else ())
        )

    def is_safe(self, inputs: Sequence[Array]) -> bool:
        """Whether neither side is known to trap on these inputs."""
        traps, domain = [*self.premises, *self.side("after", self.traps)], Bounds()
        cone = self.terms.cone(traps)
        values = self.terms.replay(cone, domain, lambda at, dtype: domain.exact(inputs[at[0]][at[1]], dtype))
        return not any(values[trap].flags & UNDEFINED for trap in traps)

    def filled(self, value: Number) -> list[Array]:
        return self.pin([np.full(port.shape, value, numpy_type(port.dtype)) for port in self.inputs])

    def pin(self, inputs: list[Array]) -> list[Array]:
        for position, size in self.pinned.items():
            inputs[position][...] = size
        for position, port in enumerate(getattr(self.before, "inputs", ())):
            inputs[position] = (
                np.asarray(np.clip(inputs[position], *port.within)) if port.within else inputs[position]
            )
        return inputs

    def whole_bounds(self, side: Side, inputs: Sequence[Array], domain: BoundsEngine) -> list[Bounded] | None:
        """The bounds of each output at once, where that can be done in good time."""
        program = self.before if side == "before" else self.after
        is_slow = (
            is_stepwise(program) if isinstance(program, Loops) else len(program.nodes) > _DEEPEST_BOUNDED
        )
        if self.gap or self.work > _BOUNDING_BUDGET or (is_slow and self.work > _QUICKLY_BOUNDED):
            return None
        given = [domain.exact(values, port.dtype) for values, port in zip(inputs, self.inputs, strict=True)]
        try:
            results = zip(graphs.run(program, domain, given), self.outputs, strict=True)
        except Unsupported:
            return None
        return [element_of(each, port.shape, ...) for each, port in results]

    def bounds(
        self, inputs: Sequence[Array], elements: Sequence[Element], domain: BoundsEngine
    ) -> dict[Element, tuple[Bounded, Bounded]]:
        """The bounds of those of the elements that can be traced."""
        self.reach(elements)
        traced = [element for element in elements if element in self.roots]
        cone = self.terms.cone(self.side("before", traced) + self.side("after", traced))
        values = self.terms.replay(cone, domain, lambda at, dtype: domain.exact(inputs[at[0]][at[1]], dtype))
        return {
            element: (values[self.roots[element][0]], values[self.roots[element][1]]) for element in traced
        }


def size_of(port: Port) -> int:
    return int(np.prod(port.shape, dtype=np.int64))


def _weight_sizes(graph: Graph) -> Iterator[tuple[float, ...]]:
    """The sizes of the values in each float tensor that is more than one number repeated, in no layout."""
    for constant in graph.constants:
        if constant.dtype in FLOATS and constant.size > 1:
            sizes = np.sort(np.abs(widest(constant.array)), axis=None)
            if sizes[0] != sizes[-1]:
                yield tuple(sizes.tolist())


def _constants_under_steps(terms: Terms) -> dict[Term, Number]:
    """Before a floor or the like, a constant that the program computes counts as the machine rounds it."""
    nodes = terms.nodes
    if terms.ops.isdisjoint((*STEPS, *COMPARISONS, "cast")) or terms.dtypes.isdisjoint(FLOATS):
        return {}
    steps = [
        term
        for term, (op, dtype, args, _) in enumerate(nodes)
        if op in STEPS or (args and dtype not in FLOATS and nodes[args[0]][1] in FLOATS)
    ]
    constant: dict[Term, None] = {}
    for term in terms.cone(steps):
        op, _, args, _ = nodes[term]
        if op == "const" or (args and op != "pick" and all(arg in constant for arg in args)):
            constant[term] = None
    values = terms.replay(constant, Machine(), lambda at, dtype: np.zeros(()))
    numbers = {
        term: widest(values[term]).item() for term in constant if nodes[term][2] and nodes[term][1] in FLOATS
    }
    return {term: number for term, number in numbers.items() if math.isfinite(number)}


def is_coarser(before: Collection[str], after: Collection[str]) -> bool:
    """Whether *after* computes in a float or an 8-bit type that is narrower than all of those of *before*."""
    floats = [dtype for dtype in before if dtype in FLOATS]
    new = set(after).difference(before)
    is_quantised = any(map(_is_byte, new)) and not any(map(_is_byte, before))
    return bool(floats) and (
        is_quantised or any(dtype in FLOATS and not any(holds(dtype, old) for old in floats) for dtype in new)
    )


def _is_byte(dtype: str) -> bool:
    return dtype not in ("", "bool") and numpy_type(dtype).itemsize == 1
