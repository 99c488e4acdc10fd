@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), dW: R.Tensor((3, 3), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"), dW_1: R.Tensor((3, 4), dtype="float32")) -> R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")):
        with R.dataflow():
            lv: R.Tensor((3, 3), dtype="float32") = R.matmul(x, W, out_dtype=None)
            lv1: R.Tensor((3, 3), dtype="float32") = R.matmul(x, dW, out_dtype=None)
            matmul: R.Tensor((3, 3), dtype="float32") = R.add(lv, lv1)
            lv2: R.Tensor((3, 4), dtype="float32") = R.matmul(x, W_1, out_dtype=None)
            lv3: R.Tensor((3, 4), dtype="float32") = R.matmul(x, dW_1, out_dtype=None)
            matmul_1: R.Tensor((3, 4), dtype="float64") = R.add(lv2, lv3)
            gv: R.Tuple(R.Tensor((3, 3), dtype="float32"), R.Tensor((3, 4), dtype="float64")) = matmul, matmul_1
            R.output(gv)
        return gv
