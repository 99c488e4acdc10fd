@T.prim_func(s_tir=True)
def main(A: T.Buffer((2, 4), "float32"), B: T.Buffer((4, 3), "float32"), C: T.Buffer((1, 3), "float32"), D: T.Buffer((1, 3), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((2, 3))
    for i, j, k in T.grid(2, 3, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(C[vi, vj], A[vi, vk], B[vk, vj])
            T.writes(D[vi, vj])
            with T.init():
                D[vi, vj] = C[vi, vj]
            D[vi, vj] = D[vi, vj] + A[vi, vk] * B[vk, vj]
