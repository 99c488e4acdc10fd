"""reverse_compute_at raises InternalError when the shape of D is [3, 2]: proved for [3, 4] and [3, 3]

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import tvm
from contextlib import suppress

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 2), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, k in T.grid(3, 4, 4):
        with T.sblock("reduce"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 2):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(temp[vi, vj * 2], T.float32(0.0))
""")
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_at('epilogue', sch.get_loops('reduce')[0])
