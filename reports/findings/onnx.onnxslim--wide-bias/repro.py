"""FusionGemm gives a wrong shape when the rank of `A` of MatMul is 3 rather than 2
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort, onnxslim

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[2,1,3] x) => (float[2,2,3] add)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[2,3] b = {2,2,0.5,-0.5,-2,-1}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['add'], inputs)

inputs = {'x': np.ones((2, 1, 3), dtype='float32')}
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxslim.slim(before)
actual = run(after)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
