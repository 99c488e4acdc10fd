@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32"), V: R.Tensor((3, 3), dtype="float32")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            lv: R.Tensor((3,), dtype="float32") = R.matmul(W, V, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = R.matmul(x, lv, out_dtype=None)
            R.output(gv)
        return gv
