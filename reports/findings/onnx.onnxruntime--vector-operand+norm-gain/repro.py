"""SimplifiedLayerNormFusion raises InvalidArgument when the rank of `A` of Add is 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import onnx, onnxruntime as ort

before = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
main (float[3,3] x) => (float[2,3] add_2)
   <float[3] W = {0.5,3,2}, float[3] b = {2,2,0.5}, int64[1] axes = {-1}, float exponent = {2},
    int64[1] axes_1 = {-1}, float epsilon = {0.0009765625}, float[2,3] gain = {0.5,-1,-2,1,1,0.5},
    float[2,3] offset = {0.5,-2,-1,-1,-1,0.5}>
{
   matmul = MatMul (x, W)
   add = Add (matmul, b)
   reducemean = ReduceMean <keepdims: int = 1> (add, axes)
   sub = Sub (add, reducemean)
   pow = Pow (sub, exponent)
   reducemean_1 = ReduceMean <keepdims: int = 1> (pow, axes_1)
   add_1 = Add (reducemean_1, epsilon)
   sqrt = Sqrt (add_1)
   div = Div (sub, sqrt)
   mul = Mul (div, gain)
   add_2 = Add (mul, offset)
}
""")

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
ort.InferenceSession(before.SerializeToString(), providers=["CPUExecutionProvider"])
