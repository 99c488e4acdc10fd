"""FuseTransposeMatmul raises IndexError when `axes` of R.permute_dims is [0] rather than [1, 0]
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import tvm, tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"),
            W: R.Tensor((3,), dtype="float32")) -> R.Tensor((3,), dtype="float32"):
        with R.dataflow():
            transpose = R.permute_dims(W, axes=[0])
            matmul = R.matmul(x, transpose)
            gv = matmul
            R.output(gv)
        return gv
""")

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.FuseTransposeMatmul()(before)
