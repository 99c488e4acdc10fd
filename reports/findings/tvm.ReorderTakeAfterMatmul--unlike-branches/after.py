@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 4), dtype="float32"), indices: R.Tensor((3,), dtype="int64"), W_1: R.Tensor((3, 5), dtype="float32"), indices_1: R.Tensor((4,), dtype="int64")) -> R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")):
        with R.dataflow():
            lv: R.Tensor((3, 4), dtype="float32") = R.matmul(x, W, out_dtype=None)
            matmul: R.Tensor((3, 3), dtype="float32") = R.take(lv, indices, axis=1, mode="fast")
            lv1: R.Tensor((3, 5), dtype="float32") = R.matmul(x, W_1, out_dtype=None)
            matmul_1: R.Tensor((3, 4), dtype="float64") = R.take(lv1, indices_1, axis=1, mode="fast")
            gv: R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")) = matmul, matmul_1
            R.output(gv)
        return gv
