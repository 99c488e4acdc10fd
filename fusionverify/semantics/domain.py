"""What an evaluator needs from a number domain."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias, TypeVar

from fusionverify.ir.dtypes import Number
from fusionverify.ir.indices import Index

V = TypeVar("V")
Element: TypeAlias = tuple[int, Index]
"""The position of an input or output, and an index into it."""


class Domain(Protocol[V]):
    """Values and the operators of `ir.scalars` on them, plus `pick(index, *choices)` for a gather."""

    def const(self, value: Number, dtype: str) -> V: ...

    def undefined(self, dtype: str, reason: str, detail: str) -> V:
        """The value of a read that is `unwritten` or `out-of-bounds`."""
        ...

    def apply(self, op: str, dtype: str, args: Sequence[V]) -> V: ...
