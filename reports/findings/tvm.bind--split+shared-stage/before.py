@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp_shared = T.sblock_alloc_buffer((3, 4), scope="shared")
    for i in T.thread_binding(3, thread="blockIdx.x"):
        for j_0 in range(2):
            for j_1 in T.thread_binding(2, thread="threadIdx.x"):
                for k in range(4):
                    with T.sblock("reduce"):
                        vi = T.axis.spatial(3, i)
                        vj = T.axis.spatial(4, j_0 * 2 + j_1)
                        vk = T.axis.reduce(4, k)
                        T.reads(A[vi, vk], B[vk, vj])
                        T.writes(temp_shared[vi, vj])
                        with T.init():
                            temp_shared[vi, vj] = T.float32(0.0)
                        temp_shared[vi, vj] = temp_shared[vi, vj] + A[vi, vk] * B[vk, vj]
        for ax0 in range(4):
            with T.sblock("epilogue"):
                vi, vj = T.axis.remap("SS", [i, ax0])
                T.reads(temp_shared[vi, vj])
                T.writes(D[vi, vj])
                D[vi, vj] = T.max(temp_shared[vi, vj], T.float32(0.0))
