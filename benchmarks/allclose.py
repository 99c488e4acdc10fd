"""The usual test of a rewrite: `np.allclose` on one random input."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fusionverify.adapters.protocol import Runner
from fusionverify.ir.dtypes import FLOATS, Array, numpy_type
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import Port, Program, outline, specialise, symbolic_sizes
from fusionverify.semantics.graphs import run_machine
from fusionverify.semantics.loops import LoopEvaluator
from fusionverify.semantics.machine import Machine

TOLERANCES = (1e-5, 1e-3, 1e-2)


def drawn_inputs(program: Program, draw: Callable[[tuple[int, ...]], Any]) -> list[Array]:
    """Integers are rounded, and a symbolic size is 3."""

    def typed(port: Port) -> Array:
        values = np.asarray(draw(port.shape))
        if port.dtype not in FLOATS:
            values = np.rint(values).astype(np.int64)
        return np.asarray(values).astype(numpy_type(port.dtype))

    return list(map(typed, outline(specialise(program, dict.fromkeys(symbolic_sizes(program), 3))).inputs))


def natively_close(before: Runner, after: Runner, draws: Iterable[Sequence[Array]]) -> bool:
    """With rtol = atol = 1e-5 in float32 or wider, and 1e-2 in 16 bits."""
    for inputs in draws:
        for old, new in zip(before(inputs), after(inputs), strict=True):
            tolerance = 1e-2 if old.dtype.name.endswith("float16") else 1e-5
            if old.shape != new.shape or not np.allclose(new, old, tolerance, tolerance, equal_nan=True):
                return False
    return True


def _outputs(program: Program, inputs: list[Array]) -> list[Array]:
    if isinstance(program, Graph):
        return run_machine(program, inputs)
    outputs = [values.copy() for values in inputs]
    written = LoopEvaluator(program, Machine(), lambda at, _: np.asarray(inputs[at[0]][at[1]])).run()
    for (position, index), value in written.items():
        outputs[position][index] = value
    return outputs


def _flat(outputs: list[Array]) -> Array:
    return np.concatenate([values.astype(np.float64).ravel() for values in outputs])


def alarms(before: Program, after: Program, seed: int) -> list[bool]:
    """For each tolerance, whether the test fails. It does if *after* cannot be run, or has other shapes."""
    inputs = drawn_inputs(before, np.random.default_rng(seed).standard_normal)
    with np.errstate(all="ignore"):
        old = _outputs(before, inputs)
        try:
            outline(after)
            new = _outputs(after, inputs)
        except Malformed:
            return [True] * len(TOLERANCES)
        if [values.shape for values in old] != [values.shape for values in new]:
            return [True] * len(TOLERANCES)
        expected, actual = _flat(old), _flat(new)
        return [not np.allclose(actual, expected, tol, tol, equal_nan=True) for tol in TOLERANCES]
