"""The usual test of a rewrite: `np.allclose` on one random input."""

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, numpy_type
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import Port, Program, outline
from fusionverify.semantics.graphs import run_machine
from fusionverify.semantics.loops import LoopEvaluator
from fusionverify.semantics.machine import Machine

TOLERANCES = (1e-5, 1e-3, 1e-2)


def _standard_normal(port: Port, random: np.random.Generator) -> Array:
    values = np.asarray(random.standard_normal(port.shape))
    if port.dtype not in FLOATS:
        values = np.rint(values).astype(np.int64)
    return np.asarray(values).astype(numpy_type(port.dtype))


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
    random = np.random.default_rng(seed)
    inputs = [_standard_normal(port, random) for port in outline(before).inputs]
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
