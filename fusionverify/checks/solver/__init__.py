"""The wall around Z3. Z3 is imported only in a child process, which is killed if it overruns."""

from fusionverify.checks.solver.queries import (
    Answer,
    compare,
    factors_through,
    first_unproved_step,
    implies,
    minors_vanish,
    satisfy,
)

__all__ = [
    "Answer",
    "compare",
    "factors_through",
    "first_unproved_step",
    "implies",
    "minors_vanish",
    "satisfy",
]
