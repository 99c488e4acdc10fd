"""Sizes and inputs that the user supplies because they cannot be guessed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS, NUMBERS, Array, widest
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import ANY_RANK, Graph
from fusionverify.ir.limits import check_size
from fusionverify.ir.loops import Var
from fusionverify.ir.programs import Program, symbolic_sizes
from fusionverify.judge.effort import Effort
from fusionverify.judge.witnesses.trials import fit


class Supplied(NamedTuple):
    """What `--shape` and `--inputs` give."""

    shapes: Mapping[str, Sequence[int]] = {}
    inputs: Mapping[str, Array] = {}

    def applied(self, before: Program, after: Program, effort: Effort) -> tuple[Program, Program, Effort]:
        """Raises `UsageError` if it does not fit the program."""
        if not any(self):
            return before, after, effort
        arrays = dict(self.inputs)
        if isinstance(before, Graph) and len(arrays) == len(before.inputs) == 1:
            arrays = {before.inputs[0].name: next(iter(arrays.values()))}
        shapes = {name: values.shape for name, values in arrays.items()}
        before, after = (
            _with_ranks(p, {**self.shapes, **shapes}) if isinstance(p, Graph) else p for p in (before, after)
        )
        named, implied = _sizes_from(before, self.shapes, "--shape"), _sizes_from(before, shapes, "--inputs")
        if clash := next((name for name, size in named.items() if implied.get(name, size) != size), None):
            raise UsageError(
                f"the size {clash} is {named[clash]} in --shape and {implied[clash]} in --inputs"
            )
        examples = [_typed(before, arrays)] if arrays else []
        return (
            before,
            after,
            dataclasses.replace(effort, sizes=named, examples=examples, example_sizes=implied),
        )


def _ports(program: Program) -> dict[str, tuple[tuple[object, ...], str]]:
    ports = program.inputs if isinstance(program, Graph) else program.params
    return {p.name: (tuple(n.name if isinstance(n, Var) else n for n in p.shape), p.dtype) for p in ports}


def _with_ranks(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """Give a shape to each input that was declared without one."""
    inputs = (
        replace(each, shape=tuple(shapes.get(each.name, ANY_RANK))) if each.shape == ANY_RANK else each
        for each in graph.inputs
    )
    return replace(graph, inputs=tuple(inputs))


def _sizes_from(program: Program, shapes: Mapping[str, Sequence[int]], flag: str) -> dict[str, int]:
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


def _typed(program: Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays in the types of the inputs of these names."""
    ports, found = _ports(program), {}
    for name, values in arrays.items():
        dtype = ports[name][1] if name in ports else None
        if dtype is None or (values.dtype.kind not in "biuf" and values.dtype.name not in NUMBERS):
            raise UsageError(f"--inputs: {name!r} is not an input of the program, or does not hold numbers")
        found[name] = values if values.dtype.name == dtype else fit(widest(values), dtype)
        if dtype not in FLOATS and not np.array_equal(found[name], values):
            raise UsageError(f"--inputs: {name} has values that {dtype} cannot hold")
    return found
