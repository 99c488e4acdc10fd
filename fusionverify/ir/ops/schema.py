"""What an operator is: a definition in primitives, whose signature is its schema.

The operands are the parameters that take tensors. The others are the attributes, with their defaults, and
an annotation gives the legal values: a `Literal`, or one of the kinds below.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

from fusionverify.ir.tensors import Tensor

Maybe: TypeAlias = Tensor | None
Flag: TypeAlias = Literal[0, 1]
Axis: TypeAlias = Annotated[int, "axis"]
Axes: TypeAlias = Annotated[Sequence[int], "axes"]
Order: TypeAlias = Annotated[Sequence[int], "order"]
ElementType: TypeAlias = Annotated[str, "dtype"]
Results: TypeAlias = Tensor | Sequence[Maybe]
"""None stands for a result that is not modelled, which is no obstacle while nothing uses it."""

Definition = TypeVar("Definition", bound=Callable[..., Results])
ADAPTERS = "fusionverify.adapters"


class AttributeSchema(NamedTuple):
    """`kind` is `choice`, `axis`, `axes`, `order`, `dtype`, `float`, `int`, `ints` or `other`."""

    kind: str
    default: Any = None
    choices: tuple[Any, ...] = ()


class Schema(NamedTuple):
    """`optional` names the operands that follow the `required` ones. With `variadic`, any number follows."""

    required: int
    optional: tuple[str, ...]
    variadic: bool
    attributes: dict[str, AttributeSchema]
    outputs: int = 1


@dataclass(frozen=True)
class Operator:
    """`define` takes a `Tensors`, the inputs (None where omitted), and the attributes as keywords.

    One operator of a `family` can often stand in the place of another, which is a likely slip of a rewrite.
    `same_as` takes the attributes, and names the operator of ours that it is with them, if any. That may also
    be `linear_transposed`, a Linear layer whose matrix has one row for each output, or `linear_bias_first`.
    `within` takes the operands, and gives by position the range that the operator's manual requires of integer ones.
    """

    define: Callable[..., Results]
    family: str = ""
    same_as: Callable[..., str | None] | None = None
    within: Callable[..., Mapping[int, tuple[int, int]]] | None = None

    @property
    def operands(self) -> list[str]:
        """The names of those that have one of their own."""
        _, *parameters = inspect.signature(self.define).parameters.values()
        named = (each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        return [name for name in named if name not in self.schema.attributes]

    @cached_property
    def schema(self) -> Schema:
        _, *parameters = inspect.signature(self.define).parameters.values()
        variadic = any(each.kind == each.VAR_POSITIONAL for each in parameters)
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        operands = [
            each
            for each in named
            if each.kind != each.KEYWORD_ONLY and each.annotation in (Tensor, Maybe, each.empty)
        ]
        optional = tuple(each.name for each in operands if each.default is not each.empty)
        attributes = {each.name: _attribute(each) for each in named if each not in operands}
        return Schema(len(operands) - len(optional), optional, variadic, attributes)


def _attribute(parameter: inspect.Parameter) -> AttributeSchema:
    default = None if parameter.default is parameter.empty else parameter.default
    kind = type(default) if parameter.annotation is parameter.empty else parameter.annotation
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    if kind is bool or typing.get_origin(kind) is Literal:
        return AttributeSchema("choice", default, typing.get_args(kind) or (False, True))
    if typing.get_origin(kind) is Annotated:
        return AttributeSchema(typing.get_args(kind)[1], default)
    return AttributeSchema({float: "float", int: "int", Sequence[int]: "ints"}.get(kind, "other"), default)


OPERATORS: dict[str, Operator] = {}
RESOLVERS: dict[str, Callable[[str], None]] = {}
"""By the start of their names, what registers operators that are too many to list."""


def operator(
    *names: str, family: str = "", **hooks: Callable[..., Any]
) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        OPERATORS.update(dict.fromkeys(names, Operator(definition, family, **hooks)))
        return definition

    return register


@cache
def load_all() -> None:
    """An adapter's operators are loaded with its compiler, but a stored graph may hold them too."""
    for point in entry_points(group=ADAPTERS):
        try:
            for module in point.load().operators:
                import_module(module)
        except (Exception, SystemExit):  # `fusionverify targets` reports a broken adapter.
            continue


def lookup(name: str) -> Operator | None:
    if name not in OPERATORS:
        load_all()
        for prefix, register in RESOLVERS.items():
            if name.startswith(prefix):
                register(name)
    return OPERATORS.get(name)
