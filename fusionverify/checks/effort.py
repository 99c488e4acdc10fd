"""How hard a check tries."""

import time
from dataclasses import dataclass


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Effort:
    """A fuzzer's many passing cases are not `thorough`: their witnesses are neither shrunk nor explained."""

    thorough: bool = True
    strict_ieee: bool = False
    deadline: float = float("inf")

    def remaining(self) -> float:
        """Seconds left on the monotonic clock. Raises `OutOfTime` if there are none."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left
