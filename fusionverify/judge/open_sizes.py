"""The values at which symbolic sizes are tried."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from fusionverify.ir.dtypes import FLOATS, INTEGERS
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Const
from fusionverify.ir.programs import Program, dtypes_in, outline, specialise
from fusionverify.ir.walk import all_buffers, expressions, statements, subexpressions

_PAST_A_TILE = 65
_LARGEST, _LARGEST_AIMED, _COUNTED = 70_000, 2**17, 9
_MOST_RELATED, _MOST_MISSES = 4, 2


def label(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def settings(names: Sequence[str], patient: bool) -> Iterator[Mapping[str, int]]:
    """Distinct small sizes, all ones, equal sizes, each in turn past a tile, and then realistic ones.

    The first size is usually the batch. A model of images may run only at the last settings.
    """
    yield {name: 2 + k % 4 for k, name in enumerate(names)}
    yield from (dict.fromkeys(names, size) for size in (1, 4))
    for size in (1, 17, _PAST_A_TILE):
        yield from ({**dict.fromkeys(names, 3), name: size} for name in names[:4])
    if patient and names:
        yield from ({**dict.fromkeys(names, size), names[0]: 1} for size in (64, 224) if names[1:])


def aimed(names: Sequence[str], programs: Sequence[Program], patient: bool) -> Iterator[Mapping[str, int]]:
    """From the least up: 0, the numbers in the programs with their neighbours and multiples, and the limits of types."""
    old, new = ({each for each in _integers(program) if 1 < each <= _LARGEST} for program in programs)
    numbers = [*sorted(new - old), *sorted(old - new), *sorted(old & new, reverse=True)][
        : 8 if patient else 2
    ]
    sizes = {n + step for n in numbers for step in (0, 1, -1, n, n + 1)[: 5 if patient else 2]}
    if patient:
        sizes |= {0, 2, 5, 6, 7, 8, 16, 32, 64, 128, 129, 1025}
        sizes |= {a * b + 1 for a, b in itertools.combinations(numbers[:4], 2)}
        with suppress(Malformed):
            sizes |= {limit + step for limit in map(_last_exact, dtypes_in(programs[1])) for step in (1, 2)}
    for size in sorted(each for each in sizes if each <= (_LARGEST_AIMED if patient else 2 * _PAST_A_TILE)):
        yield from (
            {**dict.fromkeys(names, 2 if size < 2 * _PAST_A_TILE else 1), name: size} for name in names[:4]
        )


def _last_exact(dtype: str) -> int:
    """Up to here, the type holds every whole number."""
    return INTEGERS[dtype][1] if dtype in INTEGERS else 2 ** FLOATS[dtype].precision if dtype in FLOATS else 0


def least(
    sizes: Mapping[str, int], names: Sequence[str], fails: Callable[[Mapping[str, int]], bool]
) -> dict[str, int]:
    """Each size in turn is counted up from 1 while that is cheap, and then found by halving."""
    found = dict(sizes)
    for name in names:

        def fails_at(size: int, name: str = name) -> bool:
            return fails({**found, name: size})

        few = next(filter(fails_at, range(1, min(found[name], _COUNTED))), None)
        if few is not None:
            found[name] = few
        elif found[name] > _COUNTED and fails_at(found[name] - 1):
            found[name] = bisect.bisect_left(range(found[name] - 1), True, _COUNTED, key=fails_at)
    return found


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


def _integers(program: Program) -> Iterator[int]:
    """Numbers in the program past which a size may be treated differently."""
    if isinstance(program, Graph):
        small = (
            each.array.ravel().tolist()
            for each in program.constants
            if each.dtype in INTEGERS and each.size <= 8
        )
        found = [value for values in small for value in values]
        for node in program.nodes:
            found += [
                x
                for _, value in node.attrs
                for x in (value if isinstance(value, tuple) else [value])
                if type(x) is int
            ]
            found += _integers(node.program) if node.program else ()
    else:
        parts = [
            part
            for stmt in statements(program.body)
            for expr in expressions(stmt)
            for part in subexpressions(expr)
        ]
        found = [int(part.value) for part in parts if isinstance(part, Const) and part.dtype in INTEGERS]
        found += [
            size for each in all_buffers(program).values() for size in each.shape if isinstance(size, int)
        ]
    return map(abs, found)
