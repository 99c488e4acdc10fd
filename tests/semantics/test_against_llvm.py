import numpy as np
from helpers import seeded
from hypothesis import given
from hypothesis import strategies as st

from fusionverify import strategies
from fusionverify.adapters.registry import compiler
from fusionverify.judge.witnesses.probe import distance, is_defined
from fusionverify.judge.witnesses.trials import fit
from fusionverify.semantics.bounds import WRAPPED, Bounds
from fusionverify.semantics.loops import LoopEvaluator
from fusionverify.semantics.machine import Machine


@seeded(60)
@given(strategies.reduction_epilogues(without=["past-a-tile"]), st.integers(0, 1000), st.booleans())
def test_the_evaluator_agrees_with_llvm(program, seed, whole_numbers):
    random = np.random.default_rng(seed)
    draws = [random.uniform(1, 3, b.shape) * random.choice([-1, 1], b.shape) for b in program.params]
    inputs = [
        fit(np.rint(x) if whole_numbers else x, b.dtype) for x, b in zip(draws, program.params, strict=True)
    ]
    bounds = Bounds()
    with np.errstate(all="ignore"):
        expected = LoopEvaluator(
            program, bounds, lambda at, dtype: bounds.exact(inputs[at[0]][at[1]], dtype)
        ).run()
    rounded = LoopEvaluator(program, Machine(), lambda at, _: np.asarray(inputs[at[0]][at[1]])).run()
    if not all(is_defined(value) and not value.flags & WRAPPED for value in expected.values()):
        return
    outputs = compiler("tir").build(compiler("tir").emit(program))(inputs)
    for position, output in enumerate(outputs):
        for index in np.ndindex(output.shape):
            if value := expected.get((position, index)):
                assert distance(output[index], value.value) <= value.error
                assert distance(rounded[position, index], value.value) <= value.error
            else:
                assert output[index] == inputs[position][index]
