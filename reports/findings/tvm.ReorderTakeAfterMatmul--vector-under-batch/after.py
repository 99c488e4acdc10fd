@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32"), indices: R.Tensor((3,), dtype="int64")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            lv: R.Tensor((3, 3), dtype="float32") = R.matmul(x, W, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = R.take(lv, indices, axis=1, mode="fast")
            R.output(gv)
        return gv
