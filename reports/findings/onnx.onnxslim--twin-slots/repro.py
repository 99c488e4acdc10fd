"""subexpression_elimination removes Clip, and gives wrong values
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, onnx, onnxruntime as ort, onnxslim

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[3,3] add, float[3,3] negative, float[3,3] negative_1)
   <float[3,3] W = {0.5,3,2,-1,1,-2,-2,-2,-1}, float[3] b = {2,2,0.5}, float limit = {2}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   clip = Clip (add, limit, "")
   clip_1 = Clip (add, "", limit)
   negative = Neg (clip)
   negative_1 = Neg (clip_1)
}
""")
def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(['add', 'negative', 'negative_1'], inputs)

inputs = {'x': np.zeros((3, 3), dtype='float32')}
inputs['x'][0, 2] = 1
expected = run(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxslim.slim(before)
actual = run(after)
old, new = expected[2][0, 0].item(), actual[2][0, 0].item()
assert new == old or abs(new - old) <= 0.1, f"negative_1[0, 0]: expected {old}, actual {new}"
