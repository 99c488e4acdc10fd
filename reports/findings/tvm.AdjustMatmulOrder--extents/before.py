@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), V: R.Tensor((3, 3), dtype="float32")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, W, out_dtype=None)
            matmul_1: R.Tensor((3, 3), dtype="float32") = R.matmul(matmul, V, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = matmul_1
            R.output(gv)
        return gv
