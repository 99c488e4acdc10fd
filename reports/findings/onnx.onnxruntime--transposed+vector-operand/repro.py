"""MatmulTransposeFusion gives wrong values when the rank of `B` of MatMul is 1 rather than 2
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3] add)
   <float[3] W = {0.5,3,2}, float[3] b = {2,2,0.5}>
{
   transpose = Transpose <perm: ints = [1, 0]> (x)
   matmul = MatMul (transpose, W)
   add = Add (matmul, b)
}
""")
def run(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['add'], inputs)

inputs = {'x': np.array([[2, 2, -3], [-3, 3, 3], [1, -2, 1]], dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(before, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
old, new = expected[0][2].item(), actual[0][2].item()
assert new == old or abs(new - old) <= 0.7, f"add[2]: expected {old}, actual {new}"
