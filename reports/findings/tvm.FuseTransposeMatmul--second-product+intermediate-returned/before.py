@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), V: R.Tensor((3, 6), dtype="float32"), U: R.Tensor((6, 1), dtype="float32"), V_1: R.Tensor((1, 3), dtype="float32")) -> R.Tuple(R.Tensor((3, 6), dtype="float32"), R.Tensor((3, 6), dtype="float32")):
        with R.dataflow():
            matmul_1: R.Tensor((6, 3), dtype="float32") = R.matmul(U, V_1, out_dtype=None)
            transpose_1: R.Tensor((3, 6), dtype="float32") = R.permute_dims(matmul_1, axes=[1, 0])
            matmul_2: R.Tensor((3, 6), dtype="float32") = R.matmul(x, transpose_1, out_dtype=None)
            gv: R.Tuple(R.Tensor((3, 6), dtype="float32"), R.Tensor((3, 6), dtype="float32")) = matmul_2, transpose_1
            R.output(gv)
        return gv
