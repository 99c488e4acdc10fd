"""The values at which symbolic sizes are tried."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Const
from fusionverify.ir.programs import Program, outline, specialise
from fusionverify.ir.walk import expressions, statements, subexpressions

_PAST_A_TILE = 65
_LARGEST = 5000
_MOST_RELATED, _MOST_MISSES = 4, 2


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


def runnable(
    before: Program, samples: Sequence[Mapping[str, int]], fixed: Mapping[str, int]
) -> Iterator[Mapping[str, int]]:
    """Each setting. One at which *before* is malformed gets a size that follows from the others, if that mends it.

    A mask of length T beside a cache of P and a query of S runs at T = P + S, and otherwise only where T broadcasts.
    """
    misses = 0
    for sample in samples:
        sizes = {**sample, **fixed}
        if len(sample) > 1 and misses < _MOST_MISSES and not _is_well_formed(before, sizes):
            mended = (each for each in _related(sizes, list(sample)) if _is_well_formed(before, each))
            found = next(mended, None)
            sizes, misses = found or sizes, misses + (found is None)
        yield sizes


def _is_well_formed(program: Program, sizes: Mapping[str, int]) -> bool:
    try:
        outline(specialise(program, sizes))
    except Malformed:
        return False
    except Unsupported:
        pass
    return True


def _related(sizes: Mapping[str, int], names: Sequence[str]) -> Iterator[dict[str, int]]:
    for name in reversed(names[-_MOST_RELATED:]):
        others = [size for other, size in sizes.items() if other != name][-_MOST_RELATED:]
        pairs = list(itertools.combinations_with_replacement(others, 2))
        values = [*others, *(a + b for a, b in pairs), *(a * b for a, b in pairs), sum(others)]
        near = [value + step for step in (0, 1, -1) for value in values]
        yield from ({**sizes, name: value} for value in dict.fromkeys(near) if 1 < value <= _LARGEST)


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
