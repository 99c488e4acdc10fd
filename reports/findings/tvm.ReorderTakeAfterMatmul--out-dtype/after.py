@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 4), dtype="int8"), indices: R.Tensor((3,), dtype="int64")) -> R.Tensor((3, 3), dtype="int8"):
        with R.dataflow():
            lv: R.Tensor((3, 4), dtype="int8") = R.matmul(x, W, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="int8") = R.take(lv, indices, axis=1, mode="fast")
            R.output(gv)
        return gv
