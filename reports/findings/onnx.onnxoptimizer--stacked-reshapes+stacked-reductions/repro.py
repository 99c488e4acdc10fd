"""fuse_consecutive_unsqueezes gives wrong values when `axes` of ReduceSum is given
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxoptimizer, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[1,1,3,1] reducesum_1)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, int64[1] axes = {-1},
    int64[1] axes_1 = {1}, int64[1] axes_2 = {-1}, int64[1] axes_3 = {0}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   unsqueeze = Unsqueeze (add, axes)
   unsqueeze_1 = Unsqueeze (unsqueeze, axes_1)
   reducesum = ReduceSum <keepdims: int = 1> (unsqueeze_1, axes_2)
   reducesum_1 = ReduceSum <keepdims: int = 1> (reducesum, axes_3)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['reducesum_1'], inputs)

inputs = {'x': np.zeros((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxoptimizer.optimize(before, ['fuse_matmul_add_bias_into_gemm', 'fuse_consecutive_unsqueezes'])
actual = run(after)
old, new = expected[0][0, 0, 0, 0].item(), actual[0][0, 0, 0, 0].item()
assert new == old or abs(new - old) <= 0.07, f"reducesum_1[0, 0, 0, 0]: expected {old}, actual {new}"
