@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), b: R.Tensor((2, 1, 3), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"), b_1: R.Tensor((2, 1, 4), dtype="float32")) -> R.Tuple(R.Tensor((2, 3, 3), dtype="float32"), R.Tensor((2, 3, 4), dtype="float32")):
        with R.dataflow():
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, W, out_dtype=None)
            add: R.Tensor((2, 3, 3), dtype="float32") = R.add(matmul, b)
            matmul_1: R.Tensor((3, 4), dtype="float32") = R.matmul(x, W_1, out_dtype=None)
            add_1: R.Tensor((2, 3, 4), dtype="float32") = R.add(matmul_1, b_1)
            gv: R.Tuple(R.Tensor((2, 3, 3), dtype="float32"), R.Tensor((2, 3, 4), dtype="float32")) = add, add_1
            R.output(gv)
        return gv
