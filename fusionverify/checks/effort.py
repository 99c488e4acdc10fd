"""How hard a check tries."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from fusionverify.ir.dtypes import Array


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Effort:
    """A fuzzer's many passing cases are not `thorough`: their witnesses are neither shrunk nor explained.

    Without `remarks`, nobody will read a passing verdict's scope and notes.
    `sizes` fixes symbolic sizes, and `inputs` are run before any that are drawn.
    The inputs at the positions in `partial` are values at which a model was cut, and may be NaN.
    """

    thorough: bool = True
    strict_ieee: bool = False
    deadline: float = float("inf")
    sizes: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, Array] = field(default_factory=dict)
    remarks: bool = True
    by_position: bool = False
    partial: frozenset[int] = frozenset()

    def remaining(self) -> float:
        """Seconds left on the monotonic clock. Raises `OutOfTime` if there are none."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left
