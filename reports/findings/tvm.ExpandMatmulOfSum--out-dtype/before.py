@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 3), dtype="int8"), dW: R.Tensor((3, 3), dtype="int8")) -> R.Tensor((3, 3), dtype="int32"):
        with R.dataflow():
            add: R.Tensor((3, 3), dtype="int8") = R.add(W, dW)
            matmul: R.Tensor((3, 3), dtype="int32") = R.matmul(x, add, out_dtype="int32")
            gv: R.Tensor((3, 3), dtype="int32") = matmul
            R.output(gv)
        return gv
