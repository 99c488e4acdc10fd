"""ExpandMatmulOfSum gives wrong values when the rank of `x2` of R.add is 0 or 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, tvm, tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"),
            dW: R.Tensor((3,), dtype="float32")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            add = R.add(W, dW)
            matmul = R.matmul(x, add)
            gv = matmul
            R.output(gv)
        return gv
""")

def run(module, inputs):
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    result = machine['main'](*map(tvm.runtime.tensor, inputs))
    return [result.numpy()]

inputs = [np.zeros((3, 3), dtype='float32'), np.zeros((3, 3), dtype='float32'),
          np.array([0, 0, 1], dtype='float32')]  # x, W, dW
inputs[0][0, 2] = 1
expected = run(before, inputs)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.ExpandMatmulOfSum()(before)
actual = run(after, inputs)
old, new = expected[0][0, 0].item(), actual[0][0, 0].item()
assert new == old or abs(new - old) <= 0.05, f"matmul[0, 0]: expected {old}, actual {new}"
