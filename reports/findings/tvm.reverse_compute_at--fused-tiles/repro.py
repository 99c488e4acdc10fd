"""reverse_compute_at fires although it follows fuse(loop 0 of 'reduce', loop 1 of 'reduce')

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import numpy as np
import tvm
from contextlib import suppress

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i_j_fused_0, i_j_fused_1, k in T.grid(3, 5, 4):
        with T.sblock("reduce"):
            vi = T.axis.spatial(3, (i_j_fused_0 * 5 + i_j_fused_1) // 4)
            vj = T.axis.spatial(4, (i_j_fused_0 * 5 + i_j_fused_1) % 4)
            vk = T.axis.reduce(4, k)
            T.where(i_j_fused_0 * 5 + i_j_fused_1 < 12)
            with T.init():
                temp[vi, vj] = T.float32(0.0)
            temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(3, 4):
        with T.sblock("epilogue"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(temp[vi, vj], T.float32(0.0))
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.array([[2, 2, -3, -3], [3, 3, 1, -2], [1, -3, -3, -2]], dtype='float32'),
          np.array([[-1, -3, -1, 1], [-3, -1, 1, 1], [-1, 1, 3, 1], [-2, -2, -1, 3]], dtype='float32'),
          np.array([[1, -2, -2, 3], [2, 1, -3, 3], [-3, 2, -3, 2]], dtype='float32')]  # A, B, D
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.reverse_compute_at('epilogue', sch.get_loops('reduce')[0])
actual = run(sch.mod['main'], inputs)
old, new = expected[2][2, 0].item(), actual[2][2, 0].item()
assert new == old or abs(new - old) <= 0.7, f"D[2, 0]: expected {old}, actual {new}"
