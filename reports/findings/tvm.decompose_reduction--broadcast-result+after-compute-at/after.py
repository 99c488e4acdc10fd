@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4, 2), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    for i_init, j_init in T.grid(3, 4):
        with T.sblock("reduce_init"):
            vi, vj = T.axis.remap("SS", [i_init, j_init])
            T.reads()
            T.writes(temp[vi, vj])
            temp[vi, vj] = T.float32(0.0)
    for i, j, n in T.grid(3, 4, 2):
        for ax0 in range(4):
            with T.sblock("reduce_update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, ax0])
                T.reads(temp[vi, vj], A[vi, vk], B[vk, vj])
                T.writes(temp[vi, vj])
                temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
        with T.sblock("epilogue"):
            vi, vj, vn = T.axis.remap("SSS", [i, j, n])
            T.reads(temp[vi, vj])
            T.writes(D[vi, vj, vn])
            D[vi, vj, vn] = T.max(temp[vi, vj], T.float32(0.0))
