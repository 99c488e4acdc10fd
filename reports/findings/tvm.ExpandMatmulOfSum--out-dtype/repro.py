"""ExpandMatmulOfSum fires although `out_dtype` of Matmul is int32: proved for omitted, wrong for int32 and float32

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import tvm
import tvm.relax

before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 3), dtype="int8"),
            dW: R.Tensor((3, 3), dtype="int8")) -> R.Tensor((3, 3), dtype="int32"):
        with R.dataflow():
            add = R.add(W, dW)
            matmul = R.matmul(x, add, out_dtype="int32")
            gv = matmul
            R.output(gv)
        return gv
""")
declared = lambda m: (str(m['main'].body.ty))
expected = declared(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
after = tvm.relax.transform.ExpandMatmulOfSum()(before)
actual = declared(after)
assert actual == expected, f"result: expected {expected}, actual {actual}"
