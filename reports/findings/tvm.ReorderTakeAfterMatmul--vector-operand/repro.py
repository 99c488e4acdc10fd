"""ReorderTakeAfterMatmul gives wrong values when `axis` of R.take is 0 rather than 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, tvm, tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32"),
            indices: R.Tensor((3,), dtype="int64")) -> R.Tensor((3,), dtype="float32"):
        with R.dataflow():
            take = R.take(W, indices, axis=0, mode="fast")
            matmul = R.matmul(x, take)
            gv = matmul
            R.output(gv)
        return gv
""")

def run(module, inputs):
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    result = machine['main'](*map(tvm.runtime.tensor, inputs))
    return [result.numpy()]

inputs = [np.zeros((3, 3), dtype='float32'), np.array([0, 0, 1], dtype='float32'),
          np.array([1, 0, 0], dtype='int64')]  # x, W, indices
inputs[0][1, 2] = 1
expected = run(before, inputs)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.ReorderTakeAfterMatmul()(before)
actual = run(after, inputs)
old, new = expected[0][0].item(), actual[0][0].item()
assert new == old or abs(new - old) <= 0.05, f"matmul[0]: expected {old}, actual {new}"
