@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j_0, j_1, k in T.grid(3, 2, 3, 4):
        with T.sblock("reduce"):
            vi = T.axis.spatial(3, i)
            vj = T.axis.spatial(4, j_0 * 3 + j_1)
            vk = T.axis.reduce(4, k)
            T.where(j_0 * 3 + j_1 < 4)
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(temp[vi, vj])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.reads(temp[vi, vj])
            T.writes(D[vi, vj])
            D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
