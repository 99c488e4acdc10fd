"""fuse_qkv gives an invalid program when the rank of `B` of MatMul is 1 rather than 2
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxoptimizer, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3] add, float[3] matmul_1, float[3] matmul_2, float[3] matmul_3)
   <float[3] W = {0.5,3,2}, float[3] b = {2,2,0.5}, float[3] Wp = {0.5,-1,-2}, float[3] Wp_1 = {0.5,-2,-1},
    float[3] Wp_2 = {0.5,-0.5,-0.5}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   negative = Neg (x)
   matmul_1 = MatMul (negative, Wp)
   matmul_2 = MatMul (negative, Wp_1)
   matmul_3 = MatMul (negative, Wp_2)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['add', 'matmul_1', 'matmul_2', 'matmul_3'], inputs)

inputs = {'x': np.ones((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxoptimizer.optimize(before, ['fuse_qkv'])
onnx.checker.check_model(after, full_check=True)
actual = run(after)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
