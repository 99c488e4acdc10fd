"""SimplifiedLayerNormFusion gives wrong values when `keepdims` of ReduceMean is 0 rather than 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3,3] add_2)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, int64[1] axes = {-1},
    float exponent = {2}, int64[1] axes_1 = {-1}, float epsilon = {0.0009765625}, float[3] gain = {0.5,-1,-2},
    float[3] offset = {0.5,-2,-1}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   reducemean = ReduceMean <keepdims: int = 0> (add, axes)
   sub = Sub (add, reducemean)
   pow = Pow (sub, exponent)
   reducemean_1 = ReduceMean <keepdims: int = 0> (pow, axes_1)
   add_1 = Add (reducemean_1, epsilon)
   sqrt = Sqrt (add_1)
   div = Div (sub, sqrt)
   mul = Mul (div, gain)
   add_2 = Add (mul, offset)
}
""")
def run(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['add_2'], inputs)

inputs = {'x': np.zeros((3, 3), dtype='float32')}
inputs['x'][2, 2] = 1
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
actual = run(before, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
old, new = expected[0][0, 0].item(), actual[0][0, 0].item()
assert new == old or abs(new - old) <= 0.005, f"add_2[0, 0]: expected {old}, actual {new}"
