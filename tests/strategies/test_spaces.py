import random

import pytest

from fusionverify.adapters.targets import resolve, strategy_of
from fusionverify.ir.programs import check_program
from fusionverify.strategies.space import space_of


@pytest.mark.parametrize("target", resolve(["tvm.*", "reference.*", "onnx.onnxsim"]), ids=lambda t: t.name)
def test_any_traits_together_give_a_valid_program(target):
    """One malformed program stops a whole run."""
    space, chance, built = space_of(strategy_of(target)), random.Random(0), set()
    for _ in range(250):
        chosen = chance.sample(space.traits, min(len(space.traits), 8))
        case = space.build(tuple((t.name, chance.choice(t.variants)) for t in space.traits if t in chosen))
        check_program(getattr(case, "program", case))
        built.add(repr(case))
    assert len(built) > 50


def test_each_reduction_is_drawn_in_each_integer_type():
    space = space_of(strategy_of(resolve(["onnx.onnxsim"])[0]))
    variants = {trait.name: trait.variants for trait in space.traits}
    for dtype in variants["integer-type"]:
        for kind in variants["reduction"]:
            graph = space.build((("integer-type", dtype), ("reduction", kind)))
            assert any(node.op.startswith("onnx.Reduce") for node in graph.nodes)
