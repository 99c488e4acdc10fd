"""The domain of signs. It shows that a root or a quotient is defined, as in a norm or a softmax."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, widest
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import Const, Load, Loops, Op
from fusionverify.ir.scalars import DIVISIONS, STEPS
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import expressions, may_trap, statements, subexpressions

ANY, NON_NEGATIVE, POSITIVE = range(3)
ACTS = ("fail", "trap", "step")
"""An operation may give NaN from finite operands, stop the program, or move by a whole step at a last bit."""
_NEEDS = {"sqrt": NON_NEGATIVE, "log1p": NON_NEGATIVE, "rsqrt": POSITIVE, "log": POSITIVE, "log2": POSITIVE}
_KEEP_SIGN = frozenset({"sqrt", "rsqrt", "tanh", "erf", "atan", "log1p", "ceil"})


class Sign(NamedTuple):
    """What holds for every element of a tensor. A `partial` one may be NaN or infinite on finite inputs.

    `values` are those of a literal.
    """

    least: int = ANY
    partial: bool = False
    values: Array | None = None

    def all(self, test: Callable[[Array], Any]) -> bool:
        return self.values is not None and bool(np.all(test(self.values)))


def may_fail(op: str, dtype: str, args: Sequence[Sign]) -> bool:
    """Whether this float operation can be undefined on finite operands."""
    a, b = args[0], args[-1]
    if dtype not in FLOATS:
        return False
    if op == "div":
        return b.least < POSITIVE and not b.all(lambda x: x != 0)
    if op == "pow":
        is_whole = b.all(lambda x: (x >= 0) & (x == np.floor(x)))
        return not (is_whole or a.least == POSITIVE or a.least + b.least > POSITIVE)
    return a.least < _NEEDS.get(op, ANY)


def _least(op: str, args: Sequence[Sign]) -> int:
    a, b = args[0], args[-1]
    low, high = sorted((a.least, b.least))
    match op:
        case "exp" | "exp2" | "sigmoid":
            return POSITIVE
        case "add":
            return high if low else ANY
        case "mul" if a is b:
            return max(low, NON_NEGATIVE)
        case "mul" | "div" | "min":
            return low
        case "max":
            return high
        case "abs":
            return max(a.least, NON_NEGATIVE)
        case "pow":
            return max(a.least, NON_NEGATIVE * b.all(lambda x: x % 2 == 0))
        case "select":
            return min(args[1].least, b.least)
        case "cast" | "floor" | "trunc" | "round":  # A narrower type may flush to zero.
            return min(a.least, NON_NEGATIVE)
    return a.least if op in _KEEP_SIGN else ANY


class Signs:
    """An engine. Integers wrap around, so nothing is known of their signs. `acts` collects which `ACTS` it saw."""

    def __init__(self) -> None:
        self.acts: set[str] = set()

    def literal(self, values: Array, dtype: str) -> Sign:
        wide = widest(values)
        least = int((wide >= 0).all()) + int((wide > 0).all())
        return Sign(least, not np.isfinite(wide).all(), wide if wide.size <= 4096 else None)

    def const(self, value: Number, dtype: str) -> Sign:
        return self.literal(np.asarray(value), dtype)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Sign:
        signs = [arg.data for arg in args]
        if op == "cast" and signs[0].values is not None and dtype in FLOATS:
            return self.literal(signs[0].values.astype(dtype), dtype)
        fails = may_fail(op, dtype, signs) or any(sign.values is not None and sign.partial for sign in signs)
        steps = op in STEPS or (args[0].dtype in FLOATS and dtype not in FLOATS)
        traps = op in DIVISIONS and dtype not in FLOATS and not signs[-1].all(lambda x: x > 0)
        self.acts.update(itertools.compress(ACTS, (fails, traps, steps)))
        partial = fails or any(sign.partial for sign in signs)
        return Sign(_least(op, signs) if dtype in FLOATS else ANY, partial)

    def matmul(self, a: Tensor, b: Tensor) -> Sign:
        return Sign(min(a.data.least, b.data.least) * (a.dtype in FLOATS), a.data.partial or b.data.partial)

    def reduce(self, op: str, x: Tensor) -> Sign:
        return Sign(x.data.least * (x.dtype in FLOATS), x.data.partial)

    def rearrange(self, move: Callable[..., Array], args: Sequence[Tensor]) -> Sign:
        """A new object even for one operand, since `x * x` is known by its operands being the same."""
        values = args[0].data.values if len(args) == 1 else None
        return Sign(min(arg.data.least for arg in args), any(arg.data.partial for arg in args), values)

    def gather(self, table: Tensor, indices: Tensor) -> Sign:
        self.acts.add("trap")
        return Sign(table.data.least, table.data.partial or indices.data.partial)

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Sign]:
        parts = [
            part
            for stmt in statements(program.body)
            for expr in expressions(stmt)
            for part in subexpressions(expr)
        ]
        ops = [part for part in parts if isinstance(part, Op)]
        fails = any(op.dtype in FLOATS and op.op in (*_NEEDS, "div", "pow") for op in ops)
        fails |= any(isinstance(part, Const) and not math.isfinite(part.value) for part in parts)
        traps = any(
            may_trap(part) or (isinstance(part, Load) and not all(map(is_static, part.indices)))
            for part in parts
        )
        steps = any(op.op in STEPS or (op.args[0].dtype in FLOATS and op.dtype not in FLOATS) for op in ops)
        self.acts.update(itertools.compress(ACTS, (fails, traps, steps)))
        return [Sign(partial=fails or any(arg.data.partial for arg in args)) for _ in results]
