"""What a check is given beside the two programs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fusionverify.ir.dtypes import Array


class OutOfTime(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class Effort:
    """`sizes` fixes symbolic sizes. The user's `examples` are run before any inputs that are drawn, and
    `example_sizes` are tried before any other sizes.

    A `patient` check gives the solver more work, and tries open sizes at large values too.
    `cut` is for a region of a model, and holds the positions of the inputs that may be NaN.
    `model_types` are then the 16-bit types to which that model rounds its results anyway.
    """

    patient: bool = True
    strict_ieee: bool = False
    strict_stability: bool = True
    by_position: bool = False
    deadline: float = float("inf")
    sizes: Mapping[str, int] = field(default_factory=dict)
    examples: Sequence[Mapping[str, Array]] = ()
    example_sizes: Mapping[str, int] = field(default_factory=dict)
    cut: frozenset[int] | None = None
    model_types: frozenset[str] = frozenset()

    def share(self, part: float) -> "Effort":
        """With this part of the time that is left."""
        return replace(self, deadline=time.monotonic() + part * self.remaining())

    def remaining(self) -> float:
        """Seconds left on the monotonic clock. Raises `OutOfTime` if there are none."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left
