"""onnxsim gives a wrong shape when `axes` of ReduceSum is [-2]
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort, onnxsim

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[1] reducesum_1)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, int64[1] axes = {-1},
    int64[1] axes_1 = {1}, int64[1] axes_2 = {0}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   reducesum = ReduceSum <keepdims: int = 0> (add, axes)
   unsqueeze = Unsqueeze (reducesum, axes_1)
   reducesum_1 = ReduceSum <keepdims: int = 0> (unsqueeze, axes_2)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['reducesum_1'], inputs)

inputs = {'x': np.ones((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after, _ = onnxsim.simplify(before, certify=False)
actual = run(after)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
