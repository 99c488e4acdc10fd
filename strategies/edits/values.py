"""The values that an attribute or a small integer constant may take instead of its own."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from fusionverify.ir.ops.schema import AttributeSchema
from fusionverify.ir.tensors import Shape

TYPES = ("float16", "int32", "float64", "int8", "uint8", "int64", "bool", "float32", "bfloat16")


def kind_of(name: str, value: object) -> AttributeSchema:
    """For an attribute that no schema describes."""
    if isinstance(value, bool):
        return AttributeSchema("choice", choices=(False, True))
    if name.endswith("dtype"):
        return AttributeSchema("dtype")
    if isinstance(value, tuple):
        kind = (
            "other"
            if not all(type(each) is int for each in value)
            else "axes"
            if name in ("axes", "axis")
            else "ints"
        )
        return AttributeSchema(kind)
    return AttributeSchema(
        "axis" if name == "axis" else {int: "int", float: "float"}.get(type(value), "other")
    )


def _axes(now: Sequence[int], rank: int) -> Iterator[tuple[int, ...]]:
    every = tuple(range(rank))
    yield from ((axis,) for axis in (*every, -1, -2))
    yield from (
        every[:2],
        every[-2:],
        every,
        tuple(now[::-1]),
        tuple(n - rank if n >= 0 else n + rank for n in now),
    )


def _lists(now: Sequence[int], rank: int) -> Iterator[tuple[int, ...]]:
    """One that is omitted is taken to have an entry, or two, for each axis after the batch and the channels."""
    for start in [tuple(now)] if now else [(1,) * (rank - 2), (0,) * (2 * rank - 4)]:
        yield from ((n,) * len(start) for n in (2, 1, 0))
        for step in (1, -1):
            yield from ((*start[:k], n + step, *start[k + 1 :]) for k, n in enumerate(start))
        yield from ((*start[:k], n, *start[k + 1 :]) for n in (-1, 0) for k in {0, len(start) - 1} if start)
        yield from (
            start[::-1],
            (*start[:-2], *start[:-3:-1]),
            tuple(n + 1 for n in start),
            tuple(2 * n for n in start),
        )


def settings(now: Sequence[int], shape: Shape) -> Iterator[tuple[int, ...]]:
    """For a list of which we do not know whether it holds sizes, axes or indices."""
    if len(now) <= len(shape) and all(abs(n) <= len(shape) for n in now):
        yield from _axes(now, len(shape))
    yield from _lists(now, len(shape))
    yield from (
        (1, *now),
        (*now, 1),
        tuple(now[1:]),
        (-1,),
        (-2,) * len(now),
        (2**31,) * (len(now) == 1) or tuple(now),
    )


def _texts(now: str) -> Iterator[str]:
    """A layout or the subscripts of a product, with letters moved."""
    if now.isupper() and len(set(now)) == len(now) > 2:
        yield from (now[0] + now[2:] + now[1], now[0] + now[-1] + now[1:-1], now[2:] + now[1::-1])
    elif "->" not in now:
        return
    yield from (
        now[:k] + now[k + 1] + now[k] + now[k + 2 :] for k in range(len(now) - 1) if now[k : k + 2].isalpha()
    )


def alternatives(name: str, schema: AttributeSchema, given: Any, shape: Shape) -> list[Any]:
    """`shape` is that of the first operand. None stands for omitting the attribute."""
    now, rank = schema.default if given is None else given, len(shape)
    found: list[Any]
    kind = kind_of(name, now).kind if schema.kind == "other" else schema.kind
    match {"axes": "axis", "ints": "int"}.get(kind, kind) if isinstance(now, int) else kind:
        case "choice":
            found = list(schema.choices or (False, True))
        case "axis":
            found = [*range(rank), -1, -2, rank]
        case "axes":
            found = list(_axes(now or (), rank))
        case "order":
            found = list(itertools.islice(itertools.permutations(range(rank)), 24))
        case "dtype":
            found = list(TYPES)
        case "float":
            found = [2.0, 0.5, 0.0, -1.0, 1.0, *([now * 100] if now and abs(now) < 0.01 else [])]
        case "int":
            found = [2, 1, 0, -1, *([now + 1] if isinstance(now, int) else []), *shape[1:2]]
        case "ints" if all(type(each) is int for each in now or ()):
            found = list(settings(now or (), shape) if name == "shape" else _lists(now or (), rank))
        case _:
            found = list(_texts(now)) if isinstance(now, str) else []
    spelt = [None] if given is not None else [] if now in (None, (), "") else [now]
    return [*dict.fromkeys(each for each in found if each not in (now, ())), *spelt] if found else []
