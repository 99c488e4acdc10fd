@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32"), indices: R.Tensor((3,), dtype="int64")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            take: R.Tensor((3,), dtype="float32") = R.take(W, indices, axis=0, mode="fast")
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, take, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = matmul
            R.output(gv)
        return gv
