"""The result of one check of a fact."""

from typing import NamedTuple

from fusionverify.ir.dtypes import Array


class Check(NamedTuple):
    """`passed` is None where nothing could be decided. `lemmas` are what the method assumed."""

    name: str
    passed: bool | None
    detail: str
    lemmas: tuple[str, ...] = ()
    witness: dict[str, Array] | None = None
