@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    temp_local = T.sblock_alloc_buffer((3, 4), scope="local")
    for i, j_0, j_1 in T.grid(3, 2, 3):
        for k in range(4):
            with T.sblock("reduce"):
                vi = T.axis.spatial(3, i)
                vj = T.axis.spatial(4, j_0 * 3 + j_1)
                vk = T.axis.reduce(4, k)
                T.where(j_0 * 3 + j_1 < 4)
                T.reads(A[vi, vk], B[vk, vj])
                T.writes(temp_local[vi, vj])
                with T.init():
                    temp_local[vi, vj] = T.float32(0.0)
                temp_local[vi, vj] = temp_local[vi, vj] + A[vi, vk] * B[vk, vj]
        for ax0, ax1 in T.grid(1, 1):
            with T.sblock("temp_local"):
                v0 = T.axis.spatial(3, i + ax0)
                v1 = T.axis.spatial(4, j_0 * 3 + j_1 + ax1)
                T.reads(temp_local[v0, v1])
                T.writes(temp[v0, v1])
                temp[v0, v1] = temp_local[v0, v1]
        with T.sblock("epilogue"):
            vi = T.axis.spatial(3, i)
            vj = T.axis.spatial(4, j_0 * 3 + j_1)
            T.where(j_0 * 3 + j_1 < 4)
            T.reads(temp[vi, vj])
            T.writes(D[vi, vj])
            D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
