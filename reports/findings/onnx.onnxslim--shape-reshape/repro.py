"""onnxslim changes the interface: 2 inputs become 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import onnx, onnxslim

before = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["" : 20]>
main (float[2,3,4] x, float[6,4] x_1) => (float[2,3,4] reshape) {
   shape = Shape (x)
   reshape = Reshape (x_1, shape)
}
""")
def ports(graph):
    stored = {each.name for each in graph.initializer}
    return [sorted({each.name for each in side} - stored) for side in (graph.input, graph.output)]
expected = ports(before.graph)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = onnxslim.slim(before)
actual = ports(after.graph)
assert actual == expected, f"inputs and outputs: expected {expected}, actual {actual}"
