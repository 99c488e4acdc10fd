"""A number that stands for what a program computes, so that a known failure can be told from another."""

import math
from collections.abc import Iterator

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.judge.pair import UNROLLING_BUDGET, size_of
from fusionverify.judge.witnesses.trials import fit
from fusionverify.semantics import graphs
from fusionverify.semantics.engines import BoundsEngine
from fusionverify.semantics.loops import LoopEvaluator

# Stored signatures depend on these values and on the sum below: changing either needs a new format.
_CYCLES = ((1, -2, 3, 2, -1, -3, 1), (2, 1, 3, 1, 2), (-1, -3, -2))
_MOST_WORK = 10**10


def _outputs(program: Program, trials: list[list[Array]], is_small: bool) -> Iterator[Array]:
    """Those of one trial after another."""
    engine = BoundsEngine()
    if isinstance(program, Loops) and is_small:
        stacked = [np.stack(each, -1) for each in zip(*trials, strict=True)]
        written = LoopEvaluator(
            program, engine, lambda at, dtype: engine.exact(stacked[at[0]][at[1]], dtype)
        ).run()
        results = [values.astype(np.float64) for values in stacked]
        for (position, index), value in written.items():
            results[position][index] = value.value
        yield from (values[..., k] for k in range(len(trials)) for values in results)
        return
    for inputs in trials:
        given = [
            engine.exact(values, port.dtype)
            for values, port in zip(inputs, outline(program).inputs, strict=True)
        ]
        yield from (np.asarray(output.value, np.float64) for output in graphs.run(program, engine, given))


def signature(program: Program) -> float | None:
    """A weighted sum of the real-number outputs on fixed inputs. None if the program cannot be evaluated."""
    try:
        program = specialise(program, dict.fromkeys(symbolic_sizes(program), 3))
        ports, _, work, gap = outline(program)
        if gap or work > _MOST_WORK:
            return None
        is_small = work <= UNROLLING_BUDGET
        trials = [
            [
                fit(np.resize(np.roll(cycle, k), size_of(p)), p.dtype).reshape(p.shape)
                for k, p in enumerate(ports)
            ]
            for cycle in (_CYCLES if is_small else _CYCLES[:1])
        ]
        with np.errstate(all="ignore"):
            values = [np.zeros(0), *(output.ravel() for output in _outputs(program, trials, is_small))]
    except (Malformed, Unsupported):
        return None
    flat = np.nan_to_num(np.arcsinh(np.concatenate(values)), nan=777, posinf=888, neginf=-888)
    return math.fsum(flat * np.sqrt(2 + np.arange(len(flat)) % 97))


def same_signature(a: float | None, b: float | None) -> bool:
    return a is b if a is None or b is None else math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-9)
