"""Our own evaluator as a backend: in the program's types, in float64, or with every rounding exaggerated."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fusionverify.ir.backend import NATIVE, Arithmetic, BackendFailure, Results, Shaken, Side, disturbance
from fusionverify.ir.dtypes import FLOATS, Array, Number, holds, type_name, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, loop_programs
from fusionverify.ir.sizes import loop_work
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.pair import Pair
from fusionverify.semantics.engines import MachineEngine
from fusionverify.semantics.graphs import run
from fusionverify.semantics.lanes import is_stepwise

APPROXIMATED = re.compile(r"sigmoid|tanh|erf|(?<!r)elu|softplus|mish|swish|log(?!1p)|sin|cos", re.IGNORECASE)
"""Kernels compute these through exp or a polynomial, so their error near zero is absolute."""
_MOST_WORK, _MOST_STEPWISE = 2 * 10**10, 10**6


def is_exact(value: Array) -> bool:
    """Whole numbers, such as sizes, are. So is whatever cannot be disturbed without overflowing."""
    if (kind := FLOATS.get(type_name(value.dtype))) is None:
        return True
    wide = widest(value)
    size = np.abs(wide).max(initial=0)
    return bool(size > kind.largest / 2 or (size < 2 ** (kind.precision // 2) and not (wide % 1).any()))


def disturbed(value: Array, random: np.random.Generator, relative: float, absolute: float = 0.0) -> Array:
    wide, largest = widest(value), FLOATS[type_name(value.dtype)].largest
    moved = wide + (2 * random.random(value.shape, np.float32) - 1) * (relative * np.abs(wide) + absolute)
    return np.asarray(np.where(np.abs(moved) <= largest, moved, wide)).astype(value.dtype)


def absolute_error(dtype: str) -> float:
    """Of an `APPROXIMATED` function. A kernel for a narrow type computes it in float32."""
    return disturbance(dtype if holds(dtype, "float32") else "float32")


class _Wide(MachineEngine):
    """Every float is a float64. The constants keep the values that they have in their own types."""

    def storage(self, dtype: str) -> np.dtype[Any]:
        return super().storage("float64" if dtype in FLOATS else dtype)

    def literal(self, values: Array, dtype: str) -> Array:
        return values.astype(self.storage(dtype))

    def const(self, value: Number, dtype: str) -> Array:
        return self.literal(super().const(value, dtype), dtype)

    def apply(self, op: str, dtype: str, args: Sequence[Array]) -> Array:
        return super().apply(op, type_name(self.storage(dtype)), args)


class _Shaking(MachineEngine):
    """Each step that rounds errs by more than it can."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def _shaken(self, value: Array, terms: int = 1, is_approximate: bool = False) -> Array:
        if is_exact(value) and not is_approximate:
            return value
        dtype = type_name(value.dtype)
        return disturbed(
            value, self._random, disturbance(dtype, terms), is_approximate * absolute_error(dtype)
        )

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        result = super().map(op, dtype, args)
        is_widening = op == "cast" and {dtype, args[0].dtype} <= FLOATS.keys() and holds(dtype, args[0].dtype)
        if is_widening or op in ("select", "min", "max", "abs"):
            return result
        return self._shaken(result, is_approximate=bool(APPROXIMATED.search(op)))

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        return self._shaken(super().matmul(a, b), a.shape[-1])

    def reduce(self, op: str, x: Tensor) -> Array:
        result = super().reduce(op, x)
        return result if op in ("min", "max") else self._shaken(result, x.shape[-1])

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> list[Array]:
        return [self._shaken(each) for each in MachineEngine().call(program, args, results)]


class _Watching(MachineEngine):
    has_overflowed = False

    def _seen(self, result: Array, args: Sequence[Tensor]) -> Array:
        if type_name(result.dtype) in FLOATS and not np.isfinite(result).all():
            self.has_overflowed |= all(np.isfinite(arg.data).all() for arg in args)
        return result

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        result = super().map(op, dtype, args)
        return self._seen(result, args) if op == "mul" else result

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        return self._seen(super().matmul(a, b), (a, b))


def has_overflowing_product(program: Program, inputs: Sequence[Array]) -> bool:
    """A later clamp may absorb the infinity, and the result is then right only by the luck of its sign."""
    engine = _Watching()
    with suppress(Unsupported):
        run(program, engine, inputs)
    return engine.has_overflowed


class MachineBackend:
    """Runs a pair in NumPy."""

    shows_values, has_twin = False, True

    def __init__(self, before: Program, after: Program) -> None:
        self._sides = {"before": before, "after": after}

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        arithmetic: Arithmetic = NATIVE,
    ) -> Results:
        engine = MachineEngine() if arithmetic.seed is None else _Shaking(arithmetic.seed)
        if arithmetic.wide:
            engine = _Wide()
            inputs = [engine.literal(x, type_name(x.dtype)) for x in inputs]
        try:
            return Results(map(np.asarray, run(self._sides[side], engine, inputs)))
        except Unsupported as gap:
            raise BackendFailure("unavailable", f"{gap} is not modelled") from None

    def expect(self, trials: Sequence[Sequence[Array]]) -> None:
        """Nothing is gained by knowing."""


def evaluator_of(pair: Pair) -> MachineBackend | None:
    """None if it has no model for the pair, or would take too long."""
    if pair.gap or pair.work > _MOST_WORK:
        return None
    if pair.work > _MOST_STEPWISE and any(
        is_stepwise(inner) and loop_work(inner) > _MOST_STEPWISE
        for side in (pair.before, pair.after)
        for inner in loop_programs(side)
    ):
        return None
    return MachineBackend(pair.before, pair.after)
