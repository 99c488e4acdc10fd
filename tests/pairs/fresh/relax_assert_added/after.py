from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@I.ir_module
class Module:
    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32")):
        R.assert_op(R.greater(R.sum(x), R.const(-100.0)), format="no")
        y = x + x
        return y
