@T.prim_func(s_tir=True)
def main(A: T.Buffer((2, 4), "float32"), B: T.Buffer((4, 3), "float32"), C: T.Buffer((2, 3), "float32"), D: T.Buffer((2, 3), "float32")):
    # with T.sblock("root"):
    C_made = T.sblock_alloc_buffer((2, 3))
    temp = T.sblock_alloc_buffer((2, 3))
    for i, j, k in T.grid(2, 3, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(temp[vi, vj])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for x0, x1 in T.grid(2, 3):
        with T.sblock("make_C"):
            vx0, vx1 = T.axis.remap("SS", [x0, x1])
            T.reads(C[vx0, vx1])
            T.writes(C_made[vx0, vx1])
            C_made[vx0, vx1] = C[vx0, vx1] * T.float32(2.0)
    for i, j in T.grid(2, 3):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.reads(temp[vi, vj], C_made[vi, vj])
            T.writes(D[vi, vj])
            D[vi, vj] = temp[vi, vj] + C_made[vi, vj]
