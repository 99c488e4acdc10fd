@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    temp_rf = T.sblock_alloc_buffer((4, 3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce_rf"):
            vk, vi, vj = T.axis.remap("SSS", [k, i, j])
            T.where(k < 3)
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(temp_rf[vk, vi, vj])
            temp_rf[vk, vi, vj] = A[vi, vk] * B[vk, vj]
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vk, vi, vj = T.axis.remap("RSS", [k, i, j])
            T.reads(temp_rf[vk, vi, vj])
            T.writes(temp[vi, vj])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + temp_rf[vk, vi, vj]
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.reads(temp[vi, vj])
            T.writes(D[vi, vj])
            D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
