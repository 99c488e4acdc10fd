@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), V: R.Tensor((3, 1), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"), V_1: R.Tensor((4, 1), dtype="float64")) -> R.Tuple(R.Tensor((3, 1), dtype="float32"), R.Tensor((3, 1), dtype="float64")):
        with R.dataflow():
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, W, out_dtype=None)
            matmul_1: R.Tensor((3, 1), dtype="float32") = R.matmul(matmul, V, out_dtype=None)
            matmul_2: R.Tensor((3, 4), dtype="float64") = R.matmul(x, W_1, out_dtype="float64")
            matmul_3: R.Tensor((3, 1), dtype="float64") = R.matmul(matmul_2, V_1, out_dtype="float64")
            gv: R.Tuple(R.Tensor((3, 1), dtype="float32"), R.Tensor((3, 1), dtype="float64")) = matmul_1, matmul_3
            R.output(gv)
        return gv
