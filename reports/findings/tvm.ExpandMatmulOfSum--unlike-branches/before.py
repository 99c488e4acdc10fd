@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), dW: R.Tensor((3, 3), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"), dW_1: R.Tensor((3, 4), dtype="float32")) -> R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")):
        with R.dataflow():
            add: R.Tensor((3, 3), dtype="float32") = R.add(W, dW)
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, add, out_dtype=None)
            add_1: R.Tensor((3, 4), dtype="float32") = R.add(W_1, dW_1)
            matmul_1: R.Tensor((3, 4), dtype="float64") = R.matmul(x, add_1, out_dtype="float64")
            gv: R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")) = matmul, matmul_1
            R.output(gv)
        return gv
