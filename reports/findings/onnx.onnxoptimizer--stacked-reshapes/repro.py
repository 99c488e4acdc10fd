"""fuse_consecutive_unsqueezes gives a wrong shape when `axes` of Unsqueeze holds a negative number
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxoptimizer, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3,1,3,1] unsqueeze_1)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, int64[1] axes = {-1},
    int64[1] axes_1 = {1}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   unsqueeze = Unsqueeze (add, axes)
   unsqueeze_1 = Unsqueeze (unsqueeze, axes_1)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['unsqueeze_1'], inputs)

inputs = {'x': np.ones((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxoptimizer.optimize(before, ['fuse_matmul_add_bias_into_gemm', 'fuse_consecutive_unsqueezes'])
actual = run(after)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
