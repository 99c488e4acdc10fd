@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), dW: R.Tensor((3,), dtype="float32")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            add: R.Tensor((3, 3), dtype="float32") = R.add(W, dW)
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, add, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = matmul
            R.output(gv)
        return gv
