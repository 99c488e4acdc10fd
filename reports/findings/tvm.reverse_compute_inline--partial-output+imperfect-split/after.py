@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(temp[vi, vj])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j_0, j_1 in T.grid(3, 2, 3):
        with T.sblock("stage"):
            vi = T.axis.spatial(3, i)
            vj = T.axis.spatial(4, j_0 * 3 + j_1)
            T.where(i < 2)
            T.reads(temp[vi, vj])
            T.writes(D[vi, vj])
            D[vi, vj] = T.max(temp[vi, vj] * T.float32(2.0), T.float32(0.0))
