"""Giving a user's own operators a meaning."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import Any

from fusionverify.adapters.registry import loaded_compilers
from fusionverify.ir.errors import Malformed, Unsupported, UsageError, one_line
from fusionverify.ir.graph import Attribute
from fusionverify.ir.ops import OPERATORS, Operator
from fusionverify.ir.ops.schema import load_all
from fusionverify.ir.tensors import Tensor, Tensors

_BUILT_IN = frozenset(name for name in OPERATORS if "." not in name)


class _Operators:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in OPERATORS:
            close = "".join(
                f"; did you mean {each!r}?" for each in difflib.get_close_matches(name, OPERATORS, 1)
            )
            raise AttributeError(f"there is no operator {name!r}{close}")
        return partial(OPERATORS[name].define, self._tensors)


def register_operator(name: object, definition: Callable[..., Any]) -> None:
    """Define an operator as `definition(ops, *inputs, **attributes)`, where `ops.matmul(a, b)` and so on are ours.

    For a custom operator of PyTorch, give the operator itself, and a reference in plain PyTorch with its arguments.
    """
    if not isinstance(name, str):
        if not any(each.register_reference(name, definition) for each in loaded_compilers()):
            raise UsageError(f"expected a name or a custom operator of PyTorch, and got {name!r}")
        return
    load_all()  # Or an adapter that is loaded later would replace this definition with its own.
    if name in _BUILT_IN:
        raise UsageError(f"{name!r} is a built-in operator")
    if not callable(definition):
        raise UsageError(f"the definition of {name!r} must be a function, and is {definition!r}")

    def apply(tensors: Tensors, *inputs: Tensor | None, **attributes: Attribute) -> Any:
        try:
            result = definition(_Operators(tensors), *inputs, **attributes)
        except (Malformed, Unsupported, UsageError, MemoryError):
            raise
        except Exception as error:
            raise UsageError(f"the definition of the operator {name!r} raised {one_line(error)}") from None
        if not all(
            isinstance(each, Tensor) for each in (result if type(result) in (list, tuple) else [result])
        ):
            raise UsageError(f"the definition of the operator {name!r} returned {result!r}, not a tensor")
        return result

    OPERATORS[name] = Operator(apply)
