"""The contract between the judge and whatever runs programs natively."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from fusionverify.ir.dtypes import FLOATS, Array, is_narrow

Side: TypeAlias = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")
Shaken: TypeAlias = Mapping[str, tuple[Array, Array]]
"""For some values of a graph, a factor and an addend to apply as soon as they are computed."""


class Arithmetic(NamedTuple):
    """How a run treats its floats.

    With `literal`, every step rounds to its declared type, even where the runtime would use a wider one.
    With `wide`, every float is a float64. With a `seed`, each step that rounds errs at random by up to `disturbance`.
    """

    literal: bool = False
    wide: bool = False
    seed: int | None = None


NATIVE, LITERAL, WIDE = Arithmetic(), Arithmetic(literal=True), Arithmetic(wide=True)


def disturbance(dtype: str, terms: int = 1) -> float:
    """A relative error that one step, which sums this many terms, does not reach in any usual kernel.

    A wide type can afford more roundings than a narrow one, and needs them: its kernels approximate functions to a
    few units, and its sums have no wider accumulator. A type of 8 bits or fewer counts as bfloat16, since rounding
    to it is quantisation, and both sides must do that alike.
    """
    unit = min(FLOATS[dtype].unit, FLOATS["bfloat16"].unit)
    summing = 8 * math.sqrt(terms) * min(unit, FLOATS["float32"].unit)
    return max((4 if is_narrow(dtype) else 64) * unit, summing)


class Results(list[Array]):
    """`by_stand_in` tells that the compiler's runtime could not give them, and its reference did."""

    by_stand_in = False


class Backend(Protocol):
    shows_values: bool
    """Whether it honours `wanted` and `shaken`."""
    has_twin: bool
    """Whether it honours the `wide` and the `seed` of an `Arithmetic`."""

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        arithmetic: Arithmetic = NATIVE,
    ) -> Results:
        """Run one side on a copy of the inputs, or raise `BackendFailure`.

        Returns the outputs, or the `wanted` values if any are named.
        """

    def expect(self, trials: Sequence[Sequence[Array]]) -> None:
        """Both sides are about to be run on these very lists, which may be quicker all at once."""


class BackendFailure(Exception):
    """`stage` is `load` or `run` where the program is at fault, and `unavailable` where it may not be."""

    def __init__(self, stage: Literal["load", "run", "unavailable"], detail: str) -> None:
        super().__init__(stage, detail)
        self.stage, self.detail = stage, detail

    def __str__(self) -> str:
        return self.detail
