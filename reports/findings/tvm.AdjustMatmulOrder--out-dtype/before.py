@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 3), dtype="int8"), V: R.Tensor((3, 1), dtype="int32")) -> R.Tensor((3, 1), dtype="int32"):
        with R.dataflow():
            matmul: R.Tensor((3, 3), dtype="int32") = R.matmul(x, W, out_dtype="int32")
            matmul_1: R.Tensor((3, 1), dtype="int32") = R.matmul(matmul, V, out_dtype="int32")
            gv: R.Tensor((3, 1), dtype="int32") = matmul_1
            R.output(gv)
        return gv
