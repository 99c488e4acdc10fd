@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 4), dtype="float32"), indices: R.Tensor((3,), dtype="int64"), W_1: R.Tensor((3, 5), dtype="float32"), indices_1: R.Tensor((4,), dtype="int64")) -> R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")):
        with R.dataflow():
            take: R.Tensor((3, 3), dtype="float32") = R.take(W, indices, axis=1, mode="fast")
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, take, out_dtype=None)
            take_1: R.Tensor((3, 4), dtype="float32") = R.take(W_1, indices_1, axis=1, mode="fast")
            matmul_1: R.Tensor((3, 4), dtype="float64") = R.matmul(x, take_1, out_dtype="float64")
            gv: R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")) = matmul, matmul_1
            R.output(gv)
        return gv
