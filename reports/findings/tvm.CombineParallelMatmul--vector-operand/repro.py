"""CombineParallelMatmul raises IndexError when the rank of the second operand of Matmul is not 2: proved for 2, wrong for 1

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import tvm
import tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32"),
            W_1: R.Tensor((3,), dtype="float32")) -> R.Tuple(R.Tensor((3,), dtype="float32"), R.Tensor((3,), dtype="float32")):
        with R.dataflow():
            matmul = R.matmul(x, W)
            matmul_1 = R.matmul(x, W_1)
            gv = matmul, matmul_1
            R.output(gv)
        return gv
""")

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.CombineParallelMatmul()(before)
