"""Each output of a uniform loop program as one term, in which every reduction is a fold.

The iterations of a nest are independent but for its reductions, so the term at one general point is that of every point.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from fusionverify.ir.dtypes import stored
from fusionverify.ir.loops import Const, Expr, Load, Loops, Op, Var
from fusionverify.ir.walk import all_buffers, buffers_read
from fusionverify.judge.rungs.extents.nests import NotUniform, Update, nests_of, require
from fusionverify.semantics.terms import Term, Terms

Point: TypeAlias = tuple[Hashable, ...]
"""Symbolic indices. Elements at different symbols count as unrelated, which can only lose proofs."""

Content: TypeAlias = Callable[[Point, int], Term]
"""A buffer's element, inside this many folds."""


class Fold(NamedTuple):
    """Start from `init`, and apply `step` to `accumulator` at each point of a box with these extents."""

    extents: tuple[Expr, ...]
    init: Term
    step: Term
    accumulator: Term


class Summaries:
    """Equal folds are the same term, on either side of a pair."""

    def __init__(self) -> None:
        self.terms = Terms()
        self.folds: dict[Term, Fold] = {}

    def unknown(self, name: Any, dtype: str) -> Term:
        return self.terms.input(name, dtype)

    def outputs(self, program: Loops) -> list[Term]:
        """The final value of each parameter at a general point."""
        contents = {b.name: self._initial(k, b.dtype) for k, b in enumerate(program.params)}
        for stmt, updates in zip(program.body, nests_of(program), strict=True):
            _require_independent_iterations(program, updates)
            scalars = {u.store.buffer for u in updates if _is_private(u)}
            require(not scalars & buffers_read(other for other in program.body if other is not stmt))
            contents = {name: content for name, content in contents.items() if name not in scalars}
            for update in updates:
                contents = {**contents, update.store.buffer: self._updated(update, contents, scalars)}
        return [
            contents[b.name](tuple(0 if size == 1 else f"at {k}" for k, size in enumerate(b.shape)), 0)
            for b in program.params
        ]

    def _initial(self, position: int, dtype: str) -> Content:
        return lambda point, depth: self.unknown((position, point), dtype)

    def _updated(self, update: Update, old: Mapping[str, Content], scalars: set[str]) -> Content:
        store, outer = update.store, tuple(loop.var for loop in update.loops[: update.shared])

        @cache
        def content(point: Point, depth: int) -> Term:
            env = dict(zip(outer if store.buffer in scalars else store.indices, point, strict=True))

            def term(expr: Expr, depth: int, own: Term | None = None) -> Term:
                match expr:
                    case Const(value, dtype):
                        return self.terms.const(stored(value, dtype), dtype)
                    case Load(buffer) if buffer == store.buffer and own is not None:
                        return own
                    case Load(buffer, indices) if buffer in old:
                        where = outer if buffer in scalars else indices
                        return old[buffer](
                            tuple(env.get(i, 0) if isinstance(i, Var) else 0 for i in where), depth
                        )
                    case Op(op, args, dtype):
                        return self.terms.apply(
                            "select" if op == "if" else op, dtype, [term(a, depth, own) for a in args]
                        )
                raise NotUniform

            if not update.reducing:
                return term(store.value, depth)
            dtype = store.value.dtype
            init = term(update.init or Load(store.buffer, store.indices, dtype), depth)
            env.update({loop.var: ("step", depth, k) for k, loop in enumerate(update.reducing)})
            accumulator = self.unknown(("accumulator", depth), dtype)
            fold = Fold(
                tuple(loop.extent for loop in update.reducing),
                init,
                term(store.value, depth + 1, accumulator),
                accumulator,
            )
            self.folds[self.unknown(fold, dtype)] = fold
            return self.unknown(fold, dtype)

        return content


def _is_private(update: Update) -> bool:
    """A scalar that each iteration of the shared loops makes anew."""
    return update.shared > 0 and not any(isinstance(index, Var) for index in update.store.indices)


def _require_independent_iterations(program: Loops, updates: Sequence[Update]) -> None:
    """Then the updates of a nest may run one after another, each over all of its points."""
    buffers, params = all_buffers(program), {param.name for param in program.params}
    for writer in updates:
        store, shared = writer.store, {loop.var for loop in writer.loops[: writer.shared]}
        require(
            all(
                isinstance(i, Var) or size == 1
                for i, size in zip(store.indices, buffers[store.buffer].shape, strict=True)
            )
        )
        require(store.buffer not in params if _is_private(writer) else shared <= set(store.indices))
        for update in updates:
            for access in (each for each in update.accesses if each.buffer == store.buffer):
                pairs = zip(access.indices, store.indices, strict=True)
                require(all(a == b for a, b in pairs if update is writer or b in shared))
