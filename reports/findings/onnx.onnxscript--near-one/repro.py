"""mul_by_1_rule gives wrong values when `B` of Mul is 1.000008 rather than 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort, onnxscript.rewriter
from onnxscript.rewriter.rules import common

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3,3] mul)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, float nearly_one = {1.0000076}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   mul = Mul (add, nearly_one)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['mul'], inputs)

inputs = {'x': np.zeros((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxscript.rewriter.rewrite(before, [common.mul_by_1_rule])
actual = run(after)
old, new = expected[0][0, 0].item(), actual[0][0, 0].item()
assert new == old or abs(new - old) <= 8e-07, f"mul[0, 0]: expected {old}, actual {new}"
