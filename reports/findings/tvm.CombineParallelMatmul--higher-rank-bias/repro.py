"""CombineParallelMatmul gives a wrong shape when the rank of `x2` of R.add is 3 rather than 1
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np, tvm, tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"),
            b: R.Tensor((2, 1, 3), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"),
            b_1: R.Tensor((2, 1, 4), dtype="float32")) -> R.Tuple(R.Tensor((2, 3, 3), dtype="float32"), R.Tensor((2, 3, 4), dtype="float32")):
        with R.dataflow():
            matmul = R.matmul(x, W)
            add = R.add(matmul, b)
            matmul_1 = R.matmul(x, W_1)
            add_1 = R.add(matmul_1, b_1)
            gv = add, add_1
            R.output(gv)
        return gv
""")

def run(module, inputs):
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    result = machine['main'](*map(tvm.runtime.tensor, inputs))
    return [x.numpy() for x in result]

inputs = [np.ones((3, 3), dtype='float32'), np.ones((3, 3), dtype='float32'),
          np.ones((2, 1, 3), dtype='float32'), np.ones((3, 4), dtype='float32'),
          np.ones((2, 1, 4), dtype='float32')]  # x, W, b, W_1, b_1
expected = run(before, inputs)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.CombineParallelMatmul()(before)
actual = run(after, inputs)
for old, new in zip(expected, actual, strict=True):
    old, new = (old.dtype.name, old.shape), (new.dtype.name, new.shape)
    assert new == old, f"type and shape: expected {old}, actual {new}"
