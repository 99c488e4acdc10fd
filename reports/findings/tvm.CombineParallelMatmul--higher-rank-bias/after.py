@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 3), dtype="float32"), W: R.Tensor((3, 3), dtype="float32"), b: R.Tensor((2, 1, 3), dtype="float32"), W_1: R.Tensor((3, 4), dtype="float32"), b_1: R.Tensor((2, 1, 4), dtype="float32")) -> R.Tuple(R.Tensor((2, 3, 3), dtype="float32"), R.Tensor((2, 3, 4), dtype="float32")):
        with R.dataflow():
            lv: R.Tensor((3, 7), dtype="float32") = R.concat((W, W_1), axis=1)
            lv1: R.Tensor((3, 7), dtype="float32") = R.matmul(x, lv, out_dtype="float32")
            lv2: R.Tensor((2, 1, 7), dtype="float32") = R.concat((b, b_1), axis=2)
            lv3: R.Tensor((2, 3, 7), dtype="float32") = R.add(lv1, lv2)
            lv4: R.Tuple(R.Tensor((2, 3, 7), dtype="float32"), R.Tensor((2, 0, 7), dtype="float32")) = R.split(lv3, indices_or_sections=[3], axis=1)
            add: R.Tensor((2, 3, 3), dtype="float32") = lv4[0]
            add_1: R.Tensor((2, 3, 4), dtype="float32") = lv4[1]
            gv: R.Tuple(R.Tensor((2, 3, 3), dtype="float32"), R.Tensor((2, 3, 4), dtype="float32")) = add, add_1
            R.output(gv)
        return gv
