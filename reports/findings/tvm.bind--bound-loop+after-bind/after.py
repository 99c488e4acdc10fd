@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    # with T.sblock("root"):
    temp = T.sblock_alloc_buffer((3, 4))
    for i in T.thread_binding(3, thread="blockIdx.x"):
        for j in range(4):
            with T.sblock("reduce_init"):
                vi, vj = T.axis.remap("SS", [i, j])
                T.reads()
                T.writes(temp[vi, vj])
                temp[vi, vj] = T.float32(0.0)
            for k in T.thread_binding(4, thread="threadIdx.x"):
                with T.sblock("reduce_update"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    T.reads(temp[vi, vj], A[vi, vk], B[vk, vj])
                    T.writes(temp[vi, vj])
                    temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i in T.thread_binding(3, thread="blockIdx.x"):
        for j in range(4):
            with T.sblock("epilogue"):
                vi, vj = T.axis.remap("SS", [i, j])
                T.reads(temp[vi, vj])
                T.writes(D[vi, vj])
                D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
