"""The contract between the judge and whatever runs programs natively."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypeAlias

from fusionverify.ir.dtypes import Array

Side: TypeAlias = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")
Shaken: TypeAlias = Mapping[str, tuple[Array, Array]]
"""For some values of a graph, a factor and an addend to apply as soon as they are computed."""


class Results(list[Array]):
    """`by_stand_in` tells that the compiler's runtime could not give them, and its reference did."""

    by_stand_in = False


class Backend(Protocol):
    shows_values: bool
    """Whether it honours `wanted` and `shaken`."""

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        literally: bool = False,
    ) -> Results:
        """Run one side on a copy of the inputs, or raise `BackendFailure`.

        Returns the outputs, or the `wanted` values if any are named.
        With `literally`, every step rounds to its declared type, even where the runtime would use a wider one.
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
