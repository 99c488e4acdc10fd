@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 4), dtype="int8"), indices: R.Tensor((3,), dtype="int64")) -> R.Tensor((3, 3), dtype="int32"):
        with R.dataflow():
            take: R.Tensor((3, 3), dtype="int8") = R.take(W, indices, axis=1, mode="fast")
            matmul: R.Tensor((3, 3), dtype="int32") = R.matmul(x, take, out_dtype="int32")
            gv: R.Tensor((3, 3), dtype="int32") = matmul
            R.output(gv)
        return gv
