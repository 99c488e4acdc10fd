import numpy as np
import pytest
from helpers import judged
from onnx_helpers import model

from fusionverify.adapters.registry import compiler
from fusionverify.semantics.graphs import run_machine


@pytest.mark.parametrize(
    ("op", "default", "operands"),
    [("BatchNormalization", "epsilon = 1e-5", "x, c, c, c, c"), ("LeakyRelu", "alpha = 0.01", "x")],
)
def test_a_default_has_the_32_bits_of_an_attribute(op, default, operands):
    def lifted(attributes):
        body = f"y = {op}{attributes}({operands})"
        return compiler("onnx").lift(model("(double[2, 2] x) => (double[2, 2] y)", body, c=np.ones(2)))

    assert judged(lifted(""), lifted(f"<{default}>")).verdict == "proved"
    if op == "BatchNormalization":
        result = run_machine(lifted(""), [np.zeros((2, 2))])[0][0, 0]
        assert result == 1 - 1 / np.sqrt(1 + float(np.float32(1e-5)))


@pytest.mark.parametrize(
    ("dtype", "opset", "plain", "odd"),
    [
        ("float", 17, "y = LayerNormalization(x, s)", "y = LayerNormalization<stash_type = 16>(x, s)"),
        ("float", 23, "y = RMSNormalization(x, s)", "y = RMSNormalization<stash_type = 10>(x, s)"),
        ("float", 17, "y = LpNormalization(x)", "y = LpNormalization<p = 3>(x)"),
        ("float", 20, "y = Gelu(x)", 'y = Gelu<approximate = "sigmoid">(x)'),
        ("float", 18, "y, z = Split<num_outputs = 2>(x)", "y, z = Split<num_outputs = 3>(x)"),
        ("double", 9, "y = Identity(x)", "y = Clip(x)"),
        ("float16", 17, "e = Cast<to = 10>(n) y = Pow(x, e)", "y = Pow(x, n)"),
        ("float16", 17, "e = Cast<to = 10>(s) y = Pow(x, e)", "y = Pow(x, s)"),
    ],
)
def test_no_part_of_a_node_is_dropped_on_the_way_to_a_proof(dtype, opset, plain, odd):
    def lifted(body):
        constants = {"s": np.float32([1, 2.0005, 3, 4]), "n": np.int64(2049)}
        return compiler("onnx").lift(model(f"({dtype}[4] x) => ({dtype}[k] y)", body, opset, **constants))

    assert judged(lifted(plain), lifted(plain)).verdict == "proved"
    assert judged(lifted(plain), lifted(odd)).verdict == ("invalid" if "Split" in odd else "unknown")
