@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="int8"), W: R.Tensor((3, 3), dtype="int8"), dW: R.Tensor((3, 3), dtype="int8")) -> R.Tensor((3, 3), dtype="int8"):
        with R.dataflow():
            lv: R.Tensor((3, 3), dtype="int8") = R.matmul(x, W, out_dtype=None)
            lv1: R.Tensor((3, 3), dtype="int8") = R.matmul(x, dW, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="int8") = R.add(lv, lv1)
            R.output(gv)
        return gv
