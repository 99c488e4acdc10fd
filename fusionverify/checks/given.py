"""Sizes and inputs that the user supplies because they cannot be guessed."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from fusionverify.checks.trials import fit
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import ANY_RANK, Graph
from fusionverify.ir.limits import check_size
from fusionverify.ir.loops import Var
from fusionverify.ir.programs import Program, symbolic_sizes


def _ports(program: Program) -> dict[str, tuple[tuple[object, ...], str]]:
    ports = program.inputs if isinstance(program, Graph) else program.params
    return {p.name: (tuple(n.name if isinstance(n, Var) else n for n in p.shape), p.dtype) for p in ports}


def with_ranks(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """Give a shape to each input that was declared without one."""
    inputs = (
        replace(each, shape=tuple(shapes.get(each.name, ANY_RANK))) if each.shape == ANY_RANK else each
        for each in graph.inputs
    )
    return replace(graph, inputs=tuple(inputs))


def sizes_from(program: Program, shapes: Mapping[str, Sequence[int]], flag: str) -> dict[str, int]:
    """A name is that of an input, or of one symbolic size."""
    ports, symbols, sizes = _ports(program), symbolic_sizes(program), dict[str, int]()
    for name, shape in shapes.items():
        if name not in ports and name not in symbols:
            raise UsageError(
                f"{flag}: there is no input or size {name!r}: choose from {', '.join([*ports, *symbols][:12])}"
            )
        check_size(name, tuple(shape), flag)
        declared = (name,) if name in symbols and len(shape) == 1 else ports.get(name, ((name,),))[0]
        if len(declared) != len(shape) or any(
            isinstance(d, int) and d != n for d, n in zip(declared, shape, strict=False)
        ):
            raise UsageError(f"{flag}: {name} is declared as {list(declared)}, and is given as {list(shape)}")
        for size, value in zip(declared, shape, strict=True):
            if isinstance(size, str) and sizes.setdefault(size, value) != value:
                raise UsageError(f"{flag}: the size {size} is given as {sizes[size]} and as {value}")
    return sizes


def typed(program: Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays in the types of the inputs of these names."""
    ports, found = _ports(program), {}
    for name, values in arrays.items():
        dtype = ports[name][1] if name in ports else None
        if dtype is None or values.dtype.kind not in "biuf":
            raise UsageError(f"--inputs: {name!r} is not an input of the program, or does not hold numbers")
        found[name] = values if values.dtype.name == dtype else fit(widest(values), dtype)
        if dtype not in FLOATS and not np.array_equal(found[name], values):
            raise UsageError(f"--inputs: {name} has values that {dtype} cannot hold")
    return found
