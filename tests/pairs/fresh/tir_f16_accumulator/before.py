from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(A: T.Buffer((4,), "float16"), B: T.Buffer((4,), "float16")):
    S = T.alloc_buffer((1,), "float32")
    S[0] = T.float32(0)
    for i in range(4):
        S[0] = S[0] + T.Cast("float32", A[i])
    B[0] = T.Cast("float16", S[0])
