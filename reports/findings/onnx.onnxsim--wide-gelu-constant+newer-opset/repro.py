"""onnxsim gives a wrong shape when `A` of MatMul is an input rather than the result of Cast
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort, onnxsim

before = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21]>
main (float[3,3] x) => (float[1,3,3] mul_1)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, float[1,1,1] inner = {1.4142135},
    float one = {1}, float half = {0.5}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   div = Div (add, inner)
   erf = Erf (div)
   add_1 = Add (erf, one)
   mul = Mul (add, add_1)
   mul_1 = Mul (mul, half)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['mul_1'], inputs)

inputs = {'x': np.ones((3, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after, _ = onnxsim.simplify(before, certify=False)
actual = run(after)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
