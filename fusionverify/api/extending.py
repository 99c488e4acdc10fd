"""Giving a user's own operators a meaning."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusionverify.ir.errors import UsageError
from fusionverify.ir.operators import OPERATORS
from fusionverify.ir.tensors import Tensors

_BUILT_IN = frozenset(OPERATORS)


class _Operators:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in OPERATORS:
            raise AttributeError(f"there is no operator {name!r}")
        return partial(OPERATORS[name], self._tensors)


def register_operator(name: str, definition: Callable[..., Any]) -> None:
    """Define an operator as `definition(ops, *inputs, **attributes)`, where `ops.matmul(a, b)` and so on are ours."""
    if name in _BUILT_IN:
        raise UsageError(f"{name!r} is a built-in operator")
    if not callable(definition):
        raise UsageError(f"the definition of {name!r} must be a function, and is {definition!r}")
    OPERATORS[name] = lambda tensors, *inputs, **attributes: definition(
        _Operators(tensors), *inputs, **attributes
    )
