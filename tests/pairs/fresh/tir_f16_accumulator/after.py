from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(A: T.Buffer((4,), "float16"), B: T.Buffer((4,), "float16")):
    B[0] = T.float16(0)
    for i in range(4):
        B[0] = B[0] + A[i]
