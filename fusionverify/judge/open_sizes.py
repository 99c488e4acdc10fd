"""The values at which symbolic sizes are tried."""

from collections.abc import Iterator, Mapping, Sequence

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Const
from fusionverify.ir.programs import Program
from fusionverify.ir.walk import expressions, statements, subexpressions

_PAST_A_TILE = 65
_LARGEST = 5000


def label(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def settings(names: Sequence[str], programs: Sequence[Program], patient: bool) -> Iterator[Mapping[str, int]]:
    """Distinct small sizes, all ones, equal sizes, each in turn past a tile, and then realistic ones.

    The first size is usually the batch. A model of images may run only at the last settings.
    """
    yield {name: 2 + k % 4 for k, name in enumerate(names)}
    yield from (dict.fromkeys(names, size) for size in (1, 4))
    for size in (1, 17, _PAST_A_TILE):
        yield from ({**dict.fromkeys(names, 3), name: size} for name in names[:4])
    if patient and names:
        yield from ({**dict.fromkeys(names, size), names[0]: 1} for size in (64, 224) if names[1:])
        for limit in sorted({each for program in programs for each in _limits(program)})[:3]:
            yield from ({**dict.fromkeys(names, 1), name: 2 * limit + 3} for name in names[:4])


def _limits(program: Program) -> Iterator[int]:
    """Numbers in the program past which a size may be treated differently."""
    if isinstance(program, Graph):
        small = (
            each.array.ravel().tolist()
            for each in program.constants
            if each.dtype in INTEGERS and each.size <= 8
        )
        found = [value for values in small for value in values]
    else:
        parts = [
            part
            for stmt in statements(program.body)
            for expr in expressions(stmt)
            for part in subexpressions(expr)
        ]
        found = [int(part.value) for part in parts if isinstance(part, Const) and part.dtype in INTEGERS]
        found += [INTEGERS[part.dtype][1] for part in parts if part.dtype in INTEGERS]
    return (abs(value) for value in found if _PAST_A_TILE <= abs(value) <= _LARGEST)
