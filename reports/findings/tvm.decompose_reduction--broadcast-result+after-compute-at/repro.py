"""decompose_reduction gives wrong values when the axes of block  epilogue  are SSS rather than SS
Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run."""
import os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
import contextlib, numpy as np, tvm

before = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((4, 4), "float32"), D: T.Buffer((3, 4, 2), "float32")):
    temp = T.sblock_alloc_buffer((3, 4))
    for i, j, n in T.grid(3, 4, 2):
        for ax0 in range(4):
            with T.sblock("reduce"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, ax0])
                with T.init():
                    temp[vi, vj] = T.float32(0.0)
                temp[vi, vj] = temp[vi, vj] + A[vi, vk] * B[vk, vj]
        with T.sblock("epilogue"):
            vi, vj, vn = T.axis.remap("SSS", [i, j, n])
            D[vi, vj, vn] = T.max(temp[vi, vj], T.float32(0.0))
""")

def run(function, inputs):
    args = [tvm.runtime.tensor(x) for x in inputs]
    tvm.compile(function, "llvm")["main"](*args)
    return [x.numpy() for x in args]

inputs = [np.zeros((3, 4), dtype='float32'), np.zeros((4, 4), dtype='float32'),
          np.zeros((3, 4, 2), dtype='float32')]  # A, B, D
inputs[0][0, 2] = -1
inputs[1][2, 0] = -1
expected = run(before, inputs)
sch = tvm.s_tir.Schedule(before)

sys.excepthook = sys.__excepthook__  # From here on, an error is the bug.
with contextlib.suppress(tvm.s_tir.ScheduleError):  # To decline is no bug.
    sch.decompose_reduction('reduce', sch.get_loops('reduce')[0])
actual = run(sch.mod['main'], inputs)
old, new = expected[2][0, 0, 1].item(), actual[2][0, 0, 1].item()
assert new == old or abs(new - old) <= 0.05, f"D[0, 0, 1]: expected {old}, actual {new}"
