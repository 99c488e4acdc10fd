@T.prim_func(s_tir=True)
def main(A: T.Buffer((2, 4), "int8"), B: T.Buffer((4, 3), "int8"), C: T.Buffer((2, 3), "int32"), D: T.Buffer((2, 3), "int32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((2, 3), "int32")
    for i, j, k in T.grid(2, 3, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(C[vi, vj], A[vi, vk], B[vk, vj])
            T.writes(D[vi, vj])
            with T.init():
                D[vi, vj] = C[vi, vj] // 3
            D[vi, vj] = (D[vi, vj] + T.Cast("int32", A[vi, vk]) * T.Cast("int32", B[vk, vj])) // 3
