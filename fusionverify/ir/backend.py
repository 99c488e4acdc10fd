"""The contract between the judge and whatever runs programs natively."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from fusionverify.ir.dtypes import Array

Side: TypeAlias = Literal["before", "after"]
Backend: TypeAlias = Callable[[Side, Sequence[Array]], list[Array]]
"""Runs one side on a copy of the inputs and returns its outputs, or raises `BackendFailure`."""


class BackendFailure(Exception):
    """`stage` is `load` or `run` where the program is at fault, and `unavailable` where it may not be."""

    def __init__(self, stage: Literal["load", "run", "unavailable"], detail: str) -> None:
        super().__init__(stage, detail)
        self.stage, self.detail = stage, detail

    def __str__(self) -> str:
        return self.detail
