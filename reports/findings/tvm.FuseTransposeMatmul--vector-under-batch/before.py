@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3, 3), dtype="float32"), W: R.Tensor((3,), dtype="float32")) -> R.Tensor((3, 3), dtype="float32"):
        with R.dataflow():
            transpose: R.Tensor((3,), dtype="float32") = R.permute_dims(W, axes=[0])
            matmul: R.Tensor((3, 3), dtype="float32") = R.matmul(x, transpose, out_dtype=None)
            gv: R.Tensor((3, 3), dtype="float32") = matmul
            R.output(gv)
        return gv
