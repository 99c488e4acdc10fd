from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32"), C: T.Buffer((4,), "float32")):
    for i in range(4):
        C[i] = T.Cast("float32", T.Cast("float16", A[i])) * B[i] + A[i]
